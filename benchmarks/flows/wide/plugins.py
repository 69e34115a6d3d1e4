"""The plug-ins of `function` and `step`."""

import fanfold


@fanfold.function
def family(sku: str) -> str:
    return sku.split("-")[0]


@fanfold.function
def total(item: dict) -> float:
    return item["quantity"] * item["unit_price"]


@fanfold.step
def priced(item: dict) -> dict:
    return {"family": family(item["sku"]), "total": total(item)}
