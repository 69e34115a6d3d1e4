"""Lowers a whole script: its directives, and what it tells the dialect about streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.diagnostics import Diagnostics, flow_error
from fanfold.base.spans import source_of
from fanfold.languages.depth import is_too_deep
from fanfold.languages.starlang import media
from fanfold.languages.starlang.context import NameBinding, ScriptFacts, StarlangContext
from fanfold.languages.starlang.lowering import control, data
from fanfold.languages.starlang.parser import parse
from fanfold.languages.starlang.script import Script, ScriptEnvironment
from fanfold.languages.starlang.streams import as_stream, plain_value_lazily
from fanfold.languages.starlang.syntax import Directive, Document
from fanfold.languages.starlang.values import truth
from fanfold.plan.build import call
from fanfold.plan.nodes import BLOCK, BODY, LINEAGE, Apply, Call, Const, Do, Expr, For, Lambda, Set, Slot, Try
from fanfold.plan.walk import slots_read, walk

__all__ = ["control", "data", "lower", "lower_condition"]  # Importing the first two registers their lowerings.


def lower(text: str, environment: ScriptEnvironment, *, lazy: bool = True) -> Script:
    """Raises FlowError. Without `lazy` the result is never a stream, as a header or a key needs."""
    try:
        with Diagnostics() as diagnostics:
            script = _lower_document(parse(text), ScriptFacts(environment, diagnostics), lazy)
        if not is_too_deep(script.value):
            return script
    except RecursionError:
        pass
    raise flow_error("this expression is nested too deeply", source_of(text).span(), "name its parts with `var`")


def lower_condition(text: str, environment: ScriptEnvironment) -> Script:
    """A script whose value is a bool. It fails unless the text gives a boolean, "true" or "false"."""
    script = lower(text, environment, lazy=False)
    return Script(call(truth, script.value, span=source_of(text).span()), collects_body=script.collects_body)


def _lower_document(document: Document, state: ScriptFacts, lazy: bool) -> Script:
    typed = next((directive for directive in document.inputs if directive.media_type), None)
    if typed:
        state.body = NameBinding.fresh("payload")
    names = dict.fromkeys(["payload", *(directive.name for directive in document.inputs if directive.name)], state.body)
    value = _lower_result(document, StarlangContext(state, names), lazy)
    if typed and state.body.used:
        value = Do((Set(state.body.slot, _convert(media.parsed, Slot(BODY), typed)),), value)
    return Script(
        _captured(value) if state.defers else value,
        document.output.media_type if document.output else None,
        collects_body=state.collects_body,
        streams_body=state.passes_body and not state.collects_body,
        may_stream=state.may_stream,
        is_stream=_makes_stream(value),
    )


def _makes_stream(value: Expr) -> bool:
    if isinstance(value, Call) and value.function is plain_value_lazily:
        return _makes_stream(value.arguments[0])
    return isinstance(value, Call) and value.function is as_stream


def _lower_result(document: Document, at: StarlangContext, lazy: bool) -> Expr:
    output = document.output
    if output and output.media_type not in (media.JSON, media.JAVA):
        return _convert(media.written, at.lower(document.body), output)
    if output and "skipNullOn" in output.options:
        return call(media.without_nulls, at.but(final=True).lower(document.body), Const(output.options["skipNullOn"]))
    return at.but(final=True, lazy=lazy).lower(document.body)


def _convert(function: Callable[..., Any], value: Expr, directive: Directive) -> Expr:
    return call(function, value, Const(directive.media_type), Const(directive.options), span=directive.span)


def _captured(value: Expr) -> Expr:
    """A stream's lambdas run after later steps have changed the exchange, so they get it as it is now."""
    own = {LINEAGE, BLOCK}
    for node in walk([value]):
        match node:
            case Lambda():
                own.update(node.parameters)
            case Set(slot=str(slot)) | For(slot=slot) | Try(caught=str(slot)):
                own.add(slot)
    slots = tuple(sorted(slots_read([value]) - own))
    return Apply(Lambda(slots, value), tuple(map(Slot, slots)))
