"""Lowers batch policies, and the processors that an output runs before it writes."""

from __future__ import annotations

from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import Map
from fanfold.base.settings import Doc, Range, Settings, read
from fanfold.connectors.fields import Duration, Ignored
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import ProcessorField
from fanfold.dialects.pipeline.metering import batch_meter
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.processors.logging import false_on_error
from fanfold.dialects.pipeline.steps import holds, in_batch_function
from fanfold.languages.bloblang import BODIES
from fanfold.plan.build import NULL, batch_function, call
from fanfold.plan.nodes import Const, Effect, Expr, Steps, Wait
from fanfold.runtime.items import Item


class BatchSettings(Settings, frozen=True, kw_only=True):
    """The first limit that is reached closes the batch, and so does the end of the input."""

    count: Annotated[int, Doc("Messages; 0 for no limit."), Range(0)] = 0
    byte_size: Annotated[int, Doc("Bytes; 0 for no limit."), Range(0)] = 0
    period: Annotated[Duration, Doc("Time from the first message; empty for no limit.")] = 0.0
    check: Annotated[str, Doc("A Bloblang test. A message that passes is the last of its batch.")] = ""
    processors: Annotated[list[ProcessorField], Doc("Run on each batch, such as `archive`.")] = []
    jitter: Ignored = None

    def limits(self, component: Component) -> Expr | None:
        """Gives a `BatchPolicy`. None if every batch would be left as it is."""
        if not (self.count or self.byte_size or self.period or self.check):
            if self.processors:
                raise flow_error(
                    "this batch would never close", self.span(), "give `count`, `byte_size`, `period` or `check`"
                )
            return None
        if self.count == 1:
            return None
        from fanfold.connectors.batcher import BatchPolicy

        test = component.flow.bloblang.check(self.check).value if self.check else None
        check = in_batch_function(false_on_error(component, test)) if test else NULL
        return call(
            BatchPolicy,
            *map(Const, (self.count, self.byte_size, self.period)),
            check,
            Const(_size_of),
            Const(batch_meter(component)),
        )

    def steps(self, component: Component, key: str = "batching") -> Steps:
        return lower_processors(self.processors, component, f"{component.path}.{key}.processors")


def _size_of(item: Item) -> int:
    return len(BODIES.encode(item.body))


Batching = Annotated[BatchSettings, Doc("How messages are gathered into batches.")]


def policy_of(component: Component) -> BatchSettings:
    """Read apart from the component's other fields, since it is kept when the component is replaced."""
    body: Any = component.body
    inner = body.get(component.option("batching_in")) if isinstance(body, Map) else None
    if isinstance(inner, Map) and inner.get("enabled") is True and "batching" in inner:
        body = inner
    if not isinstance(body, Map) or "batching" not in body:
        return BatchSettings()
    return read(BatchSettings, body["batching"], body.spans["batching"])


def processed(
    steps: Steps, sink: Expr, component: Component, *, reads_errors: bool = False, overlaps: bool = False
) -> Expr:
    """A sink that runs the steps first. With a null sink, the steps are all that it does."""
    from fanfold.connectors.routing.processing import Processed

    errors = "kept" if not component.dead_letters_failed else "read" if reads_errors else "refused"
    return call(Processed, batch_function(steps), sink, *map(Const, (holds(steps, Effect | Wait), errors, overlaps)))
