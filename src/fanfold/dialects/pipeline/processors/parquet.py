"""`parquet_encode` gathers a batch into a Parquet file, and `parquet_decode` splits one into its rows."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, Literal

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, Settings, read
from fanfold.base.traits import bytewise
from fanfold.connectors import files
from fanfold.connectors.fields import Ignored
from fanfold.connectors.files.encodings import encode_in_halves
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.messages import Origin, failed
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.processors.splitting import expanding
from fanfold.dialects.pipeline.steps import new_slot, on_batch, origin_of
from fanfold.languages.bloblang import body_value
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Steps
from fanfold.runtime.items import Batch, merge

_ARROW_NAMES = {
    "BOOLEAN": "bool",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FLOAT": "float32",
    "DOUBLE": "float64",
    "BYTE_ARRAY": "binary",
    "UTF8": "string",
}
_DECIMAL_DIGITS = {"DECIMAL32": 9, "DECIMAL64": 18}
_INNER_FIELDS = {"LIST": (1, "one field, its element"), "MAP": (2, "two fields, its key and its value")}
_UNITS = {"NANOSECOND": "ns", "MICROSECOND": "us", "MILLISECOND": "ms"}
_CODECS = {"uncompressed": "none", "lz4raw": "lz4"}
_ROUND_TRIP = "[mapping: root = this.items, unarchive: {format: json_array}, parquet_encode: {}, parquet_decode: %s]"

ColumnType = Literal[
    "BOOLEAN", "INT8", "INT16", "INT32", "INT64", "DECIMAL32", "DECIMAL64", "FLOAT", "DOUBLE",
    "BYTE_ARRAY", "UTF8", "TIMESTAMP", "MAP", "LIST", "STRUCT",
]  # fmt: skip


class ParquetColumn(Settings, frozen=True, kw_only=True):
    name: Annotated[str, Doc("The key that it takes.")]
    type: Annotated[ColumnType, Doc("A `TIMESTAMP` takes a timestamp or RFC 3339 text.")] = "STRUCT"
    fields: Annotated[
        list[Any], Doc("Columns like this one: those of a `STRUCT`, a `LIST`'s element, or a `MAP`'s key and value.")
    ] = []
    optional: Annotated[bool, Doc("It may be null or missing.")] = False
    repeated: Annotated[bool, Doc("It is an array of that type.")] = False
    decimal_precision: Annotated[int, Doc("A decimal's digits in all."), Range(0)] = 0
    decimal_scale: Annotated[int, Doc("The number of digits after the decimal point."), Range(0)] = 0

    def arrow_field(self, time_unit: str) -> Any:
        import pyarrow as pa

        kind = self._arrow_type(time_unit)
        if self.repeated:
            kind = pa.list_(pa.field("element", kind, nullable=False))
        return pa.field(str(self.name), kind, nullable=self.optional)

    def _arrow_type(self, time_unit: str) -> Any:
        import pyarrow as pa

        if self.type in _ARROW_NAMES:
            return pa.type_for_alias(_ARROW_NAMES[self.type])
        if self.type == "TIMESTAMP":
            return pa.timestamp(time_unit, "UTC")
        if most := _DECIMAL_DIGITS.get(self.type):
            if not max(self.decimal_scale, 1) <= self.decimal_precision <= most:
                raise flow_error(f"give a `decimal_precision` of 1 to {most}, and no less than the scale", self.span())
            return pa.decimal128(self.decimal_precision, self.decimal_scale)
        inner = [read(ParquetColumn, each, self.span("fields")) for each in self.fields]
        if self.type == "STRUCT":
            if not inner:
                raise flow_error(f"the column `{self.name}` needs a `type` or `fields`", self.span())
            return pa.struct(_arrow_fields(inner, time_unit))
        count, wanted = _INNER_FIELDS[self.type]
        if len(inner) != count:
            raise flow_error(f"a {self.type} has {wanted}", self.span("fields"))
        if self.type == "MAP" and inner[0].type != "UTF8":
            raise flow_error("the key of a MAP is UTF8", inner[0].span("type"))
        element = inner[-1].arrow_field(time_unit)
        return pa.list_(element) if self.type == "LIST" else pa.map_(pa.string(), element)


def _arrow_fields(columns: list[ParquetColumn], time_unit: str) -> list[Any]:
    names: set[str] = set()
    for column in columns:
        if column.name in names:
            raise flow_error(f"the column `{column.name}` is given twice", column.span("name"))
        names.add(column.name)
    return [column.arrow_field(time_unit) for column in columns]


def _require_parquet(component: Component) -> None:
    files.require_format("parquet", partial(flow_error, span=component.span))


@PROCESSORS("parquet_encode", gathers=True, unsimulated="it is simulated together with `parquet_decode`")
class ParquetEncode(Settings, frozen=True, kw_only=True):
    """Joins a batch into one message, a Parquet file with a row for each, which has the metadata of the first.

    As with `archive`, it is failed if any part is, so that a retry writes the file whole. If the columns cannot hold a
    part as it is, the failed message has the parts as an array.
    """

    schema: Annotated[
        list[ParquetColumn], Doc("The first columns. Any other key gets a column of the type that its values need.")
    ] = []
    default_compression: Annotated[
        Literal["uncompressed", "snappy", "gzip", "brotli", "zstd", "lz4raw"], Doc("For every column.")
    ] = "uncompressed"
    default_encoding: Annotated[
        Literal["DELTA_LENGTH_BYTE_ARRAY", "PLAIN", "RLE_DICTIONARY"],
        Doc("`DELTA_LENGTH_BYTE_ARRAY` applies only to text and bytes."),
    ] = "DELTA_LENGTH_BYTE_ARRAY"
    default_timestamp_unit: Annotated[
        Literal["NANOSECOND", "MICROSECOND", "MILLISECOND"],
        Doc("The unit of timestamps. One with more precision fails its message."),
    ] = "NANOSECOND"

    def lower(self, component: Component) -> Steps:
        _require_parquet(component)
        schema = _arrow_fields(self.schema, _UNITS[self.default_timestamp_unit])
        encode = partial(self._encode, schema)
        return on_batch(component, lambda batch: ((), call(encode, origin_of(component), batch)))

    def _encode(self, schema: list[Any], origin: Origin, batch: Batch) -> list[Batch]:
        from fanfold.formats.parquet.writing import ParquetWriter

        compression = _CODECS.get(self.default_compression, self.default_compression)
        writer = ParquetWriter(schema, compression=str(compression), encoding=str(self.default_encoding))
        blocks, refusals = encode_in_halves(batch, lambda items: writer.take([_row(item.body) for item in items]))
        if not refusals:
            return [[merge(batch, writer.file_of(blocks), origin.step)]]
        parts = list(batch)
        for at, error in refusals:
            parts[at] = failed(parts[at], error, origin)
        return [[merge(parts, [_as_value(item.body) for item in batch], origin.step)]]


def _as_value(body: Any) -> Any:
    try:
        return body_value(body)
    except ItemError:
        return body.decode(errors="replace")


def _row(body: Any) -> Any:
    if not isinstance(row := body_value(body), dict):
        raise ItemError("only an object can be a row of Parquet")
    return row


@PROCESSORS("parquet_decode", simulated=[Usage(_ROUND_TRIP % "{use_parquet_list_format: false}", "splits gathers")])
class ParquetDecode(Settings, frozen=True, kw_only=True):
    """Replaces a Parquet file by its rows, in the same batch. Each has the message's metadata."""

    use_parquet_list_format: Annotated[
        bool, Doc('Give a list as Parquet stores it: `{"list": [{"element": 1}]}` for `[1]`.')
    ] = False
    byte_array_as_string: Ignored = None
    handle_logical_types: Ignored = None

    def lower(self, component: Component) -> Steps:
        _require_parquet(component)
        rows = call(_rows, CONTENT, Const(self.use_parquet_list_format))
        return (expanding(component, rows, "parquet", new_slot("caught")),)


@bytewise
def _rows(content: bytes, wraps_lists: bool) -> list[Any]:
    from fanfold.formats.parquet.reading import ParquetReader

    rows = ParquetReader(content).rows()
    return list(map(_with_lists_wrapped, rows)) if wraps_lists else rows


def _with_lists_wrapped(value: Any) -> Any:
    if type(value) is list:
        return {"list": [{"element": element} for element in value]}
    return {key: _with_lists_wrapped(entry) for key, entry in value.items()} if type(value) is dict else value
