"""Resolves the contexts that a template reads, such as TRIGGER and ACTIONS. Which exist depends on where it is."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec import Struct

from fanfold.base.diagnostics import flow_error, unknown
from fanfold.dialects.tracecat import records
from fanfold.dialects.tracecat.documents import SecretUse
from fanfold.dialects.tracecat.graph import Graph, Region
from fanfold.dialects.tracecat.host import TracecatHost, abort, hidden, masked
from fanfold.languages.tracecat import Reference, Templates
from fanfold.plan.build import NULL, TRUE, call
from fanfold.plan.nodes import BODY, Const, Expr, Slot

ENV = "ENV"
"""The slot that holds that context."""


def variable_slot(name: str) -> str:
    return f"var.{name}"


class CommonContexts(Struct, kw_only=True):
    """What workflows and action templates both see."""

    host: TracecatHost
    environment: str
    secrets: list[str] = []
    """The values that were read here, and so must not show in the result."""
    declared_secrets: Sequence[SecretUse] = ()

    @property
    def templates(self) -> Templates:
        return Templates(self, self.host.plugins.functions)

    @property
    def repeats(self) -> bool:
        """Whether a template here is evaluated for many items of one TRIGGER."""
        return False

    def is_script_result(self, value: Expr) -> bool:
        """Whether it is exactly the result of a script step of an action template."""
        return False

    def masked(self, value: Expr) -> Expr:
        return masked(value, self.secrets)

    def resolve(self, reference: Reference, /) -> Expr:
        if reference.context == "SECRETS":
            return self._secret(reference)
        if reference.context == "VARS":
            return self.host.variable(reference, self.environment)
        return self._own(reference)

    def _own(self, reference: Reference) -> Expr:
        raise NotImplementedError

    def _secret(self, reference: Reference) -> Expr:
        optional = any(declared.excuses(*reference.keys) for declared in self.declared_secrets)
        value = self.host.secret(reference, self.environment, optional=optional)
        if value is None:  # A run is refused earlier, but a retry starts in the middle of the flow.
            return NULL if optional else call(abort, Const(self.host.missing[".".join(reference.keys)]))
        self.secrets.append(value)
        return hidden(value)


class WorkflowContexts(CommonContexts, kw_only=True):
    graph: Graph
    region: Region | None
    """Where the template is evaluated; None for `returns`."""
    variables: Collection[str] = ()
    """The names that `for_each` gives."""

    @property
    def repeats(self) -> bool:
        return bool(self.variables) or self.region not in (None, self.graph.root)

    def _own(self, reference: Reference) -> Expr:
        match reference.context:
            case "TRIGGER":
                return Slot(BODY)
            case "ENV":
                return Slot(ENV)
            case "var":
                return Slot(variable_slot(reference.keys[0])) if reference.keys[0] in self.variables else NULL
            case "ACTIONS":
                return self._action(reference)
        hint = "a workflow reads its input as TRIGGER, and results as ACTIONS.ref.result"
        raise flow_error(f"`{reference.context}` exists only in an action template", reference.span, hint)

    def _action(self, reference: Reference) -> Expr:
        ref, field = _record_keys(reference, "action ref", self.graph.actions)
        stream = next((region for region in self.graph.regions[ref].outwards() if region.is_stream), self.graph.root)
        if stream in (self.region or self.graph.root).outwards():
            return records.read_action(ref, field)
        if self.region is None:
            return NULL
        hint = f"read the result of `{stream.closer.ref}`" if stream.closer else "add a gather, and read its result"
        raise flow_error(f"`{ref}` runs once for each item of a scatter, and is not visible here", reference.span, hint)


class TemplateContexts(CommonContexts, kw_only=True):
    inputs: str
    steps: dict[str, str | None]
    """The slot of each step's result, once it has run."""
    scripts: Collection[str] = ()
    """The refs of the steps that run a script."""

    def is_script_result(self, value: Expr) -> bool:
        return isinstance(value, Slot) and any(self.steps[ref] == value.name for ref in self.scripts)

    def _own(self, reference: Reference) -> Expr:
        if reference.context == "inputs":
            return Slot(self.inputs)
        if reference.context != "steps":
            hint = "declare it under `expects`, and read it as inputs.name"
            raise flow_error(f"`{reference.context}` is not visible in an action template", reference.span, hint)
        ref, field = _record_keys(reference, "step", self.steps)
        slot = self.steps[ref]
        return records.read_record(field, Slot(slot), NULL, TRUE) if slot else NULL


def _record_keys(reference: Reference, kind: str, known: Collection[str]) -> tuple[str, str | None]:
    ref, field = (*reference.keys, None)[:2]
    if ref is None or ref not in known:
        raise unknown(kind, str(ref), known, reference.span)
    if field is not None and field not in records.FIELDS:
        raise unknown("record field", field, records.FIELDS, reference.span, f"write {ref}.result.{field}")
    return ref, field
