"""Flows that are written in Python. `fanfold.read` builds their definitions, and this package lowers them."""

from __future__ import annotations

import os
from functools import partial

from msgspec.structs import replace

from fanfold.base.credentials import without_credentials
from fanfold.base.sources import note_source
from fanfold.base.spans import SourceText
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.python.definition import Definition, Port
from fanfold.dialects.python.lowering import lower_definition
from fanfold.dialects.python.ports import Paths, file_source
from fanfold.dialects.python.scripts import find_definition
from fanfold.plan.flow import Plan


def lower(source: SourceText, options: LoadOptions) -> Plan:
    definition = find_definition(source)
    reader = partial(file_source, definition.input)
    if options.input_replaced:
        definition = replace(definition, input=Port((), {}, definition.input.place))
    if options.output_replaced:
        definition = replace(definition, output=None)
    # A script may take its paths from its arguments, so its text alone does not show that they have changed.
    note_source(SourceText(f"{os.path.abspath(source.name)} (what it reads or writes)", ports_of(definition)))
    return replace(lower_definition(definition), file_source=reader)


def ports_of(definition: Definition) -> str:
    targets = [port.target for port in (definition.input, definition.output) if port is not None]
    return repr(
        [without_credentials(each) if isinstance(each, str) else isinstance(each, Paths) and each for each in targets]
    )
