"""Lowers Bloblang's mappings, queries and interpolated fields to parts of a plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostics, FlowError, flow_error
from fanfold.base.errors import ItemError
from fanfold.base.sources import folder_of
from fanfold.base.spans import Span, source_of
from fanfold.base.traits import inline, pure, returns
from fanfold.languages.bloblang import syntax
from fanfold.languages.bloblang.context import (
    BloblangContext,
    BloblangHost,
    CacheUse,
    KnownFacts,
    MappingFrame,
    MessageSlots,
    Uses,
)
from fanfold.languages.bloblang.modules import Module, StatementBlock
from fanfold.languages.bloblang.operators import as_bool
from fanfold.languages.bloblang.parser import parse_interpolation
from fanfold.languages.bloblang.queries import lower_query
from fanfold.languages.bloblang.statements import lower_body
from fanfold.languages.bloblang.terms import Term, present, text_of
from fanfold.languages.bloblang.values import DELETED, NOTHING, as_body, document_or_nothing, or_null, to_bytes
from fanfold.plan.build import NULL, TRUE, call, is_, joined, temporary
from fanfold.plan.nodes import BODY, METADATA, Cond, Const, Do, Drop, Expr, If, Lambda, Set, Slot, Step, Steps, TupleOf

_URL_ENCODERS = frozenset({"escape_url_query", "escape_url_path", "raw_url"})


class LoweredMapping(Struct, frozen=True):
    """Sets BODY and METADATA last, so that a failure leaves both as they were. May hold a `Drop`."""

    steps: Steps
    uses: Uses
    statements: tuple[Span, ...] = ()
    """Where each is written."""


class Mapped(Struct, frozen=True):
    """After the steps, which set only temporaries, the expressions give the outcome."""

    steps: Steps
    value: Expr
    """The value of root, or DELETED or NOTHING."""
    body: Expr
    """The same as a body: text is raw, and NOTHING is the old body. May be DELETED."""
    metadata: Expr
    uses: Uses


class LoweredQuery(Struct, frozen=True):
    value: Expr
    uses: Uses


class InterpolationPart(Struct, frozen=True):
    """A `${! }` of an interpolated field."""

    value: Expr
    """Gives a `str`."""
    encoded: bool
    """It ends in a URL encoder or in `raw_url()`."""
    source: str
    given: Expr
    """Gives the value itself, or null if there is none."""
    to_text: Callable[[Any], str]
    """Makes `value` of that."""


class Interpolation(Struct, frozen=True):
    value: Expr
    """Gives a `str`. It is a `Const` if the text has no `${! }`."""
    data: Expr
    """Gives the same as `bytes`, in which binary content survives."""
    parts: tuple[str | InterpolationPart, ...]
    uses: Uses


class Bloblang:
    """Lowers the Bloblang of one flow. Pass text as `spans.Text`; an error is a FlowError."""

    def __init__(
        self,
        *,
        evaluate: Callable[[Expr], Any],
        folder: str = ".",
        environment: Mapping[str, str] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._evaluate, self._folder = evaluate, folder
        self._host = BloblangHost(
            os.environ if environment is None else environment, functions or {}, lru_cache(self._compile)
        )
        self.metadata_assigned = self._host.metadata_assigned
        """The keys that some mapping assigns. It is complete once the whole flow is lowered."""

    @contextmanager
    def in_step(self, name: str, use_cache: CacheUse) -> Iterator[None]:
        """State that is lowered inside, such as a counter, is named after that step."""
        outer = self._host.step, self._host.use_cache
        self._host.step, self._host.use_cache = name, use_cache
        try:
            yield
        finally:
            self._host.step, self._host.use_cache = outer

    def number_afresh(self, step: str) -> None:
        """What is lowered next in that step's section shares the state of what was lowered there first."""
        section = f" of {step.partition('.')[0]}"
        for among in [among for among in self._host.sites if among.endswith(section)]:
            del self._host.sites[among]

    def mapping(self, text: str, this: Expr | None = None) -> LoweredMapping:
        """`this` is the message's document, unless another is given."""
        return _committed(replace(self._context(MessageSlots()), this=this and Term(this)), text)

    def mutation(self, text: str) -> LoweredMapping:
        context = self._context(MessageSlots())
        this, linked = context.frame.mutated = temporary("this"), temporary("linked")
        return _onto_body(context, text, (Set(this, Slot(context.frame.root)), Set(linked, TRUE)))

    def result_map(self, text: str, result: MessageSlots) -> LoweredMapping:
        """`root` and `@` are this item; `this`, `content()` and `meta()` are the result.

        `root = deleted()` leaves the body as it is.
        """
        return _onto_body(self._context(result), text, ())

    def mapped(self, text: str, variables: Mapping[str, str] = {}) -> Mapped:
        """The mapping starts with these variables set."""
        context = self._context(MessageSlots())
        context.frame.variables |= {name: Term(Const(value), str) for name, value in variables.items()}
        context.frame.known.defined |= frozenset(variables)
        steps, frame = _lower(text, context), context.frame
        return Mapped(steps, Slot(frame.root), _new_body(frame), frame.metadata, context.uses)

    def query(self, text: str) -> LoweredQuery:
        """A mapping's value, with null for deleted or nothing."""
        context = self._context(MessageSlots())
        steps, frame = _lower(text, context), context.frame
        return LoweredQuery(Do(steps, present(Term(Slot(frame.root), absent=frame.known.root_absent))), context.uses)

    def check(self, text: str) -> LoweredQuery:
        """Gives a bool, and fails if the query gives anything else."""
        query = self.query(text)
        return LoweredQuery(call(as_bool, query.value, Const("a check"), span=source_of(text).span()), query.uses)

    def interpolation(self, text: str) -> Interpolation:
        context = self._context(MessageSlots())
        parts: list[str | InterpolationPart] = []
        data: list[Expr] = []
        with _bounded(text):
            for piece in _pieces(parse_interpolation(text)):
                term = Term(Const(piece), str) if isinstance(piece, str) else context.term(piece)
                parts.append(piece if isinstance(piece, str) else _part(piece, term))
                data.append(call(to_bytes, text_of(term) if term.computed else term.expr))
        if all(isinstance(part, str) for part in parts):
            fixed = "".join(map(str, parts))
            return Interpolation(Const(fixed), Const(fixed.encode()), tuple(parts), context.uses)
        texts = [Const(part) if isinstance(part, str) else part.value for part in parts]
        return Interpolation(joined(texts), _joined_bytes(data), tuple(parts), context.uses)

    def _context(self, message: MessageSlots, metadata: Expr | None = None) -> BloblangContext:
        frame = MappingFrame(metadata or Slot(METADATA))
        return BloblangContext(self._host, Uses(), frame, message, message, {}, self._folder, lower_query)

    def _compile(self, text: str) -> Callable[[Any], Any]:
        """For `.bloblang()`. The text may be data, so it gets no access to files or the environment."""
        this = temporary("this")
        context = self._context(MessageSlots(Slot(this), Const({}), NULL), Const({}))
        context = replace(context, this=Term(Slot(this)), folder=None)
        try:
            steps = _lower(text, context)
            if context.uses.batch:
                raise flow_error("it has no batch to read", None)
            compiled: Callable[[Any], Any] = self._evaluate(Lambda((this,), Do(steps, Slot(context.frame.root))))
        except FlowError as error:
            raise ItemError(f"the mapping given to `bloblang` is invalid: {error.diagnostics[0].message}") from None
        return compiled


@contextmanager
def _bounded(text: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise flow_error("nested too deeply", source_of(text).span(), "split it into several statements") from None


def _lower(text: str, context: BloblangContext) -> Steps:
    with _bounded(text), Diagnostics() as diagnostics:
        module = Module(text, context.folder and folder_of(text, context.folder))
        context = replace(context, maps={name: temporary(name) for name in module.maps}, folder=module.main.folder)
        definitions = []
        for name, block in module.maps.items():
            with diagnostics.collect():
                definitions.append(Set(context.maps[name], _map_function(block, context)))
        steps = lower_body(module.main.statements, context)
    running = (each for each in module.main.statements if not isinstance(each, syntax.MapDefinition | syntax.Import))
    context.frame.statements = tuple(statement.span for statement in running)
    return (*definitions, *steps)


def _map_function(block: StatementBlock, context: BloblangContext) -> Expr:
    """It takes `this`, the message's body, metadata and error, and the metadata that is being built."""
    parameters = tuple(map(temporary, ("this", "body", "metadata", "error", "written")))
    this, body, metadata, error, written = map(Slot, parameters)
    frame, message = MappingFrame(written, is_map=True), MessageSlots(body, metadata, error)
    inner = replace(context, frame=frame, message=message, this=Term(this), folder=block.folder)
    return Lambda(parameters, Do(lower_body(block.statements, inner), Slot(frame.root)))


def _new_body(frame: MappingFrame) -> Expr:
    root, known = Slot(frame.root), frame.known
    if known.root_untouched or known.owned:
        return root if known.owned else Slot(BODY)
    body = call(as_body, root)
    return Cond(is_(root, Const(NOTHING)), Slot(BODY), body) if NOTHING in known.root_absent else body


def _committed(context: BloblangContext, text: str, *, drops: bool = True) -> LoweredMapping:
    steps: list[Step] = [*_lower(text, context)]
    frame = context.frame
    if DELETED in frame.known.root_absent:
        steps.append(If(is_(Slot(frame.root), Const(DELETED)), (Drop() if drops else Set(frame.root, Const(NOTHING)),)))
        frame.known.root_absent |= set() if drops else {NOTHING}
    if any(path[0] == "body" for path in context.uses.writes):
        steps.append(Set(BODY, _new_body(frame)))
    if frame.metadata_slot:
        steps.append(Set(METADATA, frame.metadata))
    return LoweredMapping(tuple(steps), context.uses, frame.statements)


def _onto_body(context: BloblangContext, text: str, start: Steps) -> LoweredMapping:
    """A mapping whose root starts as the item's document."""
    context.frame.known = KnownFacts(root_untouched=False)
    program = _committed(context, text, drops=context.frame.mutated is not None)
    parse = Set(context.frame.root, call(document_or_nothing, Slot(BODY)))
    return replace(program, steps=(parse, *start, *program.steps))


def _pieces(pieces: list[str | syntax.Syntax]) -> Iterator[str | syntax.Syntax]:
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
        found = list(run)
        yield from ["".join(map(str, found))] if is_text else found


def _part(query: syntax.Syntax, term: Term) -> InterpolationPart:
    last = query.tails[-1] if isinstance(query, syntax.MethodChain) and query.tails else None
    encoded = isinstance(last, syntax.Invocation) and last.name in _URL_ENCODERS
    source, text = query.span.source.text[query.span.start : query.span.end], text_of(term)
    given = call(or_null, term.expr) if term.absent else term.expr
    return InterpolationPart(text, encoded, source, given, text.function)


def _joined_bytes(parts: list[Expr]) -> Expr:
    return parts[0] if len(parts) == 1 else call(_join_bytes, TupleOf(tuple(parts)))


@pure
@returns(bytes)
@inline("b''.join({0})", None)
def _join_bytes(parts: Sequence[bytes]) -> bytes:
    return b"".join(parts)
