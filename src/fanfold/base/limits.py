"""Every size limit, in one place. docs/limits.md states them for users."""

MIB = 1024 * 1024

FLOW_FILE_BYTES = 16 * MIB
FLOW_VALUES = 1_000_000  # YAML aliases can multiply a small file.
FLOW_DEPTH = 200

RECORD_BYTES = 1024 * MIB
"""One record that has to be held in memory whole."""
REQUEST_BYTES = 16 * MIB
RESPONSE_BYTES = 256 * MIB
DECOMPRESSED_BYTES = 1024 * MIB

WINDOW = 64
"""Items at work at once, and calls open at once for one service, unless the flow or the run says otherwise."""
REORDER_BUFFER = 16_384
"""Finished items that may wait behind a slow one."""
LONGEST_RETRY_AFTER_SECONDS = 300
