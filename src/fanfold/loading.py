"""From a file or a text to a flow."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from fanfold import dialects
from fanfold.base.sources import read_source
from fanfold.base.spans import Source
from fanfold.compiler.program import Compiler
from fanfold.dialects.options import LoadOptions
from fanfold.flow import Flow
from fanfold.plan.flow import Plan
from fanfold.runtime.clock import Clock
from fanfold.runtime.session import RunOptions


def load_options(source: Source, **options: Any) -> LoadOptions:
    folder = os.path.dirname(source.name) or "."
    return LoadOptions(evaluate=lambda value: Compiler().evaluate(value), folder=folder, **options)


def plan_of(source: Source, **options: Any) -> Plan:
    """Takes the fields of `LoadOptions`."""
    return dialects.lower(source, load_options(source, **options))


def load(path: str | os.PathLike[str], **options: Any) -> Flow:
    return _load(read_source(path), **options)


def loads(text: str, **options: Any) -> Flow:
    return _load(Source("<flow>", text.removeprefix("\ufeff").replace("\r\n", "\n")), **options)


def _load(
    source: Source,
    *,
    actions: str | os.PathLike[str] | None = None,
    secrets: Mapping[str, Mapping[str, str]] | None = None,
    variables: Mapping[str, Any] | None = None,
    mocks: Mapping[str, Any] | None = None,
    clock: Clock | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    pass_failed: bool = False,
) -> Flow:
    plan = plan_of(
        source,
        input_replaced=True,
        output_replaced=True,
        pass_failed=pass_failed,
        action_folders=(os.fspath(actions),) if actions else (),
        secrets=secrets or {},
        variables=variables or {},
    )
    options = RunOptions(concurrency=concurrency, rate=rate, pass_failed=pass_failed)
    if mocks is None:
        return Flow(plan, options, clock)
    from fanfold.tools.mocks import Mocks

    mocked = Mocks(plan, mocks)
    return Flow(mocked.plan, options, clock, mocked.perform)
