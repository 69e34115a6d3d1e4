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
from fanfold.compiler.program import Compiler
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.python import Exchange, take_exchange
from fanfold.dialects.helix.split_fields import SplitFields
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
        self._compiled: tuple[SplitFields, Flow] | None = None

    def run(self, body: Any = None, metadata: Mapping[str, Any] | None = None) -> Any:
        """Gives the body after the split. Raises RunError, whose `__cause__` is what a Python function raised."""
        fields, flow = self._flow()
        run = _Run(Exchange(body, metadata))
        with run.explaining_errors():
            if hasattr(body, "__aiter__") or fields.may_await_stream:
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

    def _flow(self) -> tuple[SplitFields, Flow]:
        try:
            fields = _fields_of(self)
        except RecursionError:
            raise flow_error("a Split cannot be its own processor", None) from None
        if self._compiled is None or not fields.is_same_as(self._compiled[0]):
            self.close()
            self._compiled = fields, _compile(fields)
        return self._compiled


def _fields_of(split: Split) -> SplitFields:
    if not callable(split.expression) and not isinstance(split.expression, str):
        raise flow_error("a Split's expression is Starlang text or a function", None)
    steps = split.processor if isinstance(split.processor, list | tuple) else [split.processor]
    values = {
        "expression": split.expression,
        "processor": [_fields_of(each) if isinstance(each, Split) else _function_or_data(each) for each in steps],
        "strategy": _function_or_data(split.strategy),
        **_as_data({name: getattr(split, name) for name in _OPTIONS}),
    }
    return SplitFields({name: value for name, value in values.items() if value is not None})


def _function_or_data(value: Any) -> Any:
    return value if callable(value) else _as_data(value)


def _as_data(value: Any) -> Any:
    """Gives a copy, which a later change to the split's field leaves as it is."""
    try:
        return msgspec.to_builtins(value, str_keys=True)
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


def _compile(fields: SplitFields) -> Flow:
    step = fields.step()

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
