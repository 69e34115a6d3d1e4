"""Draws Python flows, and compares them with plain loops: as they are, with failures, and after a retry."""

import asyncio
import json
import random
from collections import Counter

import pytest

import fanfold

ON_ERROR = ["fail", "fail", "skip", "keep"]


class Lost(Exception):
    pass


def tree(chance, name, depth):
    count = chance.choice([0, 1, 2, 3, 5]) if depth else 0
    return {
        "id": name,
        "n": chance.randrange(7),
        "kids": [tree(chance, f"{name}.{n}", depth - 1) for n in range(count)],
    }


class Drawn:
    """Every item is a dict with `id`, `n` and `kids`, whichever steps it has been through."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.records = [tree(chance, f"r{n}", 3) for n in range(chance.choice([1, 3, 6]))]
        self.is_broken, self.calls, self.steps = False, Counter(), []
        opened = []
        for _ in range(chance.randrange(1, 7)):
            kind = chance.choice(["map", "filter", "call", "call", "split", "split", "gather", "batch"])
            if kind == "gather" and not opened:
                continue
            self.steps.append((kind, chance.randrange(100), chance.choice(ON_ERROR)))
            opened = [*opened, 1] if kind == "split" else opened[:-1] if kind == "gather" else opened
        self.has_batch = any(kind == "batch" for kind, _, _ in self.steps)

    def check(self, item, number):
        if self.is_broken and (item["n"] + number) % 5 == 0:
            raise Lost(item["id"])

    def function(self, kind, number):
        def mapped(item):
            item["n"] += 1  # In place, so a retry that saw it again would give another result.
            self.check(item, number)
            return item

        async def called(item):
            self.check(item, number)
            self.calls[number, json.dumps(item)] += 1
            await asyncio.sleep(0.001 * (item["n"] % 3))
            return {**item, "n": item["n"] * 2 + 1}

        def merged(parts, parent=None):
            parts = [
                part.value or {"id": "lost", "n": 0} if isinstance(part, fanfold.Outcome) else part for part in parts
            ]
            total = {"id": "+".join(part["id"] for part in parts), "n": sum(part["n"] for part in parts), "kids": []}
            return total | {"kids": [{"kids": [], **part} for part in parts]}

        def gathered(parts, parent):
            self.check(parent, number)
            return {**merged(parts), "id": parent["id"]}

        return {
            "map": mapped,
            "filter": lambda item: (item["n"] + number) % 4,
            "call": called,
            "batch": merged,
            "gather": gathered,
        }[kind]

    def flow(self):
        flow = fanfold.read(self.records)
        for kind, number, on_error in self.steps:
            if kind == "split":
                flow = flow.split("kids" if number % 2 else lambda item: item["kids"])
            elif kind == "batch":
                flow = flow.batch(2).map(self.function(kind, number))
            else:
                options = {"on_error": on_error} if kind == "gather" else {}
                flow = getattr(flow, kind)(self.function(kind, number), **options)
        return flow

    def expected(self):
        return self._loop(json.loads(json.dumps(self.records)), self.steps, lambda: None)

    def _loop(self, items, steps, on_lost):
        at = 0
        while at < len(steps):
            kind, number, _ = steps[at]
            end = self._closing(steps, at) if kind == "split" else None
            if end is not None:
                items = self._each(items, on_lost, lambda item: [self._gather(item, steps[at + 1 : end], steps[end])])  # noqa: B023
            elif kind == "split":
                items = [kid for item in items for kid in item["kids"]]
            elif kind == "batch":
                good = [item for item in items if item is not None]
                items = [self.function(kind, number)(good[start : start + 2]) for start in range(0, len(good), 2)]
            else:
                items = self._each(items, on_lost, lambda item: self._apply(kind, number, item))  # noqa: B023
            at = at + 1 if end is None else end + 1
        return items

    def _apply(self, kind, number, item):
        result = self.function(kind, number)(json.loads(json.dumps(item)))
        return [item] * bool(result) if kind == "filter" else [asyncio.run(result) if kind == "call" else result]

    def _gather(self, parent, inner, gather):
        return self.function("gather", gather[1])(self._loop(parent["kids"], inner, None), parent)

    @staticmethod
    def _each(items, on_lost, apply):
        return [result for item in items for result in apply(item)]

    @staticmethod
    def _closing(steps, at):
        depth = 0
        for end, (kind, _, _) in enumerate(steps[at:], at):
            depth += (kind == "split") - (kind == "gather")
            if not depth:
                return end
        return None


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.parametrize("seed", range(100))
def test_a_flow_gives_what_plain_loops_give_and_a_retry_completes_it(seed, tmp_path):
    drawn, output = Drawn(seed), tmp_path / "out.jsonl"
    before, expected, flow = json.dumps(drawn.records), drawn.expected(), drawn.flow()
    assert list(flow) == expected
    clean = flow.write(output).run()
    assert (lines(output), clean.status, clean.pending) == (expected, "succeeded", 0)

    drawn.is_broken, drawn.calls = True, Counter()
    broken = flow.write(output).run()
    drawn.is_broken = False
    assert json.dumps(drawn.records) == before
    assert broken.succeeded >= 0
    assert len(list(fanfold.runs.failures(broken.run))) <= broken.failed
    if not broken.failed:
        return
    retried = fanfold.runs.retry(broken.run, repeat_effects=True)
    run = fanfold.runs.show(broken.run)
    assert (retried.failed, run.failed, run.pending, run.status) == (0, 0, 0, "succeeded")
    tolerates = any(kind == "gather" and on_error != "fail" for kind, _, on_error in drawn.steps)
    if not (tolerates or drawn.has_batch):
        assert sorted(map(json.dumps, lines(output))) == sorted(map(json.dumps, expected))
        assert (run.succeeded, run.dropped) == (clean.succeeded, clean.dropped)
        assert set(drawn.calls.values()) <= {1}
