"""Python scripts."""

from __future__ import annotations

from typing import Annotated, Any

from fanfold.base.declarations import Example
from fanfold.base.settings import Doc, Range
from fanfold.connectors.scripts import ScriptRequest, run_script
from fanfold.dialects.tracecat.actions.bodies import as_text
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, Lowered
from fanfold.dialects.tracecat.graph import RUN_PYTHON
from fanfold.plan.build import call, temporary
from fanfold.plan.nodes import Const, Effect, Slot


@ACTIONS(
    RUN_PYTHON,
    Example('{script: "def main(n): return n + 1", inputs: {n: 1}}', 2),
    unsimulated="it starts a process",
)
class RunPython(Action, frozen=True, kw_only=True):
    """Runs a script in a process of its own, and gives the value of `main`, or of its only function."""

    script: Annotated[str, Doc("Python. A template in it is bound as a value, and never becomes code.")]
    inputs: Annotated[dict[str, Any] | None, Doc("The function's keyword arguments.")] = None
    timeout_seconds: Annotated[float, Doc("The process is killed after this long."), Range(0)] = 300
    env_vars: Annotated[dict[str, Any] | None, Doc("The script's environment variables. It sees no others.")] = None
    dependencies: Annotated[list[str] | None, Doc("Packages that must be installed beside fanfold.")] = None
    allow_network: Annotated[bool, Doc("No effect: a script is trusted like the rest of the flow.")] = False

    def request(self, bindings: dict[str, Any], longest: float | None) -> ScriptRequest:
        return ScriptRequest(
            source=self.script,
            bindings=bindings,
            inputs=self.inputs or {},
            environment={name: as_text(value) for name, value in (self.env_vars or {}).items()},
            dependencies=self.dependencies or [],
            timeout=min(filter(None, (self.timeout_seconds, longest)), default=None),
        )

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        site, value = arguments.site, temporary("value")
        script = arguments.templates.script(arguments.written("script"))
        request = call(cls.request, arguments.instance(script=script.source), script.bindings, Const(site.timeout))
        return Lowered((Effect(value, run_script, request, site.name, site.span),), Slot(value))
