"""Plug-ins as steps, and as the URI schemes of triggers and targets. `{starlang: ...}` computes a step's argument."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fanfold.base.located_yaml import Map
from fanfold.base.settings import read_as
from fanfold.base.spans import Span, Text
from fanfold.dialects.helix.exchange import BODIES, MEDIA_TYPE, accept
from fanfold.dialects.helix.lowering import HelixLowering, HelixStep, PluginMakers
from fanfold.dialects.helix.targets import Destination, TargetStep
from fanfold.dialects.helix.uris import Uri, decoded
from fanfold.plan.build import NULL, call, is_not, temporary
from fanfold.plan.nodes import BODY, METADATA, Const, Expr, If, ListOf, Set, Slot
from fanfold.plugins.plugin import Plugin, Use
from fanfold.plugins.registry import Plugins
from fanfold.plugins.signatures import Parameter, nested


def makers_of(plugins: Plugins) -> PluginMakers:
    makers: dict[str, Callable[..., Any]] = {"step": _step, "input": _source, "output": _destination}
    return {key: partial(makers[plugin.role], plugin) for key, plugin in plugins.all.items() if plugin.role in makers}


def _step(plugin: Plugin, arguments: Any) -> HelixStep:
    return PluginStep(plugin=plugin, arguments=arguments)


def _destination(plugin: Plugin, uri: Uri) -> Destination:
    return PluginTarget(plugin=plugin, transacted=uri.is_transacted())


class PluginStep(HelixStep, frozen=True, kw_only=True):
    plugin: Plugin
    arguments: Any

    def lower(self, at: HelixLowering) -> None:
        assert at.span is not None
        written, result = self.arguments, Slot(temporary("result"))
        if isinstance(written, Map) and "description" not in self.plugin.signature.parameters:
            written = written.without("description")
        use, body = Use(at.name, at.span, written, partial(_argument, at)), at.body()
        request = self.plugin.request(use, lambda first: _as_wanted(body, first.form()), {"metadata": Slot(METADATA)})
        forget = (Set(MEDIA_TYPE, NULL),) if at.tracks_media_type() else ()
        at.emit(self.plugin.effect(result.name, use, request))
        at.emit(If(is_not(result, NULL), (Set(BODY, at.call(accept, result)), *forget)))
        at.body_changed(lazy=False)


def _argument(at: HelixLowering, written: Any, _: Parameter) -> Expr | None:
    def script(value: Any) -> Expr | None:
        if isinstance(value, Map) and list(value) == ["starlang"]:
            return at.value(read_as(str, value["starlang"], value.spans["starlang"]))
        return None

    return nested(written, script)


def _as_wanted(body: Expr, form: type | None) -> Expr:
    return body if form is None else call(_content, body, Const(form))


def _content(body: Any, form: type) -> bytes | str:
    return BODIES.encode(body) if form is bytes else BODIES.encode(body).decode()


def _source(plugin: Plugin, at: HelixLowering, uri: Uri) -> Expr:
    return plugin.source(plugin.request(Use(at.name, uri.span, _arguments_in(uri))), accept)


class PluginTarget(Destination, frozen=True, kw_only=True):
    plugin: Plugin

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        at.writes_results = True
        written, body = _arguments_in(uri), at.body()
        written.pop("transacted", None)
        use = Use(at.name, uri.span, written)
        return [self.plugin.request(use, lambda first: ListOf((_as_wanted(body, first.form(listed=True)),)))]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        at.emit(self.plugin.effect(None, Use(at.name, uri.span, None), parts[0]))


def _arguments_in(uri: Uri) -> Map:
    """Those of the query, and `path` if there is one."""
    pairs = [("path", uri.path)] if uri.path else []
    pairs += uri.pairs()
    return Map.at({_text(name, uri.span): _text(value, uri.span) for name, value in pairs}, uri.span)


def _text(written: str, span: Span) -> Text:
    return Text.at(decoded(written), span)
