"""W1 in Python."""

import os

import fanfold


def with_order(item, order):
    customer = order["customer"]
    return {
        **item,
        "order_id": order["order_id"],
        "customer_id": customer["customer_id"],
        "customer_email": customer["email"],
    }


flow = fanfold.read(os.environ["IN"]).split("items").map(with_order).write(os.environ["OUT"])
