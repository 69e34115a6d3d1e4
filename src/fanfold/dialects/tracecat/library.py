"""Finds and lowers what a workflow calls: built-in actions, action templates and child workflows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial

from fanfold.base.diagnostics import Diagnostics, FlowError, flow_error, suggestion, unknown
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import read
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.tracecat.actions.declaring import (
    ACTIONS,
    Action,
    ActionSite,
    Arguments,
    ForEach,
    Lowered,
    repeated,
)
from fanfold.dialects.tracecat.contexts import TemplateContexts
from fanfold.dialects.tracecat.documents import ActionTemplate, TemplateStep, TracecatWorkflow
from fanfold.dialects.tracecat.folders import DefinitionFile, Folders
from fanfold.dialects.tracecat.graph import EXECUTE, GATHER, LOOP_END, LOOP_START, RUN_PYTHON, SCATTER
from fanfold.dialects.tracecat.host import TracecatHost
from fanfold.languages.tracecat import has_template
from fanfold.plan import nodes
from fanfold.plan.build import call, temporary
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import BODY, Const, Expr, Invoke, Node, Set, Slot, Steps
from fanfold.plan.walk import walk

_ONLY_IN_WORKFLOWS = (SCATTER, GATHER, LOOP_START, LOOP_END, EXECUTE)
_GRAPH_FIELDS = ("depends_on", "run_if", "for_each")
_UNKNOWN_HINT = "if it is an action template, name its folder with --actions; Tracecat's other actions are not built in"

LowerWorkflow = Callable[[TracecatWorkflow, "Library", str, str | None], Steps]


class Library:
    def __init__(self, options: LoadOptions, lower_workflow: LowerWorkflow) -> None:
        self.host = TracecatHost(options)
        self.trigger_type = "scheduled" if options.schedule else "webhook" if options.serve else "manual"
        self.routines: dict[str, Routine] = {}
        self.workflow_name = ""
        """Of the workflow that is being lowered: its title, else its file. The keys that it has seen belong to it."""
        self._folders, self._lower_workflow = Folders(options.action_folders), lower_workflow
        self._secrets: dict[str, list[str]] = {}
        self._open_templates: list[str] = []
        self._open_workflows: set[str] = set()

    def lower(self, site: ActionSite, for_each: ForEach | None = None) -> Lowered:
        name = str(site.step.action)
        if plugin := self.host.plugins.find("step", name):
            from fanfold.dialects.tracecat.actions.plugins import lower_plugin

            return repeated(lower_plugin(plugin, site), for_each)
        if name.startswith(("core.", "ai.")) and name in ACTIONS:
            declared: type[Action] = ACTIONS.find(name, None).target
            return declared.lower_for(Arguments(declared, site), for_each)
        if name.startswith("fanfold.") and name in ACTIONS:
            return repeated(ACTIONS.find(name, None).options["lower"](site), for_each)
        if file := self._folders.template(name):
            return repeated(self._call_template(file, site), for_each)
        if name.startswith(("ai.", "llm.")):
            hint = "of Tracecat's model actions it has `ai.action`: one prompt, no tools, and an optional `output_type`"
            raise flow_error(f"fanfold does not run `{name}`", site.span, hint)
        known = [*(entry.name for entry in ACTIONS), *filter(None, (f.action for f in self._folders.files))]
        diagnostics = [unknown("action", name, known, site.span, _UNKNOWN_HINT), *self._folders.problems_with(name)]
        raise FlowError(*(found for error in diagnostics for found in error.diagnostics))

    def reached(self, steps: Steps) -> Iterator[Node]:
        """Every node of an action, through the templates that it calls."""
        for node in walk(steps):
            yield node
            if isinstance(node, Invoke) and node.routine in self._secrets:
                yield from self.reached(self.routines[node.routine].steps)

    def workflows(self, alias: str | None, environment: str | None) -> dict[str, str]:
        """The routine of the workflow with that alias, or with None of each that can run, by alias."""
        if alias is None:
            return self._all_workflows(environment)
        if file := self._folders.workflow(alias):
            return {str(alias): self._workflow(file, environment)}
        hint = self._hint_for(alias)
        self.host.warnings[f"there is no workflow `{alias}`, so the action that runs it will fail; {hint}"] = None
        return {}

    def table_files(self, name: str | None) -> list[DefinitionFile]:
        return self._folders.tables(name)

    def error_handler(self, workflow: TracecatWorkflow, environment: str) -> tuple[str, str]:
        """The routine and the name of the workflow's handler."""
        span, chain = workflow.span("error_handler"), []
        paths = {os.path.realpath(span.source.name)}
        while alias := workflow.error_handler:
            if (file := self._folders.workflow(alias)) is None:
                raise flow_error(
                    f"there is no workflow `{alias}`", workflow.span("error_handler"), self._hint_for(alias)
                )
            chain.append(file)
            if os.path.realpath(file.path) in paths:
                raise flow_error(f"the error handlers form a cycle: {' -> '.join(each.stem for each in chain)}", span)
            paths.add(os.path.realpath(file.path))
            workflow = file.workflow
        return self._workflow(chain[0], environment), chain[0].aliases[0]

    def _hint_for(self, alias: str) -> str:
        known = [name for file in self._folders.files for name in file.aliases]
        return suggestion(alias, known) or "name its folder with --actions"

    def _all_workflows(self, environment: str | None) -> dict[str, str]:
        found = {}
        for file in self._folders.files:
            for alias in file.aliases:
                missing, routines = dict(self.host.missing), dict(self.routines)
                try:
                    found.update(self.workflows(alias, environment))
                except FlowError as error:
                    self.host.missing, self.routines = missing, routines
                    self.host.warnings[f"the workflow `{alias}` cannot run: {error.diagnostics[0].message}"] = None
        return found

    def _workflow(self, file: DefinitionFile, environment: str | None) -> str:
        name = file.path if environment is None else f"{file.path} in {environment}"
        if name not in self.routines and name not in self._open_workflows:
            self._open_workflows.add(name)
            try:
                steps = self._lower_workflow(file.workflow, self, file.aliases[0], environment)
            finally:
                self._open_workflows.remove(name)
            self.routines[name] = Routine(name, (BODY,), steps, Slot(BODY))
        return name

    def _call_template(self, file: DefinitionFile, site: ActionSite) -> Lowered:
        action = str(site.step.action)
        if action in self._open_templates:
            raise flow_error(
                f"an action template cannot call itself: {' -> '.join([*self._open_templates, action])}", site.span
            )
        template = read(ActionTemplate, file.document["definition"], file.document.spans["definition"])
        name = f"{action} in {site.contexts.environment} within {site.timeout} s"
        with Diagnostics() as diagnostics:
            with diagnostics.collect():
                inputs = _inputs(template, site)
            if name not in self.routines:
                self._open_templates.append(action)
                with diagnostics.collect():
                    self.routines[name] = self._template(name, template, site)
                self._open_templates.pop()
        site.contexts.secrets += self._secrets[name]
        value = temporary("value")
        return Lowered((Set(value, Invoke(name, (inputs,), site.name, site.span)),), Slot(value))

    def _template(self, name: str, template: ActionTemplate, caller: ActionSite) -> Routine:
        """Its inputs and results are temporaries: they may hold secrets, which only the action's result masks."""
        contexts = TemplateContexts(
            host=self.host,
            environment=caller.contexts.environment,
            declared_secrets=template.secrets,
            inputs=temporary("inputs"),
            steps=dict.fromkeys(step.ref for step in template.steps),
            scripts=[step.ref for step in template.steps if step.action == RUN_PYTHON],
        )
        steps: list[nodes.Step] = []
        with Diagnostics() as diagnostics:
            if not template.steps:
                raise flow_error("an action template needs at least one step", template.span("steps"))
            for step in template.steps:
                slot = temporary(step.ref)
                with diagnostics.collect():
                    _check_step(step, contexts)
                    lowered = self.lower(ActionSite(step, contexts, self, caller.timeout))
                    steps += [*lowered.steps, Set(slot, lowered.value)]
                contexts.steps[step.ref] = slot
            result = contexts.templates.value(template.returns)
        self._secrets[name] = contexts.secrets
        return Routine(name, (contexts.inputs,), tuple(steps), result)


def _check_step(step: TemplateStep, contexts: TemplateContexts) -> None:
    if contexts.steps[step.ref] is not None:
        raise flow_error(f"two steps are called `{step.ref}`", step.span("ref"))
    if step.action in _ONLY_IN_WORKFLOWS:
        raise flow_error(f"`{step.action}` cannot be a step of an action template", step.span("action"))
    for key in step.written:
        if key in _GRAPH_FIELDS and step.written[key]:
            raise flow_error(f"a step has no `{key}`: steps run once each, in order", span_of(key, step.span()))


def _inputs(template: ActionTemplate, site: ActionSite) -> Expr:
    from fanfold.dialects.tracecat.expects import Expects

    if not template.expects:
        return site.contexts.templates.value(site.step.args)
    expects = Expects(template.expects)
    with Diagnostics() as diagnostics:
        with diagnostics.collect():
            site.check_names(expects.types, [name for name in expects.types if name not in expects.defaults])
        for key, written in site.step.args.items():
            if key in expects.types and not has_template(written):
                with diagnostics.collect():
                    site.at_load(key, partial(expects.field, key))
        given = site.contexts.templates.value(site.step.args)
    return call(Expects.checked, Const(expects), given, span=site.span)
