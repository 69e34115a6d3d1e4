"""Tracecat's `${{ }}` expressions, paths, `FN` functions and Python lambdas.

A dialect makes a `Templates` with its `Contexts`, and lowers each field of a workflow through it.
"""

from __future__ import annotations

from fanfold.base.declarations import Catalog
from fanfold.languages.tracecat.library.calling import FUNCTIONS
from fanfold.languages.tracecat.lowering import Contexts, Reference
from fanfold.languages.tracecat.templates import Iteration, PythonScript, Templates, UrlPart, has_template

__all__ = ["Contexts", "Iteration", "PythonScript", "Reference", "Templates", "UrlPart", "catalogs", "has_template"]


def catalogs() -> tuple[Catalog, ...]:
    return (FUNCTIONS,)
