"""The steps of a path. Each maps a list of matches to a new one, and matches nothing where it does not apply."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from fanfold.base.exact_floats import ExactFloat, read_float
from fanfold.base.traits import inline, pure, returns, selects

_SEQUENCES = frozenset({list, tuple})
_NUMERIC_TEXT = r"(?a)\s*[-+]?(?:(\d{1,4000})|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"


class PathStep(Struct, frozen=True):
    def apply(self, values: list[Any]) -> list[Any]:
        raise NotImplementedError


class JsonPath(Struct, frozen=True):
    steps: tuple[PathStep, ...]
    always_list: bool = False
    """It has `[*]` or a filter, so it gives a list however many match."""

    @classmethod
    def of(cls, steps: list[PathStep]) -> JsonPath:
        return cls(tuple(steps), any(isinstance(step, FilterPathStep) or step == EVERY_ELEMENT for step in steps))

    def matches(self, value: Any) -> list[Any]:
        found = [value]
        for step in self.steps:
            found = step.apply(found)
        return found

    def find(self, value: Any) -> Any:
        return self.matches(value) if self.always_list else as_found(self.matches(value))


class KeyStep(PathStep, frozen=True):
    name: str

    def apply(self, values: list[Any]) -> list[Any]:
        return values_at(values, self.name)


class KeysStep(PathStep, frozen=True):
    names: tuple[str, ...] | None
    """None for all of an object's keys."""

    def apply(self, values: list[Any]) -> list[Any]:
        return [value[name] for value in values if type(value) is dict for name in self.names or value if name in value]


class Index(PathStep, frozen=True):
    position: int

    def apply(self, values: list[Any]) -> list[Any]:
        return [value[self.position] for value in values if _has_position(value, self.position)]


class ElementsStep(PathStep, frozen=True):
    part: slice | None

    def apply(self, values: list[Any]) -> list[Any]:
        found: list[Any] = []
        for value in values:
            elements = value if type(value) is list else elements_of(value)
            found += elements[self.part] if self.part else elements
        return found


EVERY_ELEMENT = ElementsStep(None)


class Descend(PathStep, frozen=True):
    """Each value and all that it holds, parents first."""

    kinds: frozenset[type]
    """Only those of these types, in which the next step can find something."""

    def apply(self, values: list[Any]) -> list[Any]:
        found, pending, kinds = [], values[::-1], self.kinds
        while pending:
            found.append(value := pending.pop())
            for inner in reversed(value.values() if type(value) is dict else _children(value)):
                if type(inner) in kinds:
                    pending.append(inner)
        return found


class Length(PathStep, frozen=True):
    def apply(self, values: list[Any]) -> list[Any]:
        return [len(value) for value in values if isinstance(value, list | tuple | dict | str)]


class FilterTerm(Struct, frozen=True):
    """One test of a filter. Without `compare`, the path need only exist."""

    path: JsonPath
    compare: Callable[[Any, Any], Any] | None = None
    operand: Any = None

    def passing(self, elements: list[Any]) -> list[Any]:
        match self.path.steps:
            case (KeyStep(name=name),):
                passes = self._passes
                return [each for each in elements if type(each) is dict and name in each and passes(each[name])]
        return [each for each in elements if any(map(self._passes, self.path.matches(each)))]

    def _passes(self, value: Any) -> bool:
        if (
            type(value) is str
            and type(self.operand) in (int, float, ExactFloat)
            and (number := re.fullmatch(_NUMERIC_TEXT, value))
        ):
            value = int(value) if number[1] else read_float(value)
        try:
            return self.compare is None or bool(self.compare(value, self.operand))
        except TypeError:
            return False


class FilterPathStep(PathStep, frozen=True):
    terms: tuple[FilterTerm, ...]

    def apply(self, values: list[Any]) -> list[Any]:
        passing = [element for value in values for element in _children(value)]
        for term in self.terms:
            passing = term.passing(passing)
        return passing


@pure
@returns(list)
@inline("[each[{1}] for each in {0} if type(each) is dict and {1} in each]", None, str)
def values_at(values: list[Any], name: str) -> list[Any]:
    return [value[name] for value in values if type(value) is dict and name in value]


@pure
@returns(list)
@inline("{0}", list)
def elements_of(value: Any) -> list[Any]:
    return list(value) if type(value) in _SEQUENCES else [value] if value else []


@pure
def as_found(matches: list[Any]) -> Any:
    """Null for no match, the value for one and a list for several."""
    return matches if len(matches) > 1 else matches[0] if matches else None


def _children(value: Any) -> Any:
    return value if type(value) in _SEQUENCES else value.values() if type(value) is dict else ()


def _has_position(value: Any, position: int) -> bool:
    return isinstance(value, list | tuple | str) and -len(value) <= position < len(value)


# No step matches anything in null, so a path's leading keys and indexes need no list of matches.


@selects
@inline("{0}.get({1})", dict, str)
def field(value: Any, name: str) -> Any:
    return value.get(name) if type(value) is dict else None


@pure
@inline("{0}[{1}]", list, int, when="-len({0}) <= {1} < len({0})")
def element(value: Any, position: int) -> Any:
    return value[position] if _has_position(value, position) else None
