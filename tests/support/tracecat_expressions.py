"""Evaluates Tracecat's expressions through the real compiler, without a workflow around them."""

from fanfold.base.errors import ItemError
from fanfold.compiler.program import Compiler
from fanfold.languages.tracecat import Templates
from fanfold.plan.build import NULL
from fanfold.plan.nodes import Lambda, Slot
from fanfold.runtime.catching import locate


class TriggerOnly:
    """Every other context is null, and is noted."""

    def __init__(self):
        self.seen = []

    def resolve(self, reference):
        self.seen.append((reference.context, *reference.keys))
        return Slot("trigger") if reference.context == "TRIGGER" else NULL


def templates(**functions):
    return Templates(TriggerOnly(), functions)


def run(lowered, trigger=None):
    function = Compiler().evaluate(Lambda(("trigger",), lowered))
    try:
        return function(trigger)
    except Exception as error:
        raise locate(error, None) from None


def evaluate(expression, trigger=None):
    return run(templates().expression(expression), trigger)


def render(written, trigger=None):
    return run(templates().value(written), trigger)


def failure(expression, trigger=None):
    try:
        value = evaluate(expression, trigger)
    except ItemError as error:
        return str(error)
    raise AssertionError(f"it gave {value!r}")
