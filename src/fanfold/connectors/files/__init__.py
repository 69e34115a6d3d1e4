"""Files, standard input and standard output, for every dialect and for `--input` and `--output`."""

from fanfold.connectors.files.by_name import INPUT_FORMATS, READING_OPTIONS, input_source, output_sink
from fanfold.connectors.files.computed import ComputedFileSink, FileWrite, write_file
from fanfold.connectors.files.encodings import LINES, Codec
from fanfold.connectors.files.formats import BinaryByName, ByFormat, check_takes_lines, require_format
from fanfold.connectors.files.opening import STANDARD_STREAM, is_object
from fanfold.connectors.files.scanners import (
    Chunker,
    CsvRows,
    Decompress,
    InBatches,
    JsonArray,
    JsonDocuments,
    Lines,
    LineStream,
    Matches,
    Scanner,
    SkipBom,
    TarEntries,
    ToTheEnd,
)
from fanfold.connectors.files.sinks import FileSink, appender, file_sink
from fanfold.connectors.files.sources import FileSource, ValuesSource, changed_input
from fanfold.connectors.files.writing import OutputClosed

__all__ = [
    "INPUT_FORMATS",
    "LINES",
    "READING_OPTIONS",
    "STANDARD_STREAM",
    "BinaryByName",
    "ByFormat",
    "Chunker",
    "Codec",
    "ComputedFileSink",
    "CsvRows",
    "Decompress",
    "FileSink",
    "FileSource",
    "FileWrite",
    "InBatches",
    "JsonArray",
    "JsonDocuments",
    "LineStream",
    "Lines",
    "Matches",
    "OutputClosed",
    "Scanner",
    "SkipBom",
    "TarEntries",
    "ToTheEnd",
    "ValuesSource",
    "appender",
    "changed_input",
    "check_takes_lines",
    "file_sink",
    "input_source",
    "is_object",
    "output_sink",
    "require_format",
    "write_file",
]
