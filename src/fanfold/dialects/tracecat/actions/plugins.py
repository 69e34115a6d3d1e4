"""Plug-ins as actions."""

from __future__ import annotations

from typing import Any

from fanfold.dialects.tracecat.actions.declaring import ActionSite, Lowered
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import Expr, Slot
from fanfold.plugins.plugin import Plugin, Use
from fanfold.plugins.signatures import Parameter


def lower_plugin(plugin: Plugin, site: ActionSite) -> Lowered:
    def argument(written: Any, _: Parameter) -> Expr | None:
        return site.contexts.templates.value(written) if has_template(written) else None

    use, value = Use(site.name, site.span, site.step.args, argument), temporary("value")
    effect = plugin.effect(value, use, plugin.request(use), site.timeout)
    return Lowered((effect,), call(to_plain, Slot(value), span=site.span))
