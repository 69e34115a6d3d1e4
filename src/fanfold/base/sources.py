"""Reads a file that holds a flow, or a part of one."""

from __future__ import annotations

import os

from fanfold.base import limits
from fanfold.base.diagnostics import fault
from fanfold.base.spans import Source


def read_source(path: str | os.PathLike[str]) -> Source:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.FLOW_FILE_BYTES + 1)
    except OSError as error:
        raise fault(f"cannot read {path}: {error.strerror}", None) from None
    except UnicodeDecodeError as error:
        raise fault(f"{path} is not UTF-8 (byte {error.start})", None, "save it as UTF-8") from None
    if len(text) > limits.FLOW_FILE_BYTES:
        raise fault(f"{path} is larger than a flow may be ({limits.FLOW_FILE_BYTES // limits.MIB} MiB)", None)
    return Source(os.fspath(path), text)
