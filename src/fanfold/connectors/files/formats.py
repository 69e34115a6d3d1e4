"""Lists the formats that a file's name can imply, each with how it is read and, if it is binary, written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError, UsageError
from fanfold.base.spans import Span
from fanfold.connectors.extras import require_extra
from fanfold.connectors.files.columns import check_columns
from fanfold.connectors.files.names import BINARY_SUFFIXES, UNSUPPORTED_SUFFIXES, suffix_of
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.files.scanners import JsonDocuments, Lines, Scanner
from fanfold.connectors.files.seekable import seekable
from fanfold.formats import bad_values
from fanfold.formats.compression import split_suffix
from fanfold.formats.csv import SheetOptions
from fanfold.runtime.ports import Records

if TYPE_CHECKING:
    from fanfold.formats.tables import TableWriter

DELIMITERS = {"csv": ",", "tsv": "\t"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


class FileFormat(Struct, frozen=True):
    """A format of files. Its key in `FORMATS` is its name for `--format`, and that of its extra if it has one."""

    scan: Callable[[ByteInput, ByFormat], Iterator[Records]]
    """Is given the bytes, decompressed, and what the user has said of them."""
    suffixes: tuple[str, ...] = ()
    opening: bytes = b""
    """The first bytes of every file of a binary format."""
    libraries: tuple[str, ...] = ()
    """The modules that only its extra brings."""
    writer: Callable[[], TableWriter] | None = None
    check: Callable[[str, ByFormat], None] | None = None
    """Is given a file's name, and raises UsageError if the user has not said enough to read it."""


class ByFormat(Scanner, frozen=True):
    """Reads each input in the format that is given, else in the one that its name or its first bytes imply."""

    format: str | None = None
    encoding: str | None = None
    accept: Callable[[Any], Any] = str
    """Makes a body of a line of text."""
    sheet: SheetOptions = SheetOptions()
    record: str | None = None
    """The path of the elements of XML that are records."""
    keeps_nan: bool = False
    """Parquet's NaN and infinities are floats, as Python's functions expect, and not bad values."""

    def check(self, name: str) -> None:
        format = self.format or format_of(name)
        if format is None and (suffix := suffix_of(name)) in UNSUPPORTED_SUFFIXES:
            hint = "convert it to JSON or CSV, or if it is text, say how to read it with --format"
            raise UsageError(f"cannot read {name}: --input does not read {suffix} files; {hint}")
        require_format(format := format or self._implied_by_options())
        if check := FORMATS[format].check:
            check(name, self)

    def scan(self, source: ByteInput) -> Iterator[Records]:
        source = source.decompressed(split_suffix(source.name)[1])
        opening, source = source.peek([] if source.offset else [*_FORMAT_OF_OPENING, _OLD_WORKBOOK])
        seen = _FORMAT_OF_OPENING.get(opening or b"")
        format = self.format or format_of(source.name) or seen or self._implied_by_options()
        if opening == _OLD_WORKBOOK:
            raise ItemError("it is an .xls workbook, or has a password; save it as a plain .xlsx", kind="input")
        if seen not in (None, format):
            raise ItemError(f"it is not {format}, and looks like {seen}; if it is, give --format {seen}", kind="input")
        require_format(format, ItemError)
        return FORMATS[format].scan(source, self)

    def _implied_by_options(self) -> str:
        if self.record is not None:
            return "xml"
        return "json" if self.sheet == SheetOptions() else "csv"


class BinaryByName(Scanner, frozen=True):
    """Reads the rows of a file whose name implies a binary format, and leaves other files to another scanner."""

    otherwise: Scanner
    rows: Scanner = ByFormat()

    def check(self, name: str) -> None:
        self._for(name).check(name)

    def scan(self, source: ByteInput) -> Iterator[Records]:
        return self._for(source.name).scan(source)

    def _for(self, name: str) -> Scanner:
        return self.rows if binary_format_of(name) else self.otherwise


def _scan_json(source: ByteInput, given: ByFormat, *, lines: bool) -> Iterator[Records]:
    return JsonDocuments(lines=lines).scan(source.as_utf8(given.encoding))


def _scan_lines(source: ByteInput, given: ByFormat) -> Iterator[Records]:
    return Lines(convert=lambda line: given.accept(line.decode())).scan(source.as_utf8(given.encoding))


def _scan_table(source: ByteInput, given: ByFormat, *, delimiter: str) -> Iterator[Records]:
    from fanfold.connectors.files.sheets import scan_sheet

    return scan_sheet(source.as_utf8(given.encoding), delimiter, given.sheet, is_csv=given.format == "csv")


def _scan_parquet(source: ByteInput, given: ByFormat) -> Iterator[Records]:
    from fanfold.formats.parquet.reading import ParquetReader
    from fanfold.formats.parquet.values import with_all_floats

    with seekable(source) as file:
        reader, done = ParquetReader(file), 0
        check_columns(source, reader.schema.names)
        for rows in reader.blocks():
            done += len(rows)
            source.note_share(done / max(reader.size, 1))
            yield Records(with_all_floats(rows) if given.keeps_nan and bad_values.existing else rows)


def _scan_workbook(source: ByteInput, given: ByFormat) -> Iterator[Records]:
    from fanfold.connectors.files.workbooks import scan_workbook

    return scan_workbook(source, given.sheet)


def _parquet_writer() -> TableWriter:
    from fanfold.formats.parquet.writing import ParquetWriter

    return ParquetWriter()


def _workbook_writer() -> TableWriter:
    from fanfold.formats.xlsx.writing import WorkbookWriter

    return WorkbookWriter()


def _scan_xml(source: ByteInput, given: ByFormat) -> Iterator[Records]:
    from fanfold.connectors.files.xml_records import scan_xml

    assert given.record is not None
    return scan_xml(source, given.record, given.encoding)


def _check_xml(name: str, given: ByFormat) -> None:
    from fanfold.connectors.files.xml_records import check_record_path

    check_record_path(name, given.record)


FORMATS = {
    "json": FileFormat(partial(_scan_json, lines=False), (".json",)),
    "jsonl": FileFormat(partial(_scan_json, lines=True), (".jsonl", ".ndjson")),
    "csv": FileFormat(partial(_scan_table, delimiter=DELIMITERS["csv"]), (".csv",)),
    "tsv": FileFormat(partial(_scan_table, delimiter=DELIMITERS["tsv"]), (".tsv",)),
    "lines": FileFormat(_scan_lines),
    "xml": FileFormat(_scan_xml, (".xml",), check=_check_xml),
    "parquet": FileFormat(_scan_parquet, (".parquet", ".pq"), b"PAR1\x15", ("pyarrow",), _parquet_writer),
    "xlsx": FileFormat(
        _scan_workbook, (".xlsx", ".xlsm"), b"PK\x03\x04", ("python_calamine", "xlsxwriter"), _workbook_writer
    ),
}
_FORMAT_OF_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
_FORMAT_OF_OPENING = {format.opening: name for name, format in FORMATS.items() if format.opening}


def format_of(path: str) -> str | None:
    return _FORMAT_OF_SUFFIX.get(suffix_of(path))


def binary_format_of(path: str) -> str | None:
    format = format_of(path)
    return format if format and FORMATS[format].opening else None


def is_table_file(path: str) -> bool:
    """Tells whether an output of this name is written in a binary format, which is already compressed."""
    return split_suffix(path)[1] is None and binary_format_of(path) is not None and suffix_of(path) != ".xlsm"


def writer_for(path: str, error: Callable[[str], BaseException] = UsageError) -> TableWriter:
    """The path must be one that `is_table_file`. Raises the error if the format's extra is not installed."""
    require_format(format := _FORMAT_OF_SUFFIX[suffix_of(path)], error)
    make = FORMATS[format].writer
    assert make is not None
    return make()


def as_named(path: str, content: bytes) -> bytes:
    """Gives the content for a whole file. JSON for a name such as `a.parquet` becomes that format. Raises ItemError."""
    if not is_table_file(path):
        return content
    format = _FORMAT_OF_SUFFIX[suffix_of(path)]
    if content.startswith((FORMATS[format].opening[:3], _OLD_WORKBOOK)):  # So do the encrypted ones.
        return content
    if content.lstrip()[:1] not in (b"{", b"["):
        raise ItemError(f"the body is neither {format} nor rows in JSON, as {path[:200]!r} needs", kind="output")
    from fanfold.formats.archives import unpack_json_documents

    writer = writer_for(path, ItemError)
    return writer.file_of([writer.take(unpack_json_documents(content))])


def check_takes_lines(path_end: str, span: Span, hint: str, *, as_rows: bool = True) -> None:
    """Raises FlowError if a flow cannot write lines, or rows in their place, to a file whose path ends like this."""
    if as_rows and is_table_file(name := f"name{path_end}"):
        require_format(_FORMAT_OF_SUFFIX[suffix_of(name)], partial(flow_error, span=span))
    elif (suffix := suffix_of(f"name{path_end}")) in BINARY_SUFFIXES:
        raise flow_error(f"this would write lines of text to a {suffix} file", span, hint)


def require_format(format: str, error: Callable[[str], BaseException] = UsageError) -> None:
    """Raises the error if the format's extra is not installed."""
    for library in FORMATS[format].libraries:
        require_extra(format, library, f"the format {format}", error)
