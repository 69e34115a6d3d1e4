"""Checks files by the rules of Benthos's linter, which takes each file alone and wants its variables set."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostic
from fanfold.base.sources import read_source
from fanfold.dialects.pipeline.component import is_unknown_resource
from fanfold.jobs.request import Request
from fanfold.tools.checking import Finding, check, is_unset_variable, plan_with_any_variables
from fanfold.tools.file_kinds import kind_of_file


def lint(request: Request, *, needs_variables: bool, needs_labels: bool) -> Iterator[Finding]:
    """A resource that is not found draws only a warning, since a run may get it from another file."""
    for finding in check(request):
        if is_unknown_resource(finding.diagnostic):
            yield replace(finding, severity="warning")
        elif not is_unset_variable(finding.diagnostic):
            yield finding
        elif needs_variables:
            yield replace(finding, severity="error")
    if needs_labels and kind_of_file(request.flow) == "pipeline":
        yield from _missing_labels(request)


def _missing_labels(request: Request) -> Iterator[Finding]:
    plan = plan_with_any_variables(request, read_source(request.flow))
    for step in plan.outline if plan else ():
        if step.lacks_label:
            yield Finding("error", request.flow, Diagnostic(f"this `{step.kind}` has no label", step.span))
