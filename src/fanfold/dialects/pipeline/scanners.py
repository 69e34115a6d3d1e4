"""How an input cuts bytes into messages: scanners, and the older `codec` names for them."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec.structs import replace

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.settings import Doc, Parsed, Range, Settings
from fanfold.base.spans import Span
from fanfold.connectors import files
from fanfold.connectors.fields import Ignored, bytes_pattern
from fanfold.connectors.files.sheet_fields import FooterRows, HeaderRow, NoHeader, SheetName, workbook_scanner
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import SCANNERS, ScannerField
from fanfold.dialects.pipeline.processors.content import Algorithm
from fanfold.formats.compression import ALGORITHMS


def _delimiter(text: str) -> str:
    if len(text) != 1 or text in '"\r\n':
        raise ValueError("a CSV delimiter is one character, and no quote or line break")
    return str(text)


Delimiter = Annotated[str, Parsed(_delimiter), Doc("The character between cells.")]
Into = Annotated[ScannerField, Doc("The scanner for the result; by default `to_the_end`.")]


def to_the_end(component: Component) -> files.Scanner:
    return files.ToTheEnd(is_text=component.flow.decoding.needed)


def lower_scanner(written: Any, component: Component) -> files.Scanner:
    if written is None:
        return to_the_end(component)
    with component.flow.only_checking():
        scanner: files.Scanner = component.child(SCANNERS, written, f"{component.path}.scanner").lower()
    return scanner


class Scanned(Settings, frozen=True, kw_only=True):
    """The fields of an input that reads a stream of bytes."""

    scanner: Annotated[
        ScannerField, Doc("How to cut it into messages; by default `lines`, or rows for a `.parquet` or `.xlsx` file.")
    ] = None
    codec: Annotated[
        str,
        Doc(
            "The older form of `scanner`: `lines`, `all-bytes` (or `all`), `csv`, `csv:X`, `csv-safe`, `delim:X`, "
            "`chunker:N`, `regex:X` or `tar`, after any of `gzip/`, `zstd/` and the like, and `skipbom/`."
        ),
    ] = ""
    max_buffer: Annotated[int | None, Doc("With `codec`, the most bytes in a line."), Range(1)] = None

    def scanning(self, component: Component) -> files.Scanner:
        if self.scanner is not None and self.codec:
            raise flow_error("give `scanner` or `codec`, not both", self.span("codec"))
        if self.scanner is not None:
            return lower_scanner(self.scanner, component)
        lines = files.Lines(max_bytes=self.max_buffer, omit_blank=component.flow.parses_json)
        if not self.codec:
            return files.BinaryByName(lines)
        try:
            return _from_codec(self.codec, lines, to_the_end(component), self.span("codec"))
        except ValueError as error:
            raise flow_error(str(error), self.span("codec")) from None


_CHAINS = {"csv-gzip": "gzip/csv", "tar-gzip": "gzip/tar"}
_CODECS = ("lines", "all-bytes", "all", "csv", "csv-safe", "delim", "chunker", "regex", "tar", "skipbom", *ALGORITHMS)


def _from_codec(codec: str, lines: files.Lines, whole: files.Scanner, span: Span) -> files.Scanner:
    outer, _, rest = _CHAINS.get(codec, codec).partition("/")
    if outer in ALGORITHMS or outer == "skipbom":
        into = _from_codec(rest or "all-bytes", lines, whole, span)
        return files.SkipBom(into) if outer == "skipbom" else files.Decompress(outer, into)
    match codec.partition(":"):
        case ("lines", "", _):
            return lines
        case ("all-bytes" | "all", "", _):
            return whole
        case ("tar", "", _):
            return files.TarEntries()
        case ("csv" | "csv-safe", colon, delimiter):
            return files.CsvRows(_delimiter(delimiter) if colon else ",")
        case ("delim", _, delimiter) if delimiter:
            return replace(lines, delimiter=delimiter.encode())
        case ("chunker", _, size) if size.isdecimal() and int(size):
            return files.Chunker(int(size))
        case ("regex", _, pattern) if pattern:
            return files.Matches(bytes_pattern(pattern))
    raise unknown("codec", codec, set(_CODECS) - {codec}, span, "write one such as lines, csv:; or gzip/lines")


@SCANNERS("lines", simulated=[Usage("lines: {}")])
class LinesSettings(Settings, frozen=True, kw_only=True):
    """A message for each line, without the line break. A blank line is skipped if the flow would parse it as JSON."""

    custom_delimiter: Annotated[str, Doc("What ends a line, in place of a line break.")] = ""
    max_buffer_size: Annotated[int | None, Doc("The most bytes in a line. A longer one ends the run."), Range(1)] = None
    omit_empty: Annotated[bool, Doc("Skip empty lines.")] = False

    def lower(self, component: Component) -> files.Scanner:
        delimiter = self.custom_delimiter.encode() or b"\n"
        return files.Lines(delimiter, self.max_buffer_size, self.omit_empty, component.flow.parses_json)


@SCANNERS("to_the_end", simulated=[Usage("to_the_end: {}", "reads-document")])
class ToTheEndSettings(Settings, frozen=True, kw_only=True):
    """One message of everything."""

    def lower(self, component: Component) -> files.Scanner:
        return to_the_end(component)


@SCANNERS("json_documents", simulated=[Usage("json_documents: {}")])
class JsonDocumentsSettings(Settings, frozen=True, kw_only=True):
    """A message for each JSON value, on any number of lines."""

    def lower(self, component: Component) -> files.Scanner:
        return files.JsonDocuments()


@SCANNERS("json_array", simulated=[Usage("json_array: {}", "reads-array")])
class JsonArraySettings(Settings, frozen=True, kw_only=True):
    """A message for each element of an array that is the whole document."""

    def lower(self, component: Component) -> files.Scanner:
        return files.JsonArray()


@SCANNERS("csv", unsimulated="its rows cannot hold the simulator's nested records")
class CsvSettings(Settings, frozen=True, kw_only=True):
    """A message for each row: an object of text, or without a header an array."""

    custom_delimiter: Delimiter = ","
    parse_header_row: Annotated[bool, Doc("The first row names the columns.")] = True
    lazy_quotes: Annotated[bool, Doc("Allow stray quotes.")] = False
    continue_on_error: Annotated[bool, Doc("A bad row fails alone, and does not end the run.")] = False

    def lower(self, component: Component) -> files.Scanner:
        return files.CsvRows(self.custom_delimiter, self.parse_header_row, self.lazy_quotes, self.continue_on_error)


@SCANNERS("parquet", simulated=[Usage("parquet: {}", "reads-parquet")])
class ParquetSettings(Settings, frozen=True, kw_only=True):
    """A message for each row of a Parquet file, of any size."""

    def lower(self, component: Component) -> files.Scanner:
        return files.ByFormat("parquet")


@SCANNERS("xlsx", unsimulated="its rows cannot hold the simulator's nested records")
class XlsxSettings(Settings, frozen=True, kw_only=True):
    """A message for each row of a workbook's sheet, whose header is found as `--input` finds it."""

    sheet: SheetName = None
    header_row: HeaderRow = None
    no_header: NoHeader = False
    footer_rows: FooterRows = None

    def lower(self, component: Component) -> files.Scanner:
        return workbook_scanner(self)


@SCANNERS("chunker", unsimulated="it cuts records apart")
class ChunkerSettings(Settings, frozen=True, kw_only=True):
    """Messages of a fixed size. The last may be short."""

    size: Annotated[int, Doc("Bytes in each."), Range(1)]

    def lower(self, component: Component) -> files.Scanner:
        return files.Chunker(self.size)


@SCANNERS("re_match", simulated=[Usage("re_match: {pattern: '(?m)^[{]'}")])
class ReMatchSettings(Settings, frozen=True, kw_only=True):
    """A message starts wherever a regular expression matches."""

    pattern: Annotated[Any, Parsed(bytes_pattern), Doc("The expression.")]
    max_buffer_size: Ignored = None

    def lower(self, component: Component) -> files.Scanner:
        return files.Matches(self.pattern)


@SCANNERS("tar", simulated=[Usage("tar: {}", "reads-tar")])
class TarSettings(Settings, frozen=True, kw_only=True):
    """A message for each entry, with its name in the metadata `tar_name`."""

    def lower(self, component: Component) -> files.Scanner:
        return files.TarEntries()


@SCANNERS("decompress", simulated=[Usage("decompress: {algorithm: gzip, into: {lines: {}}}", "reads-gzip")])
class DecompressSettings(Settings, frozen=True, kw_only=True):
    """Decompresses the bytes for another scanner."""

    algorithm: Annotated[Algorithm, Doc("The format.")]
    into: Into = None

    def lower(self, component: Component) -> files.Scanner:
        return files.Decompress(self.algorithm, lower_scanner(self.into, component))


@SCANNERS("skip_bom", simulated=[Usage("skip_bom: {into: {lines: {}}}")])
class SkipBomSettings(Settings, frozen=True, kw_only=True):
    """Drops a byte order mark for another scanner."""

    into: Into = None

    def lower(self, component: Component) -> files.Scanner:
        return files.SkipBom(lower_scanner(self.into, component))
