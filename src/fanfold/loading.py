"""Loads a flow from a file or from text."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fanfold import dialects
from fanfold.base.sources import read_source
from fanfold.base.spans import SourceText
from fanfold.compiler.program import Compiler
from fanfold.dialects.options import LoadOptions
from fanfold.plan.flow import Plan
from fanfold.plugins.registry import Plugins
from fanfold.runtime.clock import Clock
from fanfold.runtime.session import RunOptions

if TYPE_CHECKING:
    from fanfold.flow import Flow

Actions = str | os.PathLike[str] | ModuleType | Callable[..., Any] | Mapping[str, Callable[..., Any]]
"""A folder of Tracecat templates, or plug-ins: a `.py` file, a module, a function, or functions by name."""


def load_options(source: SourceText, **options: Any) -> LoadOptions:
    folder = "." if source.name == os.devnull else os.path.dirname(source.name) or "."
    return LoadOptions(evaluate=lambda value: Compiler().evaluate(value), folder=folder, **options)


def plan_of(source: SourceText, **options: Any) -> Plan:
    """Takes the fields of `LoadOptions`."""
    return dialects.lower(source, load_options(source, **options))


def plugins_of(given: Sequence[Actions]) -> Plugins:
    if not given:
        return Plugins()
    from fanfold.plugins.finding import gather

    return gather(given)


def load(path: str | os.PathLike[str], **options: Any) -> Flow:
    return _load(read_source(path), **options)


def loads(text: str, **options: Any) -> Flow:
    return _load(SourceText("<flow>", text.removeprefix("\ufeff").replace("\r\n", "\n")), **options)


def _load(
    source: SourceText,
    *,
    actions: Actions | Sequence[Actions] | None = None,
    secrets: Mapping[str, Mapping[str, Any]] | None = None,
    variables: Mapping[str, Any] | None = None,
    mocks: Mapping[str, Any] | None = None,
    clock: Clock | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    pass_failed: bool = False,
) -> Flow:
    from fanfold.flow import Flow  # The command line has no use for it.

    given: list[Any] = list(actions) if isinstance(actions, list | tuple) else [actions] if actions else []
    folders = [path for path in given if isinstance(path, str | os.PathLike) and not os.fspath(path).endswith(".py")]
    plan = plan_of(
        source,
        input_replaced=True,
        output_replaced=True,
        pass_failed=pass_failed,
        action_folders=tuple(map(os.fspath, folders)),
        plugins=plugins_of([entry for entry in given if entry not in folders]),
        secrets=secrets or {},
        variables=variables or {},
    )
    options = RunOptions(concurrency=concurrency, rate=rate, pass_failed=pass_failed).with_room_for(plan.items_at_once)
    if mocks is None:
        return Flow(plan, options, clock)
    from fanfold.testing.mocks import Mocks

    mocked = Mocks(plan, mocks)
    return Flow(mocked.plan, options, clock, mocked.perform)
