"""Rewrites an entry's steps for records of one shape, by partial evaluation.

Each step is followed along every path that reaches it. What is known of a value is used up here, and what is not is
left as code on that path. Error handlers are left out, and a step that has an effect ends its path in a `Misfit`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from fanfold.base.traits import traits_of
from fanfold.compiler.bad_elements import has_bad_value
from fanfold.compiler.specialising.calls import is_repeatable, specialise_call
from fanfold.compiler.specialising.objects import Objects, key_in, types_of
from fanfold.compiler.specialising.states import (
    NOTHING,
    SETTLED,
    Built,
    Count,
    Decoded,
    Gathered,
    Known,
    Misfit,
    Path,
    Plain,
    Results,
    Skip,
    constant,
    constant_in,
)
from fanfold.compiler.writer import types_of_any
from fanfold.formats import bad_values
from fanfold.formats.json import compact_json
from fanfold.plan import nodes
from fanfold.plan.build import call, element, is_temporary, not_, or_, temporary
from fanfold.plan.nodes import BODY, ERROR, ITEM_SLOTS, Const, Expr, If, Node, Put, Set, Slot, Step, Steps
from fanfold.plan.walk import children, has_split, is_batch_step, slots_read, slots_set, walk

DELIVERED, RECORD_METADATA = "#delivered", "#record metadata"
_RESULT, _WAS_SPLIT = "#result", "#was split"
_RUNTIME_SLOTS = (nodes.LINEAGE, nodes.BLOCK, nodes.DESCENDANTS, nodes.BATCH_MARKS)
_PURE_NODES = (
    *(Const, Slot, nodes.Cond, nodes.Do, nodes.Cached, nodes.Lambda, nodes.ListOf, nodes.TupleOf, nodes.DictOf),
    *(Set, Put, If, nodes.For, nodes.Loop),
)
_ONE, _DROPPED = Const(1), ("dropped", None)
_MOST_EXTRA_PATHS = 12
"""Each repeats the code that follows it. Beyond so many, the sides of a choice are always joined."""

Outcomes = list[tuple[Path, Known]]


class Evaluator:
    """Follows the steps once. The code holds only if the layout learned nothing new meanwhile."""

    def __init__(self, steps: Steps, objects: Objects, record: Known, parse: Callable[[Path], Known] | None) -> None:
        """`parse` gives the JSON value of a record that is bytes."""
        self._entry, self._objects, self._record, self._parse = steps, objects, record, parse
        self._reads, self._metadata = _reads_in(steps), Plain(Slot(RECORD_METADATA), (dict,))
        self._extra_paths, self._must_join = 0, False
        self._hoisted: dict[tuple[Path, nodes.Cached], Known] = {}
        self.delivers = False
        """Whether any item can come to the end."""

    def run(self) -> list[Step]:
        path = Path([], {BODY: self._record, nodes.METADATA: self._metadata})
        self._to_the_end(self._entry, [path])
        return path.steps

    def _to_the_end(self, steps: Steps, paths: list[Path]) -> None:
        for position, step in enumerate(steps):
            if isinstance(step, nodes.Expand) and not any(isinstance(node, nodes.Split) for node in walk(self._entry)):
                for path in paths:
                    self._expand(step, steps[position + 1 :], path)
                return
            paths = self._steps((step,), paths)
        for path in filter(self._has_no_error, paths):
            self._deliver(path.slot(BODY), DELIVERED, path, is_written=True)
            self.delivers = True

    def _deliver(self, value: Known, into: str, path: Path, *, is_written: bool) -> None:
        if _WAS_SPLIT in path.slots:
            was_split = self._plain(path.slots[_WAS_SPLIT], path)
            path.steps.append(If(was_split, (Count(("not_own", None), _ONE),)))
        result = self._objects.written(value, path) if is_written else self._plain(value, path)
        path.steps.append(Put(into, None, result))

    def _has_no_error(self, path: Path) -> bool:
        return types_of(path.slot(ERROR)) == NOTHING.types or bool(_misfit(path))

    def _plain(self, value: Known, path: Path) -> Expr:
        return self._objects.plain(value, path).expr

    # Steps.

    def _steps(self, steps: Steps, paths: list[Path]) -> list[Path]:
        for step in steps:
            paths = [after for path in paths for after in self._step(step, path)]
        return paths

    def _step(self, node: Step, path: Path) -> list[Path]:
        match node:
            case Set():
                outcomes = self._value(node.value, path)
                for after, value in outcomes if node.slot else ():
                    after.slots[str(node.slot)] = value
                return [after for after, _ in outcomes]
            case Put():
                operands = self._values([*filter(None, [node.key]), node.value], path)
                return [self._put(node.slot, values, after) for after, values in operands]
            case If() if not is_batch_step(node):
                sides = [nodes.Do(steps, Const(None)) for steps in (node.then, node.otherwise)]
                return [after for after, _ in self._choice(node, node.test, sides, path)]
            case nodes.Try() if not node.always:
                return self._steps(node.steps, [path])
            case nodes.ErrorBoundary() if not has_split([node]):
                return self._steps(node.steps, [path])
            case nodes.Drop():
                path.steps += (Count(_DROPPED, _ONE), Skip()) if self._has_no_error(path) else ()
                return []
            case nodes.Split() if node.policy.timeout is None and not children(node.collector):
                outcomes = self._value(node.elements, path) if type(node.collector) is nodes.ListOf else _misfit(path)
                return [self._split(node, elements, after) for after, elements in outcomes]
        return [after for after, _ in self._unchanged(node, path)]

    def _put(self, slot: str, operands: list[Known], path: Path) -> Path:
        container, (*keys, value) = path.current(path.slot(slot)), operands
        if isinstance(container, Built) and keys and (key := key_in(keys[0])) is not None:
            path.objects[container] = path.entries(container) | {key: value}
            return path
        made = self._objects.plain(container, path)
        target = made.expr if isinstance(made.expr, Slot) else path.evaluate(made.expr).expr
        assert isinstance(target, Slot)
        path.steps.append(Put(target.name, self._plain(keys[0], path) if keys else None, self._plain(value, path)))
        path.forget_results_of(made)
        return path

    # Loops.

    def _count_elements(self, name: str, elements: Known, path: Path) -> Expr:
        if not isinstance(elements, Decoded):
            path.steps.append(If(has_bad_value(self._array(elements, path)), (Misfit(),)))
        size = path.evaluate(call(len, self._array(elements, path))).expr
        path.steps.append(Count(("made", str(name)), size))
        return size

    def _array(self, elements: Known, path: Path) -> Expr:
        is_decoded = isinstance(elements, Decoded) and elements.shape.element is not None
        return elements.expr if is_decoded else self._plain(elements, path)  # type: ignore[union-attr]

    def _each(self, elements: Known, slot: str, index: str | None, path: Path) -> tuple[Path, Step]:
        """The path of each child, and their loop. That is to be added last, after what is hoisted out of it."""
        array, variable = self._array(elements, path), temporary("element")
        child, value = path.fork([]), Slot(variable)
        child.parent, item = path.fork(path.steps), list[Expr]([value])
        child.slots.pop(_WAS_SPLIT, None)
        if index is not None and self._reads[index]:
            array, item = call(enumerate, array), [child.evaluate(element(value, 1)).expr]
            child.slots[index] = child.evaluate(element(value, 0), (int,))
        shape = elements.shape.element if isinstance(elements, Decoded) else None
        child.slots[slot] = Decoded(item[0], shape) if shape else Plain(item[0])
        return child, nodes.For(variable, array, child.steps)  # type: ignore[arg-type]

    def _expand(self, node: nodes.Expand, following: Steps, before: Path) -> None:
        for path, elements in self._value(node.children, before):
            if self._has_no_error(path):
                size = self._count_elements(node.name, elements, path)
                path.steps.append(If(not_(size), (Count(_DROPPED, _ONE),)))
                child, loop = self._each(elements, BODY, None, path)
                self._to_the_end(following, [child])
                path.steps.append(loop)

    def _split(self, node: nodes.Split, elements: Known, path: Path) -> Path:
        size = self._count_elements(node.name, elements, path)
        results, is_written = path.evaluate(nodes.ListOf(()), (list,)), node not in self._objects.layout.plain
        assert isinstance(results.expr, Slot)
        child, loop = self._each(elements, node.element, node.index, path)
        for end, result in self._value(nodes.Do(node.steps, node.result), child):
            self._deliver(result, results.expr.name, end, is_written=is_written)
        path.steps += (loop, Count(("arrived", None), call(len, results.expr)))
        if has_split(node.steps):  # The general code looks into the results, and a bad value cannot be written.
            path.steps.append(
                If(call(bool, Const(bad_values.existing)), (Set(None, call(compact_json, results.expr)),))
            )
        path.slots[_WAS_SPLIT] = path.evaluate(or_(size, self._plain(path.slot(_WAS_SPLIT), path)))
        path.slots[node.into] = Gathered(Results(results.expr, node) if is_written else results)
        return path

    def _cached(self, node: nodes.Cached, path: Path) -> Outcomes:
        """A value that is the same for all children is computed before their loop."""
        parent = path.parent
        reads = slots_read([node.value]) - set(slots_set([node.value]))
        if parent is None or any(path.slot(slot) is not parent.slot(slot) for slot in reads):
            return self._value(node.value, path)
        if (parent, node) not in self._hoisted:
            outer, self._must_join = self._must_join, True
            outcomes = self._cached(node, parent.fork(parent.steps))
            self._must_join = outer
            if not outcomes:
                return _misfit(path)
            ((end, value),) = outcomes
            self._hoisted[parent, node] = self._objects.plain(value, end) if end.objects != parent.objects else value
        return [(path, self._hoisted[parent, node])]

    # Expressions.

    def _values(self, operands: Sequence[Expr], path: Path) -> list[tuple[Path, list[Known]]]:
        outcomes: list[tuple[Path, list[Known]]] = [(path, [])]
        for operand in operands:
            outcomes = [(end, [*known, value]) for at, known in outcomes for end, value in self._value(operand, at)]
        return [(end, list(map(end.current, known))) for end, known in outcomes]

    def _value(self, node: Expr, path: Path) -> Outcomes:
        match node:
            case Const():
                return [(path, constant(node.value))]
            case Slot() if node.name not in _RUNTIME_SLOTS:
                return [(path, path.current(path.slot(node.name)))]
            case nodes.Cached():
                return self._cached(node, path)
            case nodes.Cond():
                return self._choice(node, node.test, [node.then, node.otherwise], path)
            case nodes.Do():
                return [each for after in self._steps(node.steps, [path]) for each in self._value(node.result, after)]
            case nodes.Call() if not any(isinstance(argument, nodes.Lambda) for argument in node.arguments):
                operands = self._values(node.arguments, path)
                return [outcome for after, values in operands for outcome in self._call(node, values, after)]
            case nodes.DictOf():
                return [(end, self._object(node, values, end)) for end, values in self._values(children(node), path)]  # type: ignore[arg-type]
            case nodes.ListOf() | nodes.TupleOf():
                return [(end, self._sequence(node, values, end)) for end, values in self._values(node.elements, path)]
            case nodes.Lambda():  # It would not see the slots as they are when it is called.
                return _misfit(path)
        return self._unchanged(node, path)

    def _call(self, node: nodes.Call, arguments: list[Known], path: Path) -> Outcomes:
        if self._parse and traits_of(node.function).parses and arguments[0] is self._record:
            arguments[0] = self._parse(path)
        result = specialise_call(node, arguments, path, self._objects)
        return _misfit(path) if result is None else [(path, result)]

    def _sequence(self, node: nodes.ListOf | nodes.TupleOf, values: list[Known], path: Path) -> Known:
        elements = tuple(self._plain(value, path) for value in values)
        return path.evaluate(type(node)(elements), (list if isinstance(node, nodes.ListOf) else tuple,))

    def _object(self, node: nodes.DictOf, values: list[Known], path: Path) -> Known:
        given = iter(values)
        entries = [(None if key is None else next(given), next(given)) for key, _ in node.entries]
        start, added = Built({}), entries
        if entries and entries[0][0] is None:
            first, added = entries[0][1], entries[1:]
            if isinstance(first, Decoded | Built) and types_of(first) == (dict,):
                start = self._objects.copy(first, path)
            elif first is self._metadata:
                start = Built({}, base=self._metadata)
            else:
                added = entries
        named = [(name, value) for key, value in added if key is not None and (name := key_in(key))]
        if len(named) == len(added):
            return Built(start.entries | dict(named), start.copy_of, start.base)
        plain = [(None if key is None else self._plain(key, path), self._plain(value, path)) for key, value in entries]
        return path.evaluate(nodes.DictOf(tuple(plain)), (dict,))

    def _unchanged(self, node: Node, path: Path) -> Outcomes:
        """Keeps a node as it is, with ordinary values in the slots that it uses."""
        if not all(map(_has_no_effect, walk([node]))):
            return _misfit(path)
        kept = self._live_after(node, slots_set([node]))
        for slot in sorted(slots_read([node]).union(kept)):
            if slot in path.slots or slot in kept or not is_temporary(slot):
                path.steps.append(Set(slot, self._plain(path.slot(slot), path)))
        result = path.evaluate(node if isinstance(node, Expr) else nodes.Do((node,), Const(None)))  # type: ignore[arg-type]
        path.slots |= {slot: path.evaluate(Slot(slot)) for slot in kept}
        for put in (inner for inner in walk([node]) if isinstance(inner, Put) and inner.slot in path.slots):
            path.forget_results_of(self._objects.plain(path.slots[put.slot], path))
        return [(path, result)]

    # Choices.

    def _choice(self, node: Node, test: Expr, sides: Sequence[Expr], path: Path) -> Outcomes:
        outcomes: Outcomes = []
        for tested, value in self._value(test, path):
            if (decided := constant_in(value)) is not None:
                outcomes += self._value(sides[not decided.value], tested)
            else:
                outcomes += self._either(node, self._plain(value, tested), sides, tested)
        return outcomes

    def _either(self, node: Node, test: Expr, sides: Sequence[Expr], path: Path) -> Outcomes:
        must_join = self._must_join or self._extra_paths >= _MOST_EXTRA_PATHS
        for value in path.slots.values() if must_join else ():
            if isinstance(value, Built):
                self._plain(value, path)
        newest = Built({}).serial
        forks = [path.fork([]) for _ in sides]
        outcomes = [each for side, fork in zip(sides, forks, strict=True) for each in self._value(side, fork)]
        path.steps.append(If(test, *(fork.steps for fork in forks)))  # type: ignore[arg-type]
        if len(outcomes) < 2:
            return [(end.fork(path.steps), value) for end, value in outcomes]
        ends = [end for end, _ in outcomes]
        changed = {slot for end in ends for slot, value in end.slots.items() if value is not path.slots.get(slot)}
        joined = {slot: [end.slot(slot) for end in ends] for slot in self._live_after(node, sorted(changed))}
        joined[_RESULT] = [value for _, value in outcomes] if isinstance(node, Expr) else [NOTHING] * len(ends)
        older = [(built, now) for end in ends for built, now in end.objects.items() if built.serial < newest]
        are_alike = all(now is path.objects.get(built) for built, now in older) and all(
            map(_lose_nothing, joined.values())
        )
        if not (must_join or are_alike):
            self._extra_paths += len(ends) - 1
            return outcomes
        after = path.fork(path.steps)
        after.slots |= {slot: self._join(values, ends) for slot, values in joined.items()}
        after.results = {
            key: result for key, result in after.results.items() if all(key in end.results for end in ends)
        }
        return [(after, after.slots.pop(_RESULT))]

    def _join(self, values: list[Known], ends: list[Path]) -> Known:
        if all(value is NOTHING for value in values):
            return NOTHING
        slot, plain = temporary(SETTLED), list(map(self._objects.plain, values, ends))
        for value, end in zip(plain, ends, strict=True):
            end.steps.append(Set(slot, value.expr))
        return Plain(Slot(slot), types_of_any(value.types for value in plain))

    def _live_after(self, node: Node, slots: Iterable[str]) -> list[str]:
        """Those of the slots that something other than the node may read."""
        own = _reads_in([node])
        return [slot for slot in slots if slot in (*ITEM_SLOTS, _WAS_SPLIT) or self._reads[slot] > own[slot]]


def _lose_nothing(values: list[Known]) -> bool:
    """Whether these can share a variable. Flags and markers cannot, since later choices are decided by them."""
    if all(value is NOTHING for value in values):
        return True
    constants = [given.value for given in map(constant_in, values) if given]
    are_data = all(isinstance(value, str) or type(value) in (int, float) for value in constants)
    return are_data and all(isinstance(value, Plain) or (isinstance(value, Built) and value.base) for value in values)


def _reads_in(parts: Sequence[Node]) -> Counter[str]:
    return Counter(
        node.name if isinstance(node, Slot) else node.slot for node in walk(parts) if isinstance(node, Slot | Put)
    )


def _has_no_effect(node: Node) -> bool:
    match node:
        case nodes.Call():
            return is_repeatable(node.function)
        case Slot():
            return node.name not in _RUNTIME_SLOTS
        case nodes.Try():
            return node.caught is None
    return isinstance(node, _PURE_NODES)


def _misfit(path: Path) -> list[Any]:
    path.steps.append(Misfit())
    return []
