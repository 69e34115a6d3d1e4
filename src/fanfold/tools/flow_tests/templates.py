"""Runs the tests that a template holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostic, FlowError
from fanfold.base.located_yaml import Map, plain
from fanfold.base.spans import SourceText, Text
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline import open_flow
from fanfold.dialects.pipeline.component import Component, is_unknown_resource
from fanfold.dialects.pipeline.inputs import lower_input
from fanfold.dialects.pipeline.outputs import lower_output
from fanfold.dialects.pipeline.templates import Template, TemplateTest
from fanfold.tools.flow_tests.conditions import value_difference

_LOWERINGS: dict[str, Callable[[Any, Component, str], object]] = {"input": lower_input, "output": lower_output}


def template_failures(source: SourceText, options: LoadOptions) -> Iterator[tuple[str, list[Diagnostic]]]:
    """Gives each test's name, with what is wrong in it. Raises FlowError if the template itself is invalid."""
    template = Template(source, options)
    options = replace(options, template_files=(*options.template_files, source.name), overrides=())
    for test in template.file.tests:
        try:
            yield test.name, [*_differences(template, test), *_errors(template, test, options)]
        except FlowError as error:
            yield test.name, list(error.diagnostics)


def _differences(template: Template, test: TemplateTest) -> Iterator[Diagnostic]:
    made = template.render(test.config, test.span("config"), str(test.label))
    if test.expected is not None and (difference := value_difference(plain(test.expected), made)):
        yield Diagnostic("the template gives another component", test.span("expected"), note=f"\n{difference}")


def _errors(template: Template, test: TemplateTest, options: LoadOptions) -> list[Diagnostic]:
    """Those of the component that it gives, which may name the resources of any flow."""
    span = test.span("config")
    fields = {Text.at(template.name, span): test.config, "label": test.label}
    written = Map.at(fields, span, {template.name: span, "label": test.span("label")})
    _, top = open_flow(SourceText("<test>", "{}"), options)
    try:
        if template.file.type in _LOWERINGS:
            _LOWERINGS[template.file.type](written, top, template.name)
        else:
            top.child(template.catalog, written, template.name).lower()
    except FlowError as error:
        return [found for found in error.diagnostics if not is_unknown_resource(found)]
    return []
