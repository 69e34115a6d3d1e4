"""YAML as Go reads and writes it: four spaces, indented lists, and double quotes round text that reads as a number."""

from __future__ import annotations

import re
from typing import Any

import yaml

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import read_yaml_data
from fanfold.languages.bloblang.values import float_text

_STRING = "tag:yaml.org,2002:str"
_NEEDS_QUOTES = re.compile(r"[yYnN]|0o[0-7]+|[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+|.*[\U00010000-\U0010ffff].*")


def read_first_document(text: str) -> Any:
    try:
        return read_yaml_data(text[: _first_document_end(text)])
    except FlowError as error:
        raise ItemError(error.diagnostics[0].message) from None


def _first_document_end(text: str) -> int | None:
    """A document ends at the first `---` or `...` that begins a line after its content or its own `---`."""
    start = re.search(r"(?m)^(?!%)[ \t]*[^\s#]", text)
    end = start and re.compile(r"(?m)^(---|\.\.\.)(?!\S)").search(text, start.end())
    return end.start() if end else None


def _key_order(key: str) -> list[tuple[int, int | str]]:
    """Punctuation, then numbers by their value, then letters."""
    parts = re.findall(r"([0-9]{1,18})|(.)", key, re.DOTALL)
    return [(1, int(digits)) if digits else (2 * other.isalpha(), other) for digits, other in parts]


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        outer, in_list = self.indent, self.sequence_context
        super().increase_indent(flow, False)
        if outer is not None:
            self.indent = outer + 2 if in_list else (outer + 4) // 4 * 4

    def represent_text(self, text: str) -> yaml.ScalarNode:
        ambiguous = self.resolve(yaml.ScalarNode, text, (True, False)) != _STRING or _NEEDS_QUOTES.fullmatch(text)
        return self.represent_scalar(_STRING, text, "|" if "\n" in text else '"' if ambiguous else None)

    def represent_number(self, number: float) -> yaml.ScalarNode:
        """With the tag that the text would be read as, so that none is written."""
        text = float_text(number)
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), text)

    def represent_object(self, entries: dict[str, Any]) -> yaml.MappingNode:
        return self.represent_dict([(key, entries[key]) for key in sorted(entries, key=_key_order)])


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_multi_representer(float, _Dumper.represent_number)
_Dumper.add_representer(float, _Dumper.represent_number)
_Dumper.add_representer(dict, _Dumper.represent_object)


def write_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**31)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
