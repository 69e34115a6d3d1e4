"""Lists the ways in which a flow in Python may use its methods, and writes a tree of them as a file."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base.declarations import Usage
from simulation.records import BROKEN, UNWANTED

if TYPE_CHECKING:
    from simulation.flows import Flow, Part

ROOT = 'fanfold.read(<"in.jsonl"|"in.jsonl"|RECORDS>)<steps>'
_POLICY = "retries=<0|0|2>, timeout=5<|, concurrency=1|, rate=20>"
_SPLIT = """.split(<"items"|"items"|user.children|user.taken_children>, name="<name>")"""
USAGES = [
    ("map", Usage('.map(lambda item<parent>: {**item, "<name>": 1})'), 1),
    ("map", Usage('.map(user.stamping("<name>", <has_parent>))'), 3),
    ("map", Usage(".map(lambda item: 1 / 0 if <broken> else item)"), 6),
    ("filter", Usage(".filter(lambda item<parent>: not <unwanted>)", "drops"), 4),
    ("dedupe", Usage('.dedupe(<"id"|user.id_of>)', "dedupes races"), 4),
    ("call", Usage(f'.call(user.<calling|stamping_call>("<url>", <has_parent>), name="<name>", {_POLICY})'), 5),
    ("call", Usage(f'.call(user.calling("<url>", <has_parent>), name="<name>", into="<name>", {_POLICY})'), 3),
    ("split", Usage(_SPLIT, "splits flat"), 8),
    ("gather", Usage(_SPLIT + '<steps>.gather(user.rejoined, on_error=<"fail"|"skip">)', "splits gathers"), 8),
    ("gather", Usage(_SPLIT + '<steps>.gather(user.kept, on_error="keep")', "splits gathers handles"), 2),
    ("batch", Usage('.batch(<2|3>, name="<name>").map(user.as_one_item)', "groups"), 3),
    ("batch", Usage('.batch(<2|3>, name="<name>").split(name="<name>s")', "groups flat"), 1),
    (
        "batch",
        Usage(f'.batch(2, name="<name>").call(user.calling("<url>", False), {_POLICY}).split()', "groups flat"),
        2,
    ),
]
"""Each with its method and its weight. Those that are `flat` leave a split open, which the next gather would close."""


def write_python_flow(flow: Flow, records: list[Any], *, fixed: bool) -> str:
    values = {"unwanted": f'item["n"] == {UNWANTED}', "broken": f'item["n"] == {-1 if fixed else BROKEN}'}
    chain = _written(flow.root, values, has_parent=False).replace("RECORDS", repr(records))
    return (
        f'import fanfold\nfrom simulation import user_code as user\n\nflow = (\n{chain}\n.write("{flow.output}")\n)\n'
    )


def _written(part: Part, values: dict[str, str], *, has_parent: bool, is_gathered: bool = False) -> str:
    steps, inner_has_parent = "", has_parent or "gathers" in part.effects
    is_gathered = is_gathered or "gathers" in part.effects
    has_skipped = False
    for inner in (inner for hole in part.holes for inner in hole):
        # A result that lacks skipped items and is written for good shares its id with the whole one that a retry gives.
        if inner.component == "dedupe" and values.get("ids") == "shared":
            inner = replace(inner, source=".dedupe()")
        has_skipped = has_skipped or any('"skip"' in each.source for each in inner.walk())
        if has_skipped and not is_gathered and {"flat", "groups"} & {*inner.effects}:
            values = values | {"ids": "shared"}
        steps += "\n" + _written(inner, values, has_parent=inner_has_parent, is_gathered=is_gathered)
        if "groups" in inner.effects:  # Outside a gathered split, a batch may hold the items of several parents.
            inner_has_parent = is_gathered
        elif "flat" in inner.effects:
            inner_has_parent = True
    own = {"name": part.name, "url": part.name, "has_parent": str(has_parent), "parent": ", parent" * has_parent}
    filled = values | own | {"steps": steps + "\n"}
    return re.sub(r"<(\w+)>", lambda found: filled[found[1]], part.source)
