"""One expression as a flow of its own, so that it reads and writes records as a run does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import SourceText, Text
from fanfold.dialects import with_installed_plugins
from fanfold.dialects.options import LoadOptions
from fanfold.formats.json import BodyFormat, parse_if_raw
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import check_files, prepare
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.loading import load_options, plugins_of
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import BODY, Const, Expr, Set, Slot

if TYPE_CHECKING:
    from fanfold.languages.tracecat import Reference


def evaluate(language: str, expression: str, request: Request) -> Summary:
    """Writes a line for each record of the request's input. With no record at all, it is evaluated once, on null."""
    source = SourceText("<expression>", expression)
    summary = _run(partial(_PLANS[language], Text.at(expression, source.span())), source, request)
    if summary.counts.read or summary.reason:
        return summary
    return evaluate(language, expression, replace(request, input=None, data="null"))


def map_lines(source: SourceText, request: Request, *, is_raw: bool, indents: bool) -> Summary:
    """Writes what a Bloblang mapping makes of each line of the request's input."""
    from fanfold.tools.pipeline_parts import lines_plan

    return _run(partial(lines_plan, source, is_raw=is_raw, indents=indents), source, request)


def _run(lower: Callable[[LoadOptions], Plan], source: SourceText, request: Request) -> Summary:
    plan = with_installed_plugins(lower, load_options(source, plugins=plugins_of(request.plugin_files)))
    prepared = prepare(request, source, Environment(), plan)
    check_files(prepared)
    return Job(prepared).run()


def _bloblang_plan(text: Text, options: LoadOptions) -> Plan:
    from fanfold.tools.pipeline_parts import mapping_plan

    return mapping_plan(text, options)


def _starlang_plan(text: str, options: LoadOptions) -> Plan:
    from fanfold.dialects.helix.exchange import BODIES, accept, serialised
    from fanfold.languages import starlang

    environment = starlang.ScriptEnvironment(functions=options.plugins.functions, body_may_stream=False)
    script = starlang.lower(text, environment, lazy=False)
    step = Set(BODY, call(serialised, script.value, Const(script.media_type)))
    return Plan("helix", (Entry("eval", (step,)),), BODIES, accept)


class _TriggerOnly:
    def resolve(self, reference: Reference, /) -> Expr:
        if reference.context != "TRIGGER":
            raise flow_error(
                f"there is no {reference.context} outside a workflow", reference.span, "the record is TRIGGER"
            )
        return Slot(BODY)


def _tracecat_plan(text: str, options: LoadOptions) -> Plan:
    from fanfold.languages.tracecat import Templates, has_template

    templates = Templates(_TriggerOnly(), options.plugins.functions)
    step = Set(BODY, templates.value(text) if has_template(text) else templates.expression(text))
    return Plan("tracecat", (Entry("eval", (step,)),), BodyFormat(), parse_if_raw)


_PLANS: dict[str, Callable[[Text, LoadOptions], Plan]] = {
    "bloblang": _bloblang_plan,
    "starlang": _starlang_plan,
    "tracecat": _tracecat_plan,
}
