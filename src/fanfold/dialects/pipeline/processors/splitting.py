"""`unarchive` splits a message into parts, and `archive` gathers a batch into one message."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Settings
from fanfold.base.traits import forwards, inline, lists_entries, selects
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.messages import Origin, all_failed, with_metadata
from fanfold.dialects.pipeline.processors.content import CONTENT, VALUE
from fanfold.dialects.pipeline.steps import each_value, flagging, new_slot, on_batch, origin_of
from fanfold.formats import archives
from fanfold.formats.lazy_array import LazyArray, LazyObject, listed_entries
from fanfold.languages.bloblang import body_bytes, body_value
from fanfold.languages.bloblang.values import type_name
from fanfold.plan.build import NULL, call, element, is_
from fanfold.plan.nodes import BODY, METADATA, Const, Expand, Expr, If, Set, Slot, Steps
from fanfold.runtime.doubts import warner
from fanfold.runtime.items import Batch, merge

_UNPACKERS: dict[str, Callable[[bytes], list[Any]]] = {
    "json_documents": archives.unpack_json_documents,
    "lines": archives.unpack_lines,
    "binary": archives.unpack_binary,
    "tar": archives.unpack_tar,
    "zip": archives.unpack_zip,
}
_JSON_FORMATS = ("json_array", "json_map")
_KEYS_NAMED = 8
_NAME_KEYS = {"json_map": "archive_key", "tar": "archive_filename", "zip": "archive_filename"}


@PROCESSORS(
    "unarchive",
    Example("format: json_array", [1, 2], [1, 2]),
    Example("{format: json_array, field: order.items}", ["a", "b"], {"order": {"items": ["a", "b"]}}),
    simulated=[
        Usage("[mapping: root = this.items, unarchive: {format: json_array}, <steps>]", "splits"),
        Usage("[unarchive: {format: json_array, field: items}, <steps>]", "splits"),
    ],
)
class Unarchive(Settings, frozen=True, kw_only=True):
    """Replaces each message by its parts, in the same batch. Each part has the message's metadata."""

    format: Annotated[
        str,
        Doc(
            "`json_array`, `json_map` (keys go to the metadata `archive_key`), `json_documents`, `lines`, `csv`, "
            "`csv:X` for the delimiter X, `binary`, `tar` or `zip` (names go to `archive_filename`)."
        ),
    ]
    field: Annotated[str, Doc("The dotted path of the array or object to split, in place of the whole body.")] = ""

    def lower(self, component: Component) -> Steps:
        component.flow.decoding.is_needed |= self.format.startswith(("csv", "lines", "json"))
        caught = new_slot("caught")
        expand = expanding(component, self._parts(), f"{self.format} {self.field}", caught)
        if self.format not in _NAME_KEYS:
            return (expand,)
        name = call(with_metadata, Slot(METADATA), Const(_NAME_KEYS[self.format]), element(Slot(BODY), 0))
        unpair = Set(METADATA, name), Set(BODY, element(Slot(BODY), 1))
        return Set(caught.name, NULL), expand, If(is_(caught, NULL), unpair)

    def _parts(self) -> Expr:
        if self.format in _JSON_FORMATS:
            value: Expr = VALUE
            where = f"`{self.field}`" if self.field else "the body"
            for key in self.field.split(".") if self.field else ():
                value = call(_inside, value, Const(key), Const(where))
            return call(_elements if self.format == "json_array" else _entries, value, Const(where))
        unpack = self._unpacker()
        if self.field:
            raise flow_error("`field` goes only with `json_array` or `json_map`", self.span("field"))
        return call(unpack, CONTENT)

    def _unpacker(self) -> Callable[[bytes], list[Any]]:
        if self.format in _UNPACKERS:
            return _UNPACKERS[self.format]
        name, _, delimiter = self.format.partition(":")
        if name != "csv":
            known = (*_JSON_FORMATS, *_UNPACKERS, "csv")
            raise unknown("format", self.format, known, self.span("format"), f"the formats are {', '.join(known)}")
        if self.format != "csv" and len(delimiter) != 1:
            raise flow_error("a CSV delimiter is one character", self.span("format"))
        from fanfold.formats.csv import parse_strict_csv

        return partial(parse_strict_csv, delimiter=delimiter or ",", warn=warner("unarchive"))


def expanding(component: Component, parts: Expr, divides: str, caught: Slot) -> Expand:
    """Replaces a message by its parts. One that has none to give stays, failed, and its error is also in `caught`."""
    expand = Expand(component.name, parts, caught.name, (flagging(component, caught),), component.span)
    return replace(expand, divides=divides, keeps_error=component.dead_letters_failed)


@selects
@inline("{0}[{1}]", dict, None, None, when="{1} in {0}")
def _inside(value: Any, key: str, where: str) -> Any:
    if isinstance(value, list) and key.isascii() and key.isdigit() and int(key) < len(value):
        return value[int(key)]
    if isinstance(value, dict) and key in value:
        return value[key]
    raise ItemError(f"cannot split {where}: there is no `{key}` in {_describe(value)}", kind="split")


@forwards
@inline("{0}", list, None)
def _elements(value: Any, where: str) -> Any:
    if not isinstance(value, list | LazyArray):
        hint = "; name the array in it with `field`" if isinstance(value, dict) else ""
        raise ItemError(f"cannot split {where}: it is {_describe(value)}, not an array{hint}", kind="split")
    return value


@lists_entries
def _entries(value: Any, where: str) -> Any:
    if not isinstance(value, dict | LazyObject):
        raise ItemError(f"cannot split {where}: it is {_describe(value)}, not an object", kind="split")
    return listed_entries(value, list)


def _describe(value: Any) -> str:
    if isinstance(value, dict):
        keys = ", ".join(f"`{key[:40]}`" for key in islice(value, _KEYS_NAMED))
        return f"an object with {keys or 'no keys'}{' and more' * (len(value) > _KEYS_NAMED)}"
    names = {"null": "null or missing", "bool": "a bool", "number": "a number"}
    return names.get(type_name(value), "an array" if isinstance(value, list | LazyArray) else "a string")


_PACKERS: dict[str, Callable[[list[Any]], Any]] = {
    "lines": archives.pack_lines,
    "concatenate": b"".join,
    "binary": archives.pack_binary,
    "tar": archives.pack_tar,
    "zip": archives.pack_zip,
}


@PROCESSORS(
    "archive",
    Example("format: json_array", [[1]], 1),
    gathers=True,
    simulated=[
        Usage(
            "[mapping: root = this.items, unarchive: {format: json_array}, <steps>, "
            "archive: {format: json_array}, <regroup>]",
            "splits gathers",
        )
    ],
)
class Archive(Settings, frozen=True, kw_only=True):
    """Joins a batch into one message, which has the metadata of the first and is failed if any part was."""

    format: Annotated[Literal["json_array", "lines", "concatenate", "binary", "tar", "zip"], Doc("How to join.")]
    path: Annotated[str, Doc("The name of each entry of a `tar` or `zip`. Interpolated.")] = ""

    def lower(self, component: Component) -> Steps:
        path, names = component.text(self.path), new_slot("names")
        join = partial(call, _archive, Const(self.format), origin_of(component))
        if self.format in _NAME_KEYS:
            return on_batch(component, lambda batch: (each_value(batch, path, names), join(batch, names)))
        return on_batch(component, lambda batch: ((), join(batch)))


def _archive(format: str, origin: Origin, batch: Batch, names: list[Any] | None = None) -> list[Batch]:
    try:
        if format == "json_array":
            body = [body_value(item.body) if type(item.body) is bytes else item.body for item in batch]
        else:
            body = _packed(format, batch, names)
        return [[merge(batch, body, origin.step)]]
    except ItemError as error:
        return [all_failed(batch, ItemError(f"cannot archive as {format}: {error.message}", kind=error.kind), origin)]


def _packed(format: str, batch: Batch, names: list[Any] | None) -> Any:
    contents = [body_bytes(item.body) for item in batch]
    if names is None:
        return _PACKERS[format](contents)
    if error := next((name for name in names if isinstance(name, ItemError)), None):
        raise error
    return _PACKERS[format](list(zip(names, contents, strict=True)))
