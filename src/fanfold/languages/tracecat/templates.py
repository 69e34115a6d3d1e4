"""Lowers the fields of a workflow that hold templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span, source_of
from fanfold.base.traits import inline, pure, returns
from fanfold.languages.tracecat.lowering import Contexts, ExpressionLowering, dict_of, list_of
from fanfold.languages.tracecat.operators import to_str
from fanfold.languages.tracecat.parser import find_template, parse_expression, parse_text
from fanfold.languages.tracecat.syntax import FunctionCall, Template
from fanfold.languages.tracecat.values import describe, object_of
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Expr, TupleOf

if TYPE_CHECKING:
    from fanfold.languages.tracecat.python_source import TemplateBinding


_URL_FORMS: dict[str, Literal["encoded", "raw"]] = {
    "url_encode": "encoded",
    "to_base64url": "encoded",
    "raw_url": "raw",
}


class Iteration(Struct, frozen=True):
    """`for var.NAME in EXPR`."""

    name: str
    elements: Expr
    """Gives a list: an object's keys or a string's characters. Anything else fails."""


class UrlPart(Struct, frozen=True):
    """A template in a URL."""

    value: Expr
    form: Literal["data", "encoded", "raw"]
    """`encoded` if it ends in an encoder, `raw` if it ends in `FN.raw_url`."""
    span: Span

    @property
    def text(self) -> Expr:
        return call(to_str, self.value)


class PythonScript(Struct, frozen=True):
    source: Expr
    """Gives Python source, in which a global stands for each template."""
    bindings: Expr
    """Gives a dict of those globals, as plain JSON values."""


def has_template(written: Any) -> bool:
    """Whether a YAML value holds a template at any depth."""
    if isinstance(written, dict):
        return any(map(has_template, (*written, *written.values())))
    if isinstance(written, list):
        return any(map(has_template, written))
    return isinstance(written, str) and find_template(written) >= 0


class Templates:
    """Each method raises FlowError with every error that it finds."""

    def __init__(self, contexts: Contexts, functions: Mapping[str, Callable[..., Any]] | None = None) -> None:
        """`functions` are the user's own, called as `FN.name(...)`."""
        self._contexts, self._functions = contexts, functions or {}

    def value(self, written: Any) -> Expr:
        """Any YAML value with templates in its strings and keys, as plain JSON. Without any, it is a `Const`."""
        if isinstance(written, dict):
            return self._object(written)
        if isinstance(written, list):
            return list_of(read_all(self.value, written))
        if not isinstance(written, str):
            return Const(written)
        parts = parse_text(written)
        return self._plain(whole) if (whole := _whole(parts)) else self._interpolated(parts)

    def expression(self, text: str) -> Expr:
        """An expression without `${{ }}` around it, as plain JSON."""
        return self._plain(parse_expression(text))

    def condition(self, written: str) -> Expr:
        """A string that must be one whole template. Only the truthiness of the result may be used."""
        return self._raw(_required_whole(written, "${{ TRIGGER.count > 0 }}"))

    def iteration(self, written: str) -> Iteration:
        """One `for_each` string."""
        usage = "${{ for var.item in TRIGGER.items }}"
        template = _required_whole(written, usage)
        if template.variable is None:
            raise flow_error("expected `for var.name in ...`", template.span, f"write it like {usage}")
        collection = self._plain(Template(template.expression, template.span))
        return Iteration(template.variable, call(_elements, collection, span=template.span))

    def url(self, written: str) -> list[str | UrlPart]:
        """Literal text and templates, in order."""
        return read_all(self._url_part, parse_text(written))

    def function(self, written: str) -> Expr:
        """A Python lambda. Gives a callable from one JSON value, which it leaves unchanged, to a JSON value."""
        from fanfold.languages.tracecat.lambdas import CheckedLambda, compile_lambda, lambda_from

        parts = parse_text(written)
        if whole := _whole(parts):
            return call(lambda_from, self._raw(whole), span=whole.span)
        checked, bindings = compile_lambda(parts, source_of(written).span())
        return call(CheckedLambda.bind, Const(checked), *read_all(self._bound, bindings))

    def script(self, written: str) -> PythonScript:
        """A Python script. A literal one that does not parse is refused."""
        from fanfold.languages.tracecat.python_source import script_source

        parts = parse_text(written)
        if whole := _whole(parts):
            return PythonScript(self._text(whole), Const({}))
        source, bindings = script_source(parts, source_of(written).span())
        return PythonScript(
            Const(source), dict_of(read_all(lambda binding: (binding.name, self._bound(binding)), bindings))
        )

    def _object(self, written: dict[str, Any]) -> Expr:
        lowered = read_all(self.value, (part for entry in written.items() for part in entry))
        keys, values = lowered[::2], lowered[1::2]
        computed = next(filter(has_template, written), None)
        if computed is None:
            return dict_of(list(zip(map(str, written), values, strict=True)))
        entries = tuple(TupleOf(entry) for entry in zip(keys, values, strict=True))
        return call(object_of, TupleOf(entries), span=source_of(computed).span())

    def _interpolated(self, parts: list[str | Template]) -> Expr:
        templates = [part for part in parts if isinstance(part, Template)]
        if not templates:
            return Const("".join(map(str, parts)))
        layout = "".join(part.replace("%", "%%") if isinstance(part, str) else "%s" for part in parts)
        return call(_fill, Const(layout), TupleOf(tuple(read_all(self._raw, templates))))

    def _url_part(self, part: str | Template) -> str | UrlPart:
        if isinstance(part, str):
            return part
        last = part.expression
        form = _URL_FORMS.get(last.name) if isinstance(last, FunctionCall) and not last.mapped else None
        return UrlPart(self._raw(part), form or "data", part.span)

    def _bound(self, binding: TemplateBinding) -> Expr:
        return self._text(binding.template) if binding.as_text else self._plain(binding.template)

    def _text(self, template: Template) -> Expr:
        return call(to_str, self._raw(template))

    def _raw(self, template: Template) -> Expr:
        return self._lowering(template).raw(template)

    def _plain(self, template: Template) -> Expr:
        return self._lowering(template).plain(template)

    def _lowering(self, template: Template) -> ExpressionLowering:
        if template.variable is not None:
            raise flow_error("`for var.name in ...` belongs in `for_each`", template.span)
        return ExpressionLowering(self._contexts, self._functions)


def _whole(parts: list[str | Template]) -> Template | None:
    return parts[0] if len(parts) == 1 and isinstance(parts[0], Template) else None


def _required_whole(written: str, usage: str) -> Template:
    if whole := _whole(parse_text(written)):
        return whole
    hint = "a block ends in a newline unless it starts with `|-` or `>-`" if written.endswith("}}\n") else None
    message = "expected one template, with nothing before or after it"
    raise flow_error(message, source_of(written).span(), hint or f"write it like {usage}")


@pure
@returns(str)
@inline("{0} % {1}", str, tuple)
def _fill(layout: str, values: tuple[Any, ...]) -> str:
    return layout % values


@pure
@returns(list)
@inline("{0}", list)
def _elements(collection: Any) -> list[Any]:
    if not isinstance(collection, list | dict | str):
        raise ItemError(f"`for_each` needs a list, an object or text, not {describe(collection)}")
    return list(collection)
