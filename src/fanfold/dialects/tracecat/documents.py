"""Declares the fields of Tracecat's files: a workflow, in its three shapes, and an action template."""

from __future__ import annotations

import os
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import field

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import List, Map, span_of
from fanfold.base.settings import Doc, Parsed, Range, Settings, read
from fanfold.base.spans import Span

DEFAULT_ENVIRONMENT = "default"


def _checked_ref(ref: str) -> str:
    if not re.fullmatch("[a-z0-9_]+", ref):
        raise ValueError(f"`{ref}` is not a valid ref: use lower-case letters, digits and `_`")
    return ref


def epoch_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("expected an ISO time such as 2031-03-09T14:05:30Z, and no other wording") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _no_interaction(_: object) -> None:
    raise ValueError("interactions are not supported")


class OpenSettings(Settings, frozen=True, kw_only=True):
    """Tracecat's editor adds fields of its own, so unknown ones are let through."""

    @classmethod
    def ignores(cls, key: str) -> bool:
        return True


class Expectation(OpenSettings, frozen=True, kw_only=True):
    type: Annotated[str, Doc('Such as `str`, `list[int]`, `dict | None` or `enum["a", "b"]`.')]
    default: Annotated[Any, Doc("Filled in, unchecked, if the field is missing.")] = None
    description: Annotated[str, Doc("For the reader.")] = ""


class RetrySettings(OpenSettings, frozen=True, kw_only=True):
    max_attempts: Annotated[int, Doc("0 is unlimited. The wait is 1 s, doubling up to 100 s."), Range(0)] = 1
    timeout: Annotated[float | None, Doc("Seconds for each attempt; 300 unless given."), Range(0)] = None
    retry_until: Annotated[str | None, Doc("The action runs again until this template is truthy.")] = None


class TemplateStep(OpenSettings, frozen=True, kw_only=True):
    ref: Annotated[str, Doc("Its unique name."), Parsed(_checked_ref)]
    action: Annotated[str, Doc("A built-in action, or an action template.")]
    args: Annotated[dict[str, Any], Doc("The action's arguments, which may hold templates.")] = field(
        default_factory=dict
    )


class ActionStatement(TemplateStep, frozen=True, kw_only=True):
    """An action of a workflow."""

    depends_on: Annotated[list[str], Doc("`ref`, `ref.success` or `ref.error` of the actions that it follows.")] = (
        field(default_factory=list)
    )
    run_if: Annotated[str | None, Doc("It is skipped unless this template is truthy.")] = None
    join_strategy: Annotated[Literal["all", "any"], Doc("Whether all incoming edges must be taken, or any one.")] = (
        "all"
    )
    for_each: Annotated[str | list[str] | None, Doc("`${{ for var.x in ... }}`; several are zipped.")] = None
    retry_policy: Annotated[RetrySettings, Doc("Attempts and their timeout.")] = field(default_factory=RetrySettings)
    start_delay: Annotated[float, Doc("Seconds to wait first."), Range(0)] = 0
    wait_until: Annotated[float | None, Doc("An ISO time to wait for instead."), Parsed(epoch_seconds)] = None
    environment: Annotated[str | None, Doc("Picks the set of secrets and variables.")] = None
    description: Annotated[str, Doc("For the reader.")] = ""
    mask_output: Annotated[bool, Doc("Its result reads `[REDACTED]` wherever it is shown.")] = False
    interaction: Annotated[None, Doc("Not supported."), Parsed(_no_interaction, Any)] = None


class Entrypoint(OpenSettings, frozen=True, kw_only=True):
    expects: Annotated[dict[str, Expectation], Doc("The fields of the input, checked before anything runs.")] = field(
        default_factory=dict
    )


class WorkflowConfig(OpenSettings, frozen=True, kw_only=True):
    environment: Annotated[str, Doc("Picks the set of secrets and variables.")] = DEFAULT_ENVIRONMENT
    timeout: Annotated[float, Doc("Seconds for the whole run; 0 for no limit."), Range(0)] = 0


class TracecatWorkflow(OpenSettings, frozen=True, kw_only=True):
    """A Tracecat workflow."""

    title: Annotated[str, Doc("Its name.")] = "workflow"
    description: Annotated[str, Doc("For the reader.")] = ""
    entrypoint: Annotated[Entrypoint, Doc("What the input must look like.")] = field(default_factory=Entrypoint)
    config: Annotated[WorkflowConfig, Doc("Settings of the whole run.")] = field(default_factory=WorkflowConfig)
    actions: Annotated[list[ActionStatement], Doc("In any order: `depends_on` decides when each runs.")]
    returns: Annotated[Any, Doc("The result, with templates. By default, the records of the last actions.")] = None
    triggers: Annotated[Any, Doc("A list. With `--schedule`, each `{type: schedule, args: ...}` starts runs.")] = None
    error_handler: Annotated[str | None, Doc("The alias or id of a workflow that runs when this one fails.")] = None


class SecretUse(OpenSettings, frozen=True, kw_only=True):
    name: Annotated[str | None, Doc("The secret's name.")] = None
    provider_id: Annotated[str | None, Doc("For an OAuth token, read as the secret `<provider_id>_oauth`.")] = None
    optional_keys: Annotated[list[str], Doc("Keys that read as null if they are missing.")] = field(
        default_factory=list
    )
    optional: Annotated[bool, Doc("Every key reads as null if it is missing.")] = False

    def excuses(self, name: str, key: str) -> bool:
        return name == (self.name or f"{self.provider_id}_oauth") and (self.optional or key in self.optional_keys)


class ActionTemplate(OpenSettings, frozen=True, kw_only=True):
    """The `definition` of a file with `type: action`."""

    namespace: Annotated[str, Doc("The action is called `<namespace>.<name>`.")]
    name: Annotated[str, Doc("The last part of the action's name.")]
    secrets: Annotated[list[SecretUse], Doc("The secrets that it reads.")] = field(default_factory=list)
    expects: Annotated[dict[str, Expectation], Doc("Its arguments, which steps read as `inputs`.")] = field(
        default_factory=dict
    )
    steps: Annotated[list[TemplateStep], Doc("Run in order.")]
    returns: Annotated[Any, Doc("The result, with templates.")]


def is_template(document: Any) -> bool:
    return isinstance(document, Map) and document.get("type") == "action" and "definition" in document


def names_of(document: Any, path: str) -> list[str]:
    """What the workflow in a file is known by: its ids, its alias, and last the file's name without the suffix."""
    given = [document.get(key) for key in ("id", "workflow_id", "alias")] if isinstance(document, Map) else []
    return [*(str(name) for name in given if name), os.path.splitext(os.path.basename(path))[0]]


def written_schedules(document: Any, workflow: TracecatWorkflow) -> list[Any]:
    """The schedules among the workflow's triggers and beside its definition, unchecked."""
    triggers = [
        each for each in _as_list(workflow.triggers) if isinstance(each, Map) and each.get("type") == "schedule"
    ]
    beside = _as_list(document.get("schedules")) if isinstance(document, Map) else []
    return [*(trigger.get("args") or Map.at({}, trigger.span) for trigger in triggers), *beside]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def read_workflow(document: Any, span: Span) -> TracecatWorkflow:
    """Takes a bare list of actions, a workflow or an export."""
    if is_template(document):
        hint = "call it from a workflow, and name its folder with --actions"
        raise flow_error("this is an action template, which does not run alone", document.spans["type"], hint)
    if isinstance(document, List):
        document = Map.at({"actions": document}, document.span)
    elif isinstance(document, Map) and "definition" in document and "actions" not in document:
        document, span = document["definition"], document.spans["definition"]
    workflow = read(TracecatWorkflow, document, span_of(document, span))
    if not workflow.actions:
        raise flow_error("a workflow needs at least one action", workflow.span("actions"))
    return workflow
