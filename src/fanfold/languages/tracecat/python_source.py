"""Parses Python that holds templates. Each becomes a variable, so that data is never spliced into code."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.spans import Span
from fanfold.languages.tracecat.syntax import Template


class TemplateBinding(Struct, frozen=True):
    name: str
    template: Template
    as_text: bool
    """It stands inside a string literal."""


@contextmanager
def python_diagnostics(span: Span) -> Iterator[None]:
    """Wraps parsing and compiling, whose warnings (about `'\\d'`, say) are of no use to a workflow's author."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SyntaxError as error:
        line = f" (line {error.lineno} of the code)" if (error.lineno or 0) > 1 else ""
        raise flow_error(f"invalid Python: {error.msg}{line}", span) from None
    except ValueError as error:
        raise flow_error(f"invalid Python: {error}", span) from None
    except (RecursionError, MemoryError):
        raise flow_error("this Python is nested too deeply", span) from None


def parse_python(parts: Sequence[str | Template], mode: str, span: Span) -> tuple[ast.AST, list[TemplateBinding]]:
    """The tree, and the variables that it reads in place of templates."""
    prefix = "_template"
    while prefix in span.source.text:
        prefix += "x"
    templates = {f"{prefix}{number}_": part for number, part in enumerate(parts) if isinstance(part, Template)}
    source = "".join(part if isinstance(part, str) else f"{prefix}{number}_" for number, part in enumerate(parts))
    binder = _Binder(re.compile(rf"({prefix}\d+_)"), templates)
    with python_diagnostics(span):
        tree = ast.parse(source.strip() if mode == "eval" else source, mode=mode)
        if templates:
            present = binder.marker.findall(ast.dump(tree))  # One in a comment is gone.
            tree = ast.fix_missing_locations(binder.visit(tree))
            binder.check_bound(present)
    return tree, list(binder.bindings.values())


class _Binder(ast.NodeTransformer):
    def __init__(self, marker: re.Pattern[str], templates: dict[str, Template]) -> None:
        self.marker, self._templates = marker, templates
        self.bindings: dict[str, TemplateBinding] = {}

    def check_bound(self, names: list[str]) -> None:
        for name in names:
            if name in self._templates and name not in self.bindings:
                hint = "a template gives a value, not code: for a computed key, write x[${{ ... }}]"
                message = "a template in Python must stand for a whole value, or be inside a string"
                raise flow_error(message, self._templates[name].span, hint)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._templates and isinstance(node.ctx, ast.Load):
            self.bindings[node.id] = TemplateBinding(node.id, self._templates[node.id], as_text=False)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if not isinstance(node.value, str) or not self.marker.search(node.value):
            return node
        return ast.JoinedStr([self._piece(piece) for piece in self.marker.split(node.value) if piece])

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts = [self.visit(part) for part in node.values]
        node.values = [
            piece for part in parts for piece in (part.values if isinstance(part, ast.JoinedStr) else [part])
        ]
        return node

    def _piece(self, text: str) -> ast.expr:
        if text not in self._templates:
            return ast.Constant(text)
        self.bindings[text] = TemplateBinding(text, self._templates[text], as_text=True)
        return ast.FormattedValue(ast.Name(text, ast.Load()), -1, None)


def script_source(parts: Sequence[str | Template], span: Span) -> tuple[str, list[TemplateBinding]]:
    """The script as it will run, which is as it is written unless it reads a template."""
    tree, bindings = parse_python(parts, "exec", span)
    with python_diagnostics(span):
        source = ast.unparse(tree) if bindings else span.source.text
        compile(source, "<script>", "exec", dont_inherit=True)
    return source, bindings
