"""URIs of triggers and targets: their options, which are in the query, and their `{Name}` placeholders."""

from __future__ import annotations

import re
from itertools import chain
from typing import Any, TypeVar, cast

from msgspec import Struct

from fanfold.base.declarations import Catalog
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map
from fanfold.base.settings import Settings, fields_of, read, typed
from fanfold.base.spans import Span, Text
from fanfold.base.traits import pure, returns
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.languages.starlang import describe, header_value, text_of
from fanfold.plan.build import NULL, call, is_, joined
from fanfold.plan.nodes import METADATA, Cond, Const, Expr, Slot

PLACEHOLDER = r"\{([A-Za-z0-9_-]+)\}"
OptionsT = TypeVar("OptionsT", bound=Settings)


class Uri(Struct, frozen=True):
    scheme: str
    path: str
    """All between `://` and the query, as written."""
    query: tuple[str, ...]
    """Each `name=value`, as written."""
    span: Span

    @classmethod
    def parse(cls, text: str, span: Span) -> Uri:
        scheme, separator, rest = text.partition("://")
        if re.search(PLACEHOLDER, scheme):
            raise flow_error("a placeholder cannot be a part of a URI's scheme", span)
        if not separator:
            raise flow_error(f"`{text}` is not a URI", span, "start it with a scheme, such as http:// or direct://")
        path, _, query = rest.partition("?")
        return cls(scheme.lower(), path, tuple(query.split("&")) if query else (), span)

    def options(self, catalog: Catalog, kind: type[OptionsT]) -> OptionsT:
        """The query, read into the class that the scheme declares."""
        declaration = catalog.find(self.scheme, self.span)
        if from_uri := declaration.options.get("from_uri"):
            return cast(OptionsT, from_uri(self))
        declared = declaration.target
        fields, values = fields_of(declared), dict[str, Any]()
        for name, text in self.pairs():
            if name in values and name in fields:
                raise flow_error(f"`{name}` is given twice", self.span)
            is_text = name not in fields or fields[name].annotation.__origin__ in (str, str | None)
            values[Text.at(name, self.span)] = Text.at(decoded(text), self.span) if is_text else typed(decoded(text))
        options: OptionsT = read(declared, Map.at(values, self.span), self.span)
        return options

    def pairs(self) -> list[tuple[str, str]]:
        """Gives the name and the value of each option, as they are written."""
        return [parameter.partition("=")[::2] for parameter in self.query if parameter]

    def is_transacted(self) -> bool:
        written = dict(self.pairs()).get("transacted", "false")
        if written not in ("true", "false"):
            raise flow_error("`transacted` must be true or false", self.span)
        return written == "true"

    def name(self, what: str) -> str:
        if not self.path:
            raise flow_error(f"{self.scheme}:// needs {what}", self.span)
        return decoded(self.path)

    def check_fixed(self, option: str, text: str) -> None:
        if re.search(PLACEHOLDER, text):
            raise flow_error(f"a placeholder cannot be a part of `{option}`", self.span)

    def check_bare(self) -> None:
        if self.path:
            raise flow_error(f"nothing but options may follow {self.scheme}://", self.span)


def decoded(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text)


def template(at: HelixLowering, text: str, *, in_uri: bool = True) -> tuple[list[str], list[Expr]]:
    """The literal pieces, and between each two the text of a property, or else of the header of that name."""
    parts = re.split(PLACEHOLDER, text)
    values = []
    for name in parts[1::2]:
        found = Cond(is_(at.property(name), NULL), call(header_value, Slot(METADATA), Const(name)), at.property(name))
        values.append(at.call(_placed_text, found, Const(name), Const(in_uri)))
    return parts[::2], values


def filled(at: HelixLowering, text: str, *, in_uri: bool = True) -> Expr:
    """The text with its placeholders filled in, and nothing percent-encoded."""
    pieces, values = template(at, text, in_uri=in_uri)
    first, *rest = map(Const, map(decoded, pieces) if in_uri else pieces)
    return joined([first, *chain.from_iterable(zip(values, rest, strict=True))])


@pure
@returns(str)
def _placed_text(value: Any, name: str, in_uri: bool) -> str:
    if value is None:
        raise ItemError(f"no property or header is called `{name}`", kind="target")
    if not isinstance(value, str | int | float):
        raise ItemError(f"`{{{name}}}` needs a string, number or boolean, found {describe(value)}", kind="target")
    if in_uri and value in (".", ".."):
        raise ItemError(f"`{{{name}}}` cannot be `{value}`", kind="target")
    return text_of(value)
