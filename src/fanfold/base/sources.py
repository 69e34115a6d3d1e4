"""Reads a file that holds a flow, or a part of one."""

from __future__ import annotations

import os
from typing import Any

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import read_yaml
from fanfold.base.secrets import keep_written_credentials
from fanfold.base.spans import Source


def read_source(path: str | os.PathLike[str]) -> Source:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.FLOW_FILE_BYTES + 1)
    except OSError as error:
        raise flow_error(f"cannot read {path}: {error.strerror}", None) from None
    except UnicodeDecodeError as error:
        raise flow_error(f"{path} is not UTF-8 (byte {error.start})", None, "save it as UTF-8") from None
    if len(text) > limits.FLOW_FILE_BYTES:
        raise flow_error(f"{path} is larger than a flow may be ({limits.FLOW_FILE_BYTES // limits.MIB} MiB)", None)
    return Source(os.fspath(path), text)


def read_document(source: Source, *, yaml_1_1: bool = False) -> Any:
    """The YAML of a flow. From now on, the credentials that it spells out are masked."""
    document = read_yaml(source, yaml_1_1=yaml_1_1)
    keep_written_credentials(document)
    return document
