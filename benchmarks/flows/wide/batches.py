"""Drops repeated events and passes the rest to a call in batches, in a Python flow."""

import fanfold


async def score(events):
    return [{"id": event["id"], "slow": event["millis"] > 500} for event in events]


flow = fanfold.read("reports.jsonl").split("events").dedupe("id").batch(50).call(score).split()
