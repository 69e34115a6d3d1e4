"""Plug-ins as processors, inputs and outputs. A processor's arguments are interpolated."""

from __future__ import annotations

from functools import partial
from typing import Any

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.spans import Text
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, PROCESSORS
from fanfold.dialects.pipeline.inputs import LoweredInput, arrives
from fanfold.dialects.pipeline.messages import all_failed
from fanfold.dialects.pipeline.steps import new_slot, on_batch, origin_of, per_message
from fanfold.languages.bloblang import InterpolationPart, body_bytes, body_value
from fanfold.languages.bloblang.values import as_body
from fanfold.plan.build import NULL, call, is_not
from fanfold.plan.nodes import BODY, METADATA, Const, Expr, If, ListOf, Set, Slot, Steps, Try
from fanfold.plugins.plugin import Plugin, Use
from fanfold.plugins.registry import Plugins
from fanfold.plugins.signatures import Parameter, nested
from fanfold.runtime.items import Batch


def declarations_of(plugins: Plugins) -> dict[tuple[Catalog, str], Declaration]:
    roles = {"step": (PROCESSORS, _processor), "input": (INPUTS, _input), "output": (OUTPUTS, _output)}
    options = {"takes": Any, "calls_out": True}
    return {
        (roles[role][0], name): Declaration(name, partial(roles[role][1], plugin), (), (), options)
        for (role, name), plugin in plugins.all.items()
        if role in roles
    }


def _processor(plugin: Plugin, written: Any, component: Component) -> Steps:
    use, result = Use(component.name, component.span, written, partial(_argument, component)), new_slot("result")
    request = plugin.request(use, _body, {"metadata": Slot(METADATA)})
    keep = If(is_not(result, NULL), (Set(BODY, call(as_body, result)),))
    return per_message(component, plugin.effect(result.name, use, request), keep)


def _argument(component: Component, written: Any, parameter: Parameter) -> Expr | None:
    """One that is a single `${! }` keeps its type, unless the function asks for text."""

    def interpolated(text: Any) -> Expr | None:
        if not isinstance(text, str) or "${!" not in text:
            return None
        found = component.interpolation(text)
        match found.parts:
            case [InterpolationPart(source=source)] if parameter.form() is not str:
                return component.flow.bloblang.query(Text.at(source, span_of(text, component.span))).value
        return found.value

    return nested(written, interpolated)


def _body(parameter: Parameter) -> Expr:
    return call(_as_wanted, Slot(BODY), Const(parameter.form()))


def _bodies(batch: Batch, form: type | None) -> list[Any]:
    return [_as_wanted(item.body, form) for item in batch]


def _as_wanted(body: Any, form: type | None) -> Any:
    if form is not None:
        return body_bytes(body) if form is bytes else body_bytes(body).decode()
    try:
        return body_value(body)
    except ItemError as error:
        raise ItemError(f"{error.message}; a plug-in takes other content as `str` or `bytes`", kind="input") from None


def _input(plugin: Plugin, written: Any, component: Component) -> LoweredInput:
    arrives(component, "endless" if plugin.endless else "finite")
    return LoweredInput(plugin.source(plugin.request(_literal_use(written, component)), as_body))


def _output(plugin: Plugin, written: Any, component: Component) -> Expr:
    from fanfold.dialects.pipeline.batching import processed

    use = _literal_use(written, component)

    def build(batch: Slot) -> tuple[Steps, Expr]:
        request = plugin.request(use, lambda first: call(_bodies, batch, Const(first.form(listed=True))))
        sent, caught = new_slot("sent"), new_slot("caught")
        refuse = Set(sent.name, call(all_failed, batch, caught, origin_of(component)))
        send = plugin.effect(None, use, request), Set(sent.name, batch)
        return (Try(send, caught.name, (refuse,)),), ListOf((sent,))

    return processed(on_batch(component, build), NULL, component)


def _literal_use(written: Any, component: Component) -> Use:
    """`batching` is the dialect's own, as for any input or output."""
    return Use(component.name, component.span, written.without("batching") if isinstance(written, Map) else written)
