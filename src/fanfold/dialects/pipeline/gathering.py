"""The buffers that gather messages into batches across records: `system_window` and `group`."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.durations import parse_nanoseconds
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Parsed, Settings
from fanfold.connectors.fields import Duration
from fanfold.connectors.gathering.buffer import GATHERED, PLACE, GatheringSource
from fanfold.connectors.gathering.keys import KeyedGroups
from fanfold.connectors.gathering.windows import Windowing, Windows
from fanfold.dialects.gathering import event_time, group_of_one, is_alone, window_of_one
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import BUFFERS
from fanfold.dialects.pipeline.inputs import Gathering, LoweredInput, without_key
from fanfold.dialects.pipeline.messages import with_metadata
from fanfold.dialects.pipeline.steps import per_message
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import METADATA, Const, DictOf, Expr, Set, Slot, TupleOf
from fanfold.runtime.rejoining import group_size

_PROCESSING_TIME = "root = now()"

Nanoseconds = Annotated[int, Parsed(lambda text: parse_nanoseconds(text) if text else 0)]


def _gathering(component: Component, gatherer: Any, place: Expr, metadata_alone: Any) -> LoweredInput:
    """`metadata_alone` is given a message's place, and gives the metadata that it has as a batch of its own."""
    if component.flow.arrival == "requests":
        component.flow.arrival = "endless"
    held = Set(METADATA, call(with_metadata, Slot(METADATA), Const(PLACE), place))
    alone = Set(METADATA, DictOf(((None, Slot(METADATA)), (None, call(metadata_alone, place)))))
    return LoweredInput(
        gathering=Gathering(
            component,
            partial(GatheringSource, gatherer=partial(gatherer, component.in_stream(component.kind))),
            per_message(component, held),
            per_message(component, alone),
            is_alone=call(is_alone, Slot(METADATA)),
            unmark=Set(METADATA, call(without_key, Slot(METADATA), Const(GATHERED))),
        )
    )


@BUFFERS(
    "system_window",
    simulated=[Usage("system_window: {size: 200ms}", "holds races")],
)
class SystemWindow(Settings, frozen=True, kw_only=True):
    """Gathers messages into windows of time. Each is a batch, with the metadata `window_end_timestamp`.

    A message that comes after its windows have closed fails.
    """

    timestamp_mapping: Annotated[str, Doc("Gives a message's time: Unix seconds, or RFC 3339.")] = _PROCESSING_TIME
    size: Annotated[Nanoseconds, Doc("The length of a window.")]
    slide: Annotated[Nanoseconds, Doc("The time between the starts of windows, to make them overlap.")] = 0
    offset: Annotated[Nanoseconds, Doc("Moves the windows, which are otherwise aligned to midnight in UTC.")] = 0
    allowed_lateness: Annotated[Nanoseconds, Doc("How long a window stays open after its end.")] = 0

    def lower(self, component: Component) -> LoweredInput:
        rule = self._rule()
        place: Expr = NULL
        if self.timestamp_mapping.strip() != _PROCESSING_TIME:
            value = component.flow.bloblang.query(self.timestamp_mapping).value
            place = call(event_time, value, Const("timestamp_mapping"), span=self.span("timestamp_mapping"))
        return _gathering(component, partial(Windows, rule), place, partial(window_of_one, rule))

    def _rule(self) -> Windowing:
        slide = self.slide or self.size
        for key, is_right, needed in (
            ("size", self.size > 0, "longer than 0"),
            ("slide", 0 < slide <= self.size, "between 0 and `size`"),
            ("offset", self.offset < slide, f"shorter than `{'slide' if self.slide else 'size'}`"),
            ("allowed_lateness", self.allowed_lateness >= 0, "0 or longer"),
        ):
            if not is_right:
                raise flow_error(f"`{key}` must be {needed}", self.span(key))
        return Windowing(self.size, slide, self.offset, self.allowed_lateness)


@BUFFERS(
    "group",
    simulated=[Usage("group: {key: all, size: '<2|3>', member_key: '${! this.id }', timeout: 200ms}", "holds races")],
)
class Group(Settings, frozen=True, kw_only=True):
    """Gathers the messages that share a key, in any order, into a batch.

    It sets the metadata `group_key`, and `group_complete`, which is false after a timeout or at the input's end.
    """

    key: Annotated[str, Doc("The group's key. Interpolated.")]
    size: Annotated[
        str, Doc("How many members make it complete. Interpolated; the latest that is not empty or null counts.")
    ] = ""
    member_key: Annotated[str, Doc("Identifies a member, so that a repeat is dropped. Interpolated.")] = ""
    timeout: Annotated[Duration, Doc("A group without a new member for this long is released incomplete.")] = 0.0

    def lower(self, component: Component) -> LoweredInput:
        if not (self.size or self.timeout):
            raise flow_error("this group would never close", component.span, "give `size` or `timeout`")
        size = call(_size, component.text(self.size), span=self.span("size"))
        member_key = self._key(component, "member_key") if self.member_key else NULL
        place = TupleOf((self._key(component, "key"), size, member_key))
        return _gathering(component, partial(KeyedGroups, self.timeout), place, group_of_one)

    def _key(self, component: Component, field: str) -> Expr:
        return call(_present, component.text(getattr(self, field)), Const(field), span=self.span(field))


def _size(text: str) -> int | None:
    return None if text in ("", "null") else group_size(text, "size")


def _present(key: str, field: str) -> str:
    """Messages that lack the key would all be taken for one."""
    if key == "null":
        raise ItemError(f"the group's `{field}` is null")
    return key
