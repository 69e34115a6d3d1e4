"""Lowers Tracecat workflows to a plan. A record's body is TRIGGER, and is replaced by what the workflow returns."""

from __future__ import annotations

from fanfold.base.declarations import Catalog
from fanfold.base.sources import read_document
from fanfold.base.spans import SourceText
from fanfold.connectors.files import STANDARD_STREAM, ValuesSource, output_sink
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.tracecat.actions.declaring import ACTIONS
from fanfold.dialects.tracecat.documents import TracecatWorkflow, read_workflow
from fanfold.dialects.tracecat.host import abort, hidden, refuse_to_start
from fanfold.dialects.tracecat.library import Library
from fanfold.dialects.tracecat.workflow import lower_workflow, outline_of
from fanfold.formats.json import BodyFormat, parse_if_raw
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Const, Expr, Set
from fanfold.runtime import ports

_BODIES = BodyFormat()


def catalogs() -> tuple[Catalog, ...]:
    return (ACTIONS,)


def lower(source: SourceText, options: LoadOptions) -> Plan:
    workflow = read_workflow(read_document(source, yaml_1_1=True), source.span())
    library = Library(options, lower_workflow)
    steps = lower_workflow(workflow, library)
    own_source = _webhook(workflow, library) if options.serve else call(_one_empty_trigger)
    guard = None
    if missing := "\n".join(library.host.missing.values()):
        # The flow itself is valid, so it loads. A command refuses as it wires the input, and the library as it runs.
        guard, steps = call(refuse_to_start, Const(missing)), (Set(None, call(abort, Const(missing))), *steps)
    entry = Entry(str(workflow.title), steps, own_source, call(_own_sink), guard)
    routines, warnings = tuple(library.routines.values()), tuple(library.host.warnings)
    return Plan("tracecat", (entry,), _BODIES, parse_if_raw, outline_of(workflow), routines, warnings)


def _webhook(workflow: TracecatWorkflow, library: Library) -> Expr:
    from fanfold.dialects.tracecat.webhook import Webhook, access_of

    return call(Webhook, hidden(access_of(workflow, library.host)))


def _one_empty_trigger() -> ports.Source:
    return ValuesSource([{}])


def _own_sink() -> ports.Sink:
    return output_sink(STANDARD_STREAM, _BODIES)
