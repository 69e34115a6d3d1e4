"""Helix's `Split`, built in Python, with plain or async functions as its steps.

split = fanfold.helix.Split("body().items", price_line, parallel=True, strategy="list")
lines = split.run(order, metadata={"tenant": "acme"})
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import msgspec

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map, read_yaml
from fanfold.base.settings import read
from fanfold.base.spans import SourceText
from fanfold.compiler.program import Compiler
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.python import Exchange, PythonSplit, PythonStep, take_exchange
from fanfold.dialects.helix.workflows import lower_to_fixed_point
from fanfold.dialects.options import LoadOptions
from fanfold.flow import Flow
from fanfold.plan.build import NULL, attribute, call, temporary
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import BODY, Raise, Set, Slot, Try
from fanfold.results import RunError
from fanfold.runtime.session import RunOptions

__all__ = ["Exchange", "Split"]

Processor = Callable[[Exchange], Any]
_OPTIONS = (
    *("parallel", "streaming", "stop_on_exception", "share_unit_of_work", "aggregation_key", "max_concurrency"),
    *("group", "timeout", "max_failed_records", "error_threshold"),
)


class Split:
    """Runs `processor` on each element that `expression` gives. The other fields are the options of `split`.

    They may be set at any time, and are checked when the split is next run, which raises FlowError if one is wrong.
    """

    __slots__ = ("_compiled", "expression", "processor", "strategy", *_OPTIONS)

    def __init__(
        self,
        expression: str | Callable[[Exchange], Any],
        processor: Processor | Split | Sequence[Mapping[str, Any] | Processor | Split],
        *,
        parallel: bool = False,
        streaming: bool = False,
        stop_on_exception: bool = False,
        share_unit_of_work: bool = False,
        strategy: str | Callable[[Any, Exchange], Any] | None = None,
        aggregation_key: str | None = None,
        max_concurrency: int | None = None,
        group: int | None = None,
        timeout: float | str | None = None,
        max_failed_records: int | None = None,
        error_threshold: float | None = None,
    ) -> None:
        """As in a workflow, a `timeout` that is a number is in milliseconds."""
        self.expression, self.processor, self.strategy = expression, processor, strategy
        self.parallel, self.streaming, self.stop_on_exception = parallel, streaming, stop_on_exception
        self.share_unit_of_work, self.aggregation_key = share_unit_of_work, aggregation_key
        self.max_concurrency, self.group, self.timeout = max_concurrency, group, timeout
        self.max_failed_records, self.error_threshold = max_failed_records, error_threshold
        self._compiled: tuple[_Definition, Flow] | None = None

    def run(self, body: Any = None, metadata: Mapping[str, Any] | None = None) -> Any:
        """Gives the body after the split. Raises RunError, whose `__cause__` is what a Python function raised."""
        definition, flow = self._flow()
        run = _Run(Exchange(body, metadata))
        with run.explaining_errors():
            if hasattr(body, "__aiter__") or definition.may_await_stream:
                from fanfold.background import wait_for

                wait_for(flow.arun(run))
            else:
                flow.run(run)
        return run.exchange.body

    async def process(self, exchange: Exchange) -> Exchange:
        """Changes the exchange as the `split` step would, and gives it back."""
        run = _Run(exchange)
        with run.explaining_errors():
            await self._flow()[1].arun(run)
        return exchange

    def close(self) -> None:
        """Closes the connections and threads that `run` opened."""
        if self._compiled is not None:
            self._compiled[1].close()

    async def aclose(self) -> None:
        if self._compiled is not None:
            await self._compiled[1].aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _flow(self) -> tuple[_Definition, Flow]:
        try:
            definition = _define(self)
        except RecursionError:
            raise flow_error("a Split cannot be its own processor", None) from None
        if self._compiled is None or self._compiled[0] != definition:
            self.close()
            self._compiled = definition, _compile(definition)
        return self._compiled


class _Definition(msgspec.Struct, frozen=True):
    """A split's fields at one moment: as the JSON of a `split` step, and what JSON cannot hold."""

    text: bytes
    functions: dict[str, Any]
    steps: dict[int, Processor | _Definition]
    may_await_stream: bool
    """A function may give an async iterator, so it needs an event loop even if no step waits."""

    def step(self) -> Map:
        source = SourceText("<Split>", msgspec.json.format(self.text).decode())
        step: Map = read_yaml(source)
        options = step["split"]
        options.update(self.functions)
        for position, inner in self.steps.items():
            if isinstance(inner, _Definition):
                options["steps"][position] = inner.step()
            else:
                options["steps"][position]["python"] = PythonStep(function=inner)
        step["split"] = read(PythonSplit, options, source.span())
        return step


def _define(split: Split) -> _Definition:
    steps: list[Any] = list(split.processor) if isinstance(split.processor, list | tuple) else [split.processor]
    inner = {
        position: _define(step) if isinstance(step, Split) else step
        for position, step in enumerate(steps)
        if isinstance(step, Split) or callable(step)
    }
    given = {"starlang": split.expression, "aggregation-strategy": split.strategy}
    if not callable(split.expression) and not isinstance(split.expression, str):
        raise flow_error("a Split's expression is Starlang text or a function", None)
    functions: dict[str, Any] = {key: value for key, value in given.items() if callable(value)}
    options = {**given, **{name.replace("_", "-"): getattr(split, name) for name in _OPTIONS}}
    options |= dict.fromkeys(functions, "<function>")
    options["steps"] = [{"python": "<function>"} if at in inner else step for at, step in enumerate(steps)]
    nested = any(isinstance(step, _Definition) and step.may_await_stream for step in inner.values())
    return _Definition(_as_json(options), functions, inner, nested or (split.streaming and callable(split.expression)))


def _as_json(options: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode({"split": {key: value for key, value in options.items() if value is not None}})
    except TypeError as error:
        raise flow_error(f"a Split's fields must be plain data: {error}", None) from None


class _Run:
    """The flow's one record. Its exchange goes in and out as it is, so a body may hold any Python object."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._cause: BaseException | None = None

    def end(self, body: Any, properties: dict[str, Any]) -> None:
        self.exchange.body = body
        self.exchange.properties.update(properties)

    def fail(self, error: ItemError) -> ItemError:
        self._cause = error.__cause__
        return error

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            raise error from self._cause


def _compile(definition: _Definition) -> Flow:
    step = definition.step()

    def entries(at: HelixLowering) -> list[Entry]:
        error = Slot(temporary("error"))
        with at.own_exchange() as steps:
            run = at.keep(Slot(BODY), "run")
            with at.block() as attempt:
                take_exchange(at, attribute(run, "exchange"))
                at.run_step(step, step.span, 0)
                body = at.body()
                at.commit()
                at.emit(Set(None, call(_Run.end, run, body, at.properties())))
            at.emit(Try(tuple(attempt), error.name, (Raise(call(_Run.fail, run, error)),)), Set(BODY, NULL))
        return [Entry("main", tuple(steps))]

    return Flow(lower_to_fixed_point(entries, LoadOptions(evaluate=Compiler().evaluate)), RunOptions())
