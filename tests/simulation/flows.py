"""Draws a flow as a tree of its components' usages, and writes that tree out in its dialect."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from random import Random
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.declarations import Usage
from simulation.components import CATALOGS, STEP_KINDS, choices
from simulation.python_flows import ROOT, write_python_flow
from simulation.records import BROKEN, UNWANTED

_MOST = {"splits": 2, "dedupes": 1}
"""A second step that deduplicates may share its keys with the first, and then rightly drops everything."""
_MOST_DEPTH = 3
_CHOICE = re.compile(r"<([^<>]*\|[^<>]*)>")
_HOLE = re.compile(r"<(steps|call|target|workflow|input|output|scanner|[a-z ]+ label)>")
_FILLED = re.compile(r"hole-(\d+)")
_ITEM = {"pipeline": "this", "helix": "body()", "tracecat": "<item>"}
_PHRASES = {
    "pipeline": {
        "regroup": """mapping: 'root = {"id": this.index(0).id.uppercase(), "n": 1, "items": this}'""",
    },
    "helix": {"regroup": """transform: {starlang: '{id: "all", n: 1, items: body()}'}"""},
    "tracecat": {"scatter": "{action: core.transform.scatter, args: {collection: '${{ <item>.items }}'}}"},
}
"""Pieces that several usages share."""
_NOTHING = {"pipeline": {"noop": {}}, "helix": {"transform": {"starlang": "body()"}}}


class Part(Struct, frozen=True):
    """One use of a component."""

    name: str
    component: str
    source: str
    effects: tuple[str, ...]
    holes: tuple[tuple[Part, ...], ...]
    """What stands in each of the source's holes."""

    def walk(self) -> Iterator[Part]:
        yield self
        for hole in self.holes:
            for part in hole:
                yield from part.walk()


def step_holes(part: Part) -> list[int]:
    """Gives the places of the holes that hold any number of steps."""
    return [at for at, kind in enumerate(_HOLE.findall(part.source)) if kind in ("steps", "workflow")]


class Flow(Struct, frozen=True):
    dialect: str
    root: Part
    output: str | None
    """The file for `--output`, if the flow has no output of its own."""

    @property
    def file(self) -> str:
        return "flow.py" if self.dialect == "python" else "flow.yaml"

    @property
    def effects(self) -> set[str]:
        return {effect for part in self.root.walk() for effect in part.effects}

    @property
    def splits(self) -> int:
        return sum("splits" in part.effects for part in self.root.walk())

    def mentions(self, text: str) -> bool:
        return any(text in part.source for part in self.root.walk())


def draw_flow(random: Random) -> Flow:
    dialect = random.choice(["pipeline", "pipeline", "helix", "tracecat", "python"])
    output = random.choice(["out/results.jsonl", "out/results.jsonl", "out/results.csv"])
    if dialect == "pipeline":
        own = random.choice(["", ", output: <output>", ", output: <output>"])
        source = "{input: <input>, buffer: <buffer>, pipeline: {processors: [<steps>]}" + own + "}"
        output = None if own else output
    elif dialect == "helix":
        source = "{workflows: [{id: main, trigger: <input>, steps: [<steps>]}]}"
    else:
        source = ROOT if dialect == "python" else "[<steps>]"
    flow = Flow(dialect, _Drawing(dialect, random).part("flow", Usage(source), 0), output)
    if output and random.random() < 0.4:
        flow = replace(flow, output=random.choice(["out/results.parquet", "out/results.xlsx"]))
    return _with_text_outputs(flow) if "serves" in flow.effects or flow.mentions("finish: true") else flow


def _with_text_outputs(flow: Flow) -> Flow:
    """A run that answers for its input as it goes refuses a file that is written only at the end."""

    def as_text(path: str) -> str:
        return re.sub(r"\.(parquet|xlsx)\b", ".jsonl", path)

    def changed(part: Part) -> Part:
        return replace(part, source=as_text(part.source), holes=tuple(tuple(map(changed, hole)) for hole in part.holes))

    return Flow(flow.dialect, changed(flow.root), flow.output and as_text(flow.output))


class _Drawing:
    def __init__(self, dialect: str, random: Random) -> None:
        self._dialect, self._random, self._numbers = dialect, random, count()
        self._effects: Counter[str] = Counter()

    def part(self, component: str, usage: Usage, depth: int) -> Part:
        source = _CHOICE.sub(lambda found: self._random.choice(found[1].split("|")), usage.source)
        effects = tuple(usage.effects.split())
        if "<buffer>" in source:
            buffer = self._draw(["buffer"], depth)
            source, effects = source.replace("<buffer>", "{" + buffer.source + "}"), effects + buffer.effects
        name = f"p{next(self._numbers)}"
        self._effects.update(effects)
        return Part(name, component, source, effects, tuple(self._fill(hole, depth) for hole in _HOLE.findall(source)))

    def _fill(self, hole: str, depth: int) -> tuple[Part, ...]:
        if hole in ("steps", "workflow"):
            return tuple(self._steps(depth))
        if hole == "call":
            return (self._draw(["target" if self._dialect == "helix" else "processor"], depth, having="<url>"),)
        return (self._draw([hole.removesuffix(" label")], _MOST_DEPTH if hole == "processor label" else depth),)

    def _steps(self, depth: int) -> Iterator[Part]:
        """Most faults need a batch, or a call that can fail, before the steps in which they show."""
        kinds, chance = STEP_KINDS[self._dialect], self._random.random
        if not depth and not self._effects["splits"] and chance() < 0.35:
            yield self._draw(kinds, depth, having="splits")
        if not depth and chance() < 0.4:
            yield self._draw(kinds, depth, having="<target>" if self._dialect == "helix" else "<url>")
        for _ in range(self._random.randint(1, 2 if depth else 3)):
            yield self._draw(kinds, depth)

    def _draw(self, kinds, depth: int, having: str = "") -> Part:
        while True:
            ((component, usage),) = self._random.choices(*choices(self._dialect, *kinds))
            too_deep = depth >= _MOST_DEPTH - 1 and re.search("<(steps|workflow|(in|out)put|processor)", usage.source)
            too_many = any(effect in usage.effects and self._effects[effect] >= most for effect, most in _MOST.items())
            too_deep = too_deep or (depth and "flat" in usage.effects)
            if having in usage.source + usage.effects and not too_deep and not too_many:
                return self.part(component, usage, depth + 1)


def write_flow(flow: Flow, records: list[Any], *, fixed: bool) -> str:
    """Gives the flow's file. Until it is `fixed`, the hole `<broken>` holds for some items."""
    if flow.dialect == "python":
        return write_python_flow(flow, records, fixed=fixed)
    writer = _Writer(flow.dialect, records, fixed)
    if flow.dialect == "tracecat":
        item = writer.chain(flow.root.holes[0], "TRIGGER")
        document = {"title": "simulated", "actions": writer.actions, "returns": f"${{{{ {item} }}}}"}
    else:
        document = writer.write(flow.root)
    for section, entries in writer.sections.items():
        document[section] = document.get(section, []) + entries
    return json.dumps(document, indent=1)


@lru_cache(4096)
def _parsed(source: str) -> Any:
    return yaml.load(source, yaml.CSafeLoader)


class _Writer:
    def __init__(self, dialect: str, records: list[Any], fixed: bool) -> None:
        self._dialect, self._records, self._fixed = dialect, records, fixed
        self.sections: dict[str, list[Any]] = {}
        self.actions: list[dict[str, Any]] = []

    def _template(self, part: Part) -> Any:
        item, numbers = _ITEM[self._dialect], count()
        values = _PHRASES[self._dialect] | {
            "name": part.name,
            "url": f"http://127.0.0.1:1/{part.name}",
            "file": f"out/{part.name}",
            "folder": "cache",
            "lines": "in.jsonl",
            "scanned": "in.data",
            "count": str(len(self._records)),
            "records": json.dumps(self._records),
            "test": f"{item}.n > 4",
            "unwanted": f"{item}.n == {UNWANTED}",
            "broken": f"{item}.n == {-1 if self._fixed else BROKEN}",
        }
        source = _HOLE.sub(lambda _: f"hole-{next(numbers)}", part.source)
        return _parsed(re.sub(r"<(\w+)>", lambda found: values.get(found[1], found[0]), source))

    def write(self, part: Part) -> Any:
        holes = [self._hole(kind, held) for kind, held in zip(_HOLE.findall(part.source), part.holes, strict=True)]
        return _filled(self._template(part), holes)

    def _hole(self, kind: str, parts: tuple[Part, ...]) -> Any:
        written = [self.write(part) for part in parts]
        if kind in ("steps", "workflow"):
            steps = [step for piece in written for step in piece] or [_NOTHING[self._dialect]]
            if kind == "steps":
                return steps
            name = f"called{len(self.sections.setdefault('workflows', []))}"
            self.sections["workflows"].append({"id": name, "trigger": f"direct://{name}", "steps": steps})
            return name
        if kind.endswith(" label"):
            catalog = CATALOGS[self._dialect][kind.removesuffix(" label")]
            body = {"processors": written[0]} if isinstance(written[0], list) else written[0]
            section = f"{catalog.kind.replace(' ', '_')}_resources"
            self.sections.setdefault(section, []).append({"label": parts[0].name, **body})
            return parts[0].name
        return written[0]

    def chain(self, parts: tuple[Part, ...], item: str) -> str:
        """Adds Tracecat actions, each after the one before. Gives the expression for the item after them."""
        for part in parts:
            last = item
            for action in self._template(part):
                if isinstance(action, str):
                    last = self.chain(part.holes[int(action.removeprefix("hole-"))], last)
                else:
                    last = self._add(json.loads(json.dumps(action).replace("<item>", item).replace("<last>", last)))
            field = "items" if "splits" in part.effects else part.name
            value = f'${{{{ FN.merge([{item}, {{"{field}": {last}}}]) }}}}'
            item = self._add({"action": "core.transform.reshape", "args": {"value": value}})
        return (
            item
            if self.actions
            else self._add({"action": "core.transform.reshape", "args": {"value": "${{ TRIGGER }}"}})
        )

    def _add(self, action: dict[str, Any]) -> str:
        ref = f"a{len(self.actions)}"
        self.actions.append({"ref": ref, **action, "depends_on": [each["ref"] for each in self.actions[-1:]]})
        return f"ACTIONS.{ref}.result"


def _filled(template: Any, holes: list[Any]) -> Any:
    """A hole that holds a list, and stands in one, is spliced into it."""
    if isinstance(template, dict):
        return {key: _filled(value, holes) for key, value in template.items()}
    if isinstance(template, list):
        pairs = [(each, _filled(each, holes)) for each in template]
        return [one for was, now in pairs for one in (now if isinstance(was, str) and isinstance(now, list) else [now])]
    if not isinstance(template, str):
        return template
    if whole := _FILLED.fullmatch(template):
        return holes[int(whole[1])]
    return _FILLED.sub(lambda found: holes[int(found[1])], template)
