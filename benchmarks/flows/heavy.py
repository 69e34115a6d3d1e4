"""A `map` whose function takes most of the time. Run as a script, this is the same job as a plain loop."""

import json
import os
from difflib import SequenceMatcher

import fanfold


def scored(order):
    """Compares each item with the first, in pure Python."""
    first, *others = (json.dumps(item) for item in order["items"])
    likeness = [round(SequenceMatcher(None, first, other).ratio(), 3) for other in others]
    return {"order_id": order["order_id"], "likeness": likeness}


flow = fanfold.read(os.environ["IN"]).map(scored).write(os.environ["OUT"])

if __name__ == "__main__":
    with open(os.environ["IN"]) as orders, open(os.environ["OUT"], "w") as out:
        out.writelines(json.dumps(scored(json.loads(line))) + "\n" for line in orders)
