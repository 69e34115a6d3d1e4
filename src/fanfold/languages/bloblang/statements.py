"""Lowers statements to steps. An object is copied once, when first written, and then written in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics, flow_error
from fanfold.base.spans import Span
from fanfold.formats.json import FieldPath
from fanfold.languages.bloblang import syntax
from fanfold.languages.bloblang.context import BloblangContext, KnownFacts, MappingFrame
from fanfold.languages.bloblang.operators import as_bool
from fanfold.languages.bloblang.parameters import as_object
from fanfold.languages.bloblang.paths import field, may_index, own_object, with_path, without_path
from fanfold.languages.bloblang.terms import LONGEST_NEST, Term, either, storable
from fanfold.languages.bloblang.values import DELETED, NOTHING
from fanfold.plan.build import FALSE, TRUE, call, is_, is_not, temporary
from fanfold.plan.nodes import Const, DictOf, Expr, If, Put, Set, Slot, Step, Steps

_Steps = Callable[[], Sequence[Step]]


def lower_body(statements: Sequence[syntax.Syntax], context: BloblangContext) -> Steps:
    """The statements of a mapping or map, after the steps that give its slots their first values."""
    frame, metadata = context.frame, context.frame.metadata
    unset = [frame.root] if frame.known.root_untouched else []
    steps = _block(statements, context)
    unset += [term.expr.name for term in frame.variables.values() if isinstance(term.expr, Slot)]
    start = [Set(slot, Const(NOTHING)) for slot in unset]
    if frame.metadata_slot:
        start.append(Set(frame.metadata_slot, metadata))
    return (*start, *steps)


def _block(statements: Sequence[syntax.Syntax], context: BloblangContext) -> list[Step]:
    steps: list[Step] = []
    with Diagnostics() as diagnostics:
        for statement in statements:
            with diagnostics.collect():
                steps += _statement(statement, context)
    return steps


def _statement(statement: syntax.Syntax, context: BloblangContext) -> Sequence[Step]:
    match statement:
        case syntax.Assign():
            return _assign(statement, context)
        case syntax.Let():
            return _let(statement, context)
        case syntax.SetMetadata():
            return _set_metadata(statement, context)
        case syntax.IfBlock():
            return _if(statement, context)
        case syntax.Throw():
            return [Set(None, context.term(statement.call).expr)]
    return []


def _choose(frame: MappingFrame, test: Expr, then: _Steps, otherwise: _Steps = tuple) -> list[Step]:
    before = replace(frame.known)
    then_steps = tuple(then())
    after_then, frame.known = frame.known, before
    otherwise_steps = tuple(otherwise())
    frame.known = frame.known.joined(after_then)
    return [If(test, then_steps, otherwise_steps)]


def _if(statement: syntax.IfBlock, context: BloblangContext) -> list[Step]:
    frame, pending = context.frame, temporary("pending")

    def branches(rest: list[tuple[syntax.Syntax, list[syntax.Syntax]]], otherwise: _Steps) -> Sequence[Step]:
        if not rest:
            return otherwise()
        query, block = rest[0]
        test = call(as_bool, context.term(query).expr, Const("`if`"), span=query.span)
        return _choose(frame, test, lambda: _block(block, context), lambda: branches(rest[1:], otherwise))

    def group(start: int) -> _Steps:
        """Some of the branches. If none of them is taken, the next group is pending."""
        rest, end = statement.branches[start : start + LONGEST_NEST], start + LONGEST_NEST
        if end >= len(statement.branches):
            return lambda: branches(rest, lambda: _block(statement.otherwise, context))
        return lambda: [Set(pending, FALSE), *branches(rest, lambda: [Set(pending, TRUE)])]

    steps = [*group(0)()]
    for start in range(LONGEST_NEST, len(statement.branches), LONGEST_NEST):
        steps += _choose(frame, Slot(pending), group(start))
    return steps


def _write(frame: MappingFrame, term: Term, store: Callable[[Expr], Sequence[Step]], delete: _Steps) -> Sequence[Step]:
    """Evaluates the term, then stores it, or deletes, or for nothing does neither."""
    if isinstance(term.expr, Const):
        return store(term.expr) if not term.absent else delete() if DELETED in term.absent else []
    slot = temporary("assigned")

    def store_or_delete() -> Sequence[Step]:
        if DELETED not in term.absent:
            return store(Slot(slot))
        return _choose(frame, is_(Slot(slot), Const(DELETED)), delete, lambda: store(Slot(slot)))

    if NOTHING not in term.absent:
        return [Set(slot, term.expr), *store_or_delete()]
    return [Set(slot, term.expr), *_choose(frame, is_not(Slot(slot), Const(NOTHING)), store_or_delete)]


def _let(statement: syntax.Let, context: BloblangContext) -> Sequence[Step]:
    frame, name, term = context.frame, statement.name, context.term(statement.value)
    earlier = frame.variables.get(name)
    slot = earlier.expr.name if earlier and isinstance(earlier.expr, Slot) else temporary(name)
    merged = either(Slot(slot), [term, earlier or term])
    frame.variables[name] = Term(Slot(slot), merged.kind, computed=merged.computed)

    def store(value: Expr) -> list[Step]:
        frame.known.defined |= {name}
        return [Set(slot, value)]

    def delete() -> list[Step]:
        frame.known.defined -= {name}
        return [Set(slot, Const(NOTHING))]

    return _write(frame, term, store, delete)


def _assign(statement: syntax.Assign, context: BloblangContext) -> Sequence[Step]:
    frame, path, span = context.frame, statement.path, statement.span
    term = storable(context.term(statement.value), span)
    if not frame.is_map:
        context.uses.writes.add(("body", *path))
    if not path:
        return _write(frame, term, lambda value: _replace_root(frame, value, term), lambda: _delete_root(frame))
    return _write(
        frame,
        term,
        lambda value: [*_set_field(frame, path, value, span), *_follow_root(frame)],
        lambda: [*_delete_field(frame, path, span), *_follow_root(frame)],
    )


def _know_root(known: KnownFacts, owned: Iterable[FieldPath]) -> None:
    known.root_untouched, known.root_absent, known.owned = False, frozenset(), frozenset(owned)


def _replace_root(frame: MappingFrame, value: Expr, term: Term | None = None) -> list[Step]:
    _know_root(frame.known, [()] if term is not None and term.fresh else [])
    return [Set(frame.root, value), *([Set(frame.mutated[1], FALSE)] if frame.mutated else [])]


def _delete_root(frame: MappingFrame) -> list[Step]:
    steps = _replace_root(frame, Const(DELETED))
    frame.known.root_absent = frozenset({DELETED})
    return steps


def _follow_root(frame: MappingFrame) -> list[Step]:
    """In a mutation `this` sees each write, until root as a whole is replaced."""
    if frame.mutated is None:
        return []
    this, linked = frame.mutated
    return [If(Slot(linked), (Set(this, Slot(frame.root)),))]


def _set_field(frame: MappingFrame, path: FieldPath, value: Expr, span: Span) -> list[Step]:
    """Each object on the way is made our own, up to one that may turn out to be an array."""
    known, steps = frame.known, list[Step]()
    if known.root_untouched:
        steps.append(Set(frame.root, DictOf(())))
        _know_root(known, [()])
    for depth, name in enumerate(path):
        if (at := path[:depth]) in known.owned:
            continue
        found = call(field, Slot(frame.objects[at[:-1]]), Const(at[-1])) if at else Slot(frame.root)
        if may_index(name) or depth > LONGEST_NEST:
            return [*steps, _store(frame, at, call(with_path, found, Const(path[depth:]), value, span=span))]
        slot = frame.objects.setdefault(at, temporary(name))
        steps.append(Set(slot, call(own_object, found, Const(name), span=span)))
        steps += [_store(frame, at, Slot(slot))] if at else []
        _know_root(known, known.owned | {at})
    return [*steps, _store(frame, path, value)]


def _store(frame: MappingFrame, path: FieldPath, value: Expr) -> Step:
    """Puts the value in the object above it, which is owned."""
    owned = frame.known.owned
    if path in owned:  # Otherwise nothing below it is owned either.
        owned = frozenset(other for other in owned if other[: len(path)] != path)
    _know_root(frame.known, owned)
    return Put(frame.objects[path[:-1]], Const(path[-1]), value) if path else Set(frame.root, value)


def _delete_field(frame: MappingFrame, path: FieldPath, span: Span) -> list[Step]:
    known = frame.known
    known.root_untouched, known.root_absent = False, known.root_absent - {NOTHING}
    known.owned &= {()}
    return [Set(frame.root, call(without_path, Slot(frame.root), Const(path), span=span))]


def _set_metadata(statement: syntax.SetMetadata, context: BloblangContext) -> Sequence[Step]:
    frame, key, span = context.frame, statement.key, statement.span
    if frame.is_map:
        raise flow_error("a map cannot set metadata", span, "set it in the mapping that applies the map")
    term = storable(context.term(statement.value), span)
    slot = frame.metadata_slot = frame.metadata_slot or temporary("metadata")
    frame.metadata = Slot(slot)
    context.uses.writes.add(("metadata",) if key is None else ("metadata", key))
    context.host.metadata_assigned.add(key)

    def replace_all(value: Expr) -> list[Step]:
        frame.known.metadata_owned = False
        return [Set(slot, call(as_object, value, Const("`meta =`"), span=span))]

    def store(value: Expr) -> list[Step]:
        owned, frame.known.metadata_owned = frame.known.metadata_owned, True
        copy = [] if owned else [Set(slot, DictOf(((None, Slot(slot)),)))]
        return [*copy, Put(slot, Const(key), value)]

    def delete() -> list[Step]:
        return replace_all(call(without_path, Slot(slot), Const((key,))))

    if key is None:
        return _write(frame, term, replace_all, lambda: replace_all(Const({})))
    return _write(frame, term, store, delete)
