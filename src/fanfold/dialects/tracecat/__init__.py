"""Lowers Tracecat workflows to a plan. A record's body is TRIGGER, and is replaced by what the workflow returns."""

from __future__ import annotations

from fanfold.base.declarations import Catalog
from fanfold.base.sources import read_document
from fanfold.base.spans import SourceText
from fanfold.connectors.files import STANDARD_STREAM, ValuesSource, output_sink
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.tracecat.actions.declaring import ACTIONS
from fanfold.dialects.tracecat.documents import read_workflow
from fanfold.dialects.tracecat.host import abort, refuse_to_start
from fanfold.dialects.tracecat.library import Library
from fanfold.dialects.tracecat.workflow import lower_workflow, outline_of
from fanfold.formats.json import BodyFormat, parse_if_raw, parse_leniently_if_raw
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Const, Set
from fanfold.plan.walk import has_split
from fanfold.runtime import ports

_BODIES = BodyFormat()


def catalogs() -> tuple[Catalog, ...]:
    return (ACTIONS,)


def lower(source: SourceText, options: LoadOptions) -> Plan:
    workflow = read_workflow(read_document(source, yaml_1_1=True), source.span())
    library = Library(options, lower_workflow)
    steps = lower_workflow(workflow, library)
    guard = None
    if missing := "\n".join(library.host.missing.values()):
        # The flow itself is valid, so it loads. A command refuses as it wires the input, and the library as it runs.
        guard, steps = call(refuse_to_start, Const(missing)), (Set(None, call(abort, Const(missing))), *steps)
    entry = Entry(str(workflow.title), steps, call(_own_source, Const(options.serve)), call(_own_sink), guard)
    routines, warnings = tuple(library.routines.values()), tuple(library.host.warnings)
    accept = parse_leniently_if_raw if has_split([entry, *routines]) else parse_if_raw
    return Plan("tracecat", (entry,), _BODIES, accept, outline_of(workflow), routines, warnings)


def _own_source(serve: bool) -> ports.Source:
    if serve:
        from fanfold.dialects.tracecat.webhook import Webhook

        return Webhook()
    return ValuesSource([{}])


def _own_sink() -> ports.Sink:
    return output_sink(STANDARD_STREAM, _BODIES)
