"""Defines every size limit. docs/limits.md states them for users."""

MIB = 1024 * 1024

FLOW_FILE_BYTES = 16 * MIB
FLOW_VALUES = 1_000_000  # YAML aliases can multiply a small file.
FLOW_DEPTH = 200

RECORD_BYTES = 512 * MIB
"""One record that has to be held in memory whole."""
REQUEST_BYTES = 16 * MIB
RESPONSE_BYTES = 256 * MIB
STDERR_BYTES = MIB
"""No more is kept of what a program writes to standard error."""
DECOMPRESSED_BYTES = 512 * MIB
"""What one value may decompress to. A stream has no limit."""
CELL_CHARACTERS = 16_000_000
ROW_CHARACTERS = 20_000_000
READ_COLUMNS = 100_000
XML_DEPTH = 256
TABLE_COLUMNS = 16_384  # As many as a spreadsheet opens.
WORKBOOK_BYTES = 2048 * MIB
"""What a workbook that is read may unpack to."""
UNMEASURED_BYTES = 32 * MIB
"""What is larger is measured before it is held, so that a refusal costs little memory."""

DIVIDED_BYTES = 512 * 1024
"""Files that are smaller than this in all are divided among workers only on request."""
BLOCK_BYTES = 64 * 1024
"""Input is read, decoded and written in blocks of this size, which is the fastest."""
STREAMED_BYTES = 2 * MIB
"""A JSON document or array over this size is streamed, if the flow allows it."""
SPECIALISED_BYTES = MIB // 2
"""After about so much input, a flow is compiled again for the shape of its records."""

CONCURRENCY = 64
"""Items at work at once, and calls open at once for one service, unless the flow or the run says otherwise."""
REORDER_BUFFER = 16_384
"""Finished items that may wait behind a slow one."""
LONGEST_RETRY_AFTER_SECONDS = 300
MOST_PAUSES = 10
"""How often one call may be told to slow down without using up an attempt."""
FAILURES_IN_A_ROW = 50
"""So many items that fail at one service, with none answered in between, are the service's trouble."""
LONGEST_OUTAGE_SECONDS = 300
"""After that, a run whose input ends stops."""
URL_SILENCE_SECONDS = 60


def named(name: str, size: int) -> str:
    """A limit on bytes, as an error names it."""
    return f"the {name} limit of {size / MIB:,g} MiB"
