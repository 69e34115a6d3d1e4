from decimal import Decimal
from typing import Any

import fanfold

CATEGORIES = {"BK": "books", "GM": "games", "TL": "tools"}


@fanfold.step
def enrich(line: dict[str, Any]) -> dict[str, Any]:
    """Adds the line's category and its exact total."""
    total = Decimal(line["price"]) * line["quantity"]
    return line | {"category": CATEGORIES.get(line["sku"][:2], "other"), "total_cents": int(total * 100)}
