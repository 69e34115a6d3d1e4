"""YAML as Go writes it: four spaces, indented lists, and double quotes round text that reads as a number."""

from __future__ import annotations

from typing import Any

import yaml

_STRING = "tag:yaml.org,2002:str"


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        outer, in_list = self.indent, self.sequence_context
        super().increase_indent(flow, False)
        if outer is not None:
            self.indent = outer + 2 if in_list else (outer + 4) // 4 * 4

    def represent_text(self, text: str) -> yaml.ScalarNode:
        ambiguous = self.resolve(yaml.ScalarNode, text, (True, False)) != _STRING
        return self.represent_scalar(_STRING, text, "|" if "\n" in text else '"' if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**31)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
