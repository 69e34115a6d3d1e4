# Loads the order lines of a gzipped export in S3 into PostgreSQL. The export may be of any size.
input:
  aws_s3:
    bucket: ${EXPORT_BUCKET}
    prefix: exports/
    scanner:
      decompress:
        algorithm: gzip

pipeline:
  processors:
    - mapping: |
        meta export_id = this.export_id
        root = this.lines
    - unarchive:
        format: json_array
    - enrich: {}

output:
  sql_insert:
    driver: postgres
    dsn: ${DATABASE_URL}
    init_statement: |
      CREATE TABLE IF NOT EXISTS order_lines (
        export_id text,
        id bigint,
        sku text NOT NULL,
        category text NOT NULL,
        total_cents bigint NOT NULL CHECK (total_cents >= 0),
        PRIMARY KEY (export_id, id)
      )
    table: order_lines
    columns: [export_id, id, sku, category, total_cents]
    args_mapping: root = [ @export_id, this.id, this.sku, this.category, this.total_cents ]
    # A resume sends again the rows that were committed just before a crash.
    suffix: ON CONFLICT DO NOTHING
