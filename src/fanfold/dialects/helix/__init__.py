"""Lowers Helix workflows to a plan.

A workflow has a trigger, which makes exchanges (a body with headers and properties), and steps that act on each
exchange or send it to a target. Expressions are written in Starlang.
"""

from __future__ import annotations

from fanfold.base.declarations import Catalog
from fanfold.base.settings import read
from fanfold.base.sources import read_document
from fanfold.base.spans import SourceText
from fanfold.dialects.helix.lowering import STEPS
from fanfold.dialects.helix.strategies import STRATEGIES
from fanfold.dialects.helix.targets import TARGETS
from fanfold.dialects.helix.triggers import TRIGGERS
from fanfold.dialects.helix.workflows import HelixFile, lower_workflows
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.variables import Variables
from fanfold.plan.flow import Plan


def lower(source: SourceText, options: LoadOptions) -> Plan:
    variables = Variables(source, options.environment)
    written = read_document(variables.source)
    variables.require(written, set())
    return lower_workflows(read(HelixFile, written, variables.source.span(0, 1)).all_workflows(), options)


def catalogs() -> tuple[Catalog, ...]:
    return STEPS, STRATEGIES, TRIGGERS, TARGETS
