"""The file workloads as DuckDB queries, on one thread: duckdb_jobs.py NAME IN OUT."""

import sys

import duckdb

ITEMS = "STRUCT(sku VARCHAR, quantity BIGINT, unit_price DOUBLE)[]"
ORDER = f"{{order_id: 'VARCHAR', customer: 'STRUCT(customer_id VARCHAR, email VARCHAR)', items: '{ITEMS}'}}"
SHIPPED = f"{{id: 'VARCHAR', region: 'VARCHAR', shipments: 'STRUCT(carrier VARCHAR, items {ITEMS})[]'}}"
LINES = """
    SELECT unnest(items, recursive := true), order_id, customer.customer_id, customer.email AS customer_email
    FROM read_json($source, format = 'newline_delimited', columns = {columns}, maximum_object_size = {largest})
"""
EXPLODE = LINES.format(columns=ORDER, largest=2**24)

QUERIES = {
    "explode": EXPLODE,
    "huge": LINES.format(columns=ORDER, largest=2**26),
    "enrich": f"""
        WITH priced AS (
            SELECT *, round(unit_price * 100)::BIGINT * quantity AS cents, lower(split_part(sku, '-', 1)) AS family,
                CASE WHEN quantity >= 8 THEN 15 WHEN quantity >= 5 THEN 10 WHEN cents > 50000 THEN 5 ELSE 0 END AS off,
                cents - cents * off // 100 AS due
            FROM ({EXPLODE})
        )
        SELECT order_id, order_id || ':' || sku AS line_id, upper(replace(customer_id, 'customer-', 'c')) AS customer,
            split_part(customer_email, '@', 2) AS email_domain, sku, family,
            regexp_replace(sku, '^[A-Z]+-', '')::BIGINT AS model,
            CASE family WHEN 'widget' THEN 'east' WHEN 'gadget' THEN 'west' ELSE 'central' END AS warehouse,
            quantity, off AS discount_percent, due / 100 AS net, floor(due * 0.0825::DOUBLE + 0.5) / 100 AS tax,
            CASE WHEN due > 100000 AND family != 'widget' THEN true END AS review
        FROM priced WHERE cents >= 2000
    """,
    "record": """
        SELECT id, account.country, upper(status) AS status
        FROM read_json($source, columns = {id: 'VARCHAR', status: 'VARCHAR', account: 'STRUCT(country VARCHAR)'})
    """,
    "table": 'SELECT "order", name, lower(email) AS email, sku, quantity, unit_price FROM read_csv($source)',
    "shipments": f"""
        WITH shipments AS (SELECT id, region, unnest(shipments) AS each FROM read_json($source, columns = {SHIPPED})),
            items AS (SELECT id, region, each.carrier, unnest(each.items, recursive := true) FROM shipments)
        SELECT id AS "order", upper(region || '/' || carrier) AS route, lower(split_part(sku, '-', 1)) AS family,
            quantity || ' x ' || sku AS label
        FROM items WHERE quantity >= 3
    """,
}


def main(name: str, source: str, target: str) -> None:
    def quoted(path: str) -> str:
        return "'" + path.replace("'", "''") + "'"

    # Parameters would make it import pandas and NumPy, if they are installed.
    query = QUERIES[name].replace("$source", quoted(source))
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute(f"COPY ({query}) TO {quoted(target)} (FORMAT json)")


if __name__ == "__main__":
    main(*sys.argv[1:])
