"""Compiles a Starlang script with no workflow round it."""

from fanfold.compiler.program import Compiler
from fanfold.languages import starlang
from fanfold.plan.nodes import BODY, METADATA, Lambda


def compiled(text, **environment):
    """A function of the body and the headers."""
    script = starlang.lower(text, starlang.ScriptEnvironment(**environment))
    return Compiler().evaluate(Lambda((BODY, METADATA), script.value))


def evaluate(text, body=None, headers=None, **environment):
    return compiled(text, **environment)(body, headers or {})
