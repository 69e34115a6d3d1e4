"""Compiles specialised steps into a generator, which runs the records that fit and yields the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from msgspec import ValidationError
from msgspec.structs import replace

from fanfold.compiler.emit import emit_expr, emit_step, emit_steps
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.specialising.evaluator import DELIVERED, RECORD_METADATA, Evaluator
from fanfold.compiler.specialising.objects import Objects
from fanfold.compiler.specialising.shapes import Layout, Shape
from fanfold.compiler.specialising.states import SETTLED, Count, Known, Misfit, Path, Plain, Skip
from fanfold.compiler.writer import Value
from fanfold.formats.json import KeyOrder, check_utf8, decode_json, parse_leniently, typed_decoder
from fanfold.plan.build import call
from fanfold.plan.nodes import For, If, Slot, Step, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.ports import Specialised

Build = Callable[[Callable[[Emitter], str]], tuple[Any, str]]
Arrival = Literal["raw", "parsed", "decoded"]
"""How records come: as bytes, as dicts, or from `Specialised.decode`."""
_RECORD, _DOCUMENT = "#record", "#document"


def compile_specialised(
    build: Build, steps: Steps, shape: Shape, order: KeyOrder | None, arrival: Arrival, *, fits_floats: bool
) -> Specialised | None:
    """Gives None if no item could come to the end."""
    objects, findings = Objects(Layout(fits_floats=fits_floats), order), -1
    while findings != objects.layout.findings():
        findings = objects.layout.findings()
        decode = typed_decoder(objects.layout.annotation(shape), fits_floats=fits_floats)
        if arrival == "raw":
            evaluator = Evaluator(
                steps, objects, Plain(Slot(_RECORD), (bytes,)), partial(_parse, decode, shape, objects)
            )
        else:
            record = (
                objects.decoded(Slot(_DOCUMENT), shape) if arrival == "decoded" else Plain(Slot(_DOCUMENT), (dict,))
            )
            evaluator = Evaluator(steps, objects, record, None)
        specialised = evaluator.run()
    if not evaluator.delivers:
        return None
    function, _ = build(partial(_emit, _frozen(specialised), arrival))
    return Specialised(function, partial(_decode_document, decode), objects.layout.decodes_floats(shape))


def _parse(decode: Callable[[bytes], Any], shape: Shape, objects: Objects, path: Path) -> Known:
    if (decode,) not in path.results:
        path.evaluate(call(check_utf8, Slot(_RECORD)))
        path.results[decode,] = path.evaluate(call(decode, Slot(_RECORD)))
    return objects.decoded(path.results[decode,].expr, shape)


def _decode_document(decode: Callable[[bytes], Any], text: bytes) -> Any:
    """A text that fits stays beside its Struct, in case the general code needs all of it after all."""
    check_utf8(text)
    try:
        return decode(text), text
    except ValidationError:
        return decode_json(text)


def whole_document(body: Any) -> Any:
    return parse_leniently(body[1]) if type(body) is tuple else body


def _frozen(steps: Iterable[Step]) -> Steps:
    """The evaluator adds to the steps of a choice or a loop after it has made the node, so they are lists."""

    def freeze(step: Step) -> Step:
        if isinstance(step, If):
            return If(step.test, _frozen(step.then), _frozen(step.otherwise))
        return replace(step, steps=_frozen(step.steps)) if isinstance(step, For) else step

    return tuple(map(freeze, steps))


def _emit(steps: Steps, arrival: Arrival, out: Emitter) -> str:
    name, out.settled_prefix = out.fresh("run"), f"#{SETTLED}#"
    counters = list(dict.fromkeys(node.counter for node in walk(steps) if isinstance(node, Count)))
    with out.function(name, ["block", "records"], suspends=False) as (block, records):
        position, body, metadata, delivered = map(out.fresh, ("position", "record", "metadata", "delivered"))
        out.counters = {counter: out.fresh(counter[0]) for counter in counters}
        before = {total: out.fresh("before") for total in out.counters.values()}
        out.line(f"{delivered} = {block}.delivered")
        for total in before:
            out.line(f"{total} = 0")
        given = {_RECORD: body, _DOCUMENT: out.fresh("document"), RECORD_METADATA: metadata, DELIVERED: delivered}
        with out.indented(f"for {position}, {body}, {metadata} in {records}:"), out.child_scope(steps, {}, given):
            size = out.fresh("size")
            out.line("; ".join([f"{size} = len({delivered})", *(f"{old} = {total}" for total, old in before.items())]))
            with out.indented("try:"):
                kind = {"raw": bytes, "parsed": dict, "decoded": tuple}[arrival]
                out.line(f"if type({body}) is not {out.name_for(kind)}: raise TypeError")
                if arrival == "decoded":
                    out.set_slot(_DOCUMENT, Value(f"{body}[0]"))
                else:
                    out.set_slot(_DOCUMENT, Value(body, atomic=True, types=(kind,)))
                emit_steps(steps, out)
                out.line("continue")
            with out.indented("except Exception:"):
                out.line(
                    "; ".join([f"del {delivered}[{size}:]", *(f"{total} = {old}" for total, old in before.items())])
                )
            whole = f"{out.name_for(whole_document)}({body})" if arrival == "decoded" else body
            out.line(f"yield {position}, {whole}, {metadata}")
        for (attribute, key), total in out.counters.items():
            out.line(f"if {total}: {block}.{attribute}{f'[{out.constant(key).code}]' * (key is not None)} += {total}")
    return name


@emit_step.register(Count)
def _emit_count(node: Count, out: Emitter) -> None:
    out.line(f"{out.counters[node.counter]} += {emit_expr(node.amount, out).code}")


@emit_step.register(Skip)
def _emit_skip(_: Skip, out: Emitter) -> None:
    out.line("continue")


@emit_step.register(Misfit)
def _emit_misfit(_: Misfit, out: Emitter) -> None:
    out.line("raise TypeError")
