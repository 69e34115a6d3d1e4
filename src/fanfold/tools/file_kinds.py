"""Tells flows, templates and files of tests apart, and from the YAML of other tools."""

from __future__ import annotations

from fanfold import dialects
from fanfold.base.diagnostics import FlowError
from fanfold.base.flow_files import is_test_file
from fanfold.base.located_yaml import read_yaml
from fanfold.base.sources import peek_source


def kind_of_file(path: str) -> str:
    """Gives a flow's dialect, `template`, `tests`, `other`, or `broken` if it may have been meant for any of them."""
    try:
        source = peek_source(path)
    except FlowError:
        return "broken"
    try:
        return dialects.recognise(source)  # A flow may be called `load_test.yaml`.
    except FlowError as error:
        is_near_miss = error.diagnostics[0].unknown is not None
    try:
        document = read_yaml(source)
    except FlowError:
        return "tests" if is_test_file(path) else "broken"
    keys = set(document) if isinstance(document, dict) else set()
    if "mapping" in keys or {"name", "type", "fields"} <= keys:
        return "template"
    return "tests" if is_test_file(path) else "broken" if is_near_miss else "other"
