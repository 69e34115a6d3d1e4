"""Every inline form of Starlang and Tracecat gives what its function gives."""

from random import Random

import pytest

from fanfold.base import traits
from fanfold.base.errors import ItemError
from fanfold.compiler.program import Compiler
from fanfold.functions.python_regexes import PythonRegex
from fanfold.languages import starlang, tracecat
from fanfold.plan.nodes import Call, Lambda, Slot

VALUES = [
    *(None, True, 0, 1, -1, 2, -7, 10**15, 2**53 + 1, 0.5, -2.5, 2.0, 2.0**53, 1e300),
    *("", "a", "a.b", ".", " A ", "12", "Number", "٣", [], [1, "a", True], ["a"], {}, {"a": 1}, PythonRegex(r"a|\.")),
]
DECLARED = [list(catalog) for language in (starlang, tracecat) for catalog in language.catalogs()]
FUNCTIONS = [
    function
    for function, declared in traits._declared.items()
    if declared.forms
    and getattr(function, "__module__", "").startswith((starlang.__name__, tracecat.__name__))
    and any(declared.forms[0].guards)
    and function.__code__.co_argcount
]


def outcome(function, arguments):
    try:
        return repr(function(*arguments))
    except (ItemError, TypeError, AttributeError, ValueError, KeyError):
        return "failed"


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_form_agrees_with_its_function(function):
    random = Random(0)
    for form in traits.traits_of(function).forms:
        names = tuple(f"argument {position}" for position in range(len(form.guards)))
        inlined = Compiler().evaluate(Lambda(names, Call(function, tuple(map(Slot, names)))))
        pools = [[value for value in VALUES if isinstance(value, guard or object)] or [()] for guard in form.guards]
        for _ in range(300):
            arguments = [random.choice(pool) for pool in pools]
            assert outcome(inlined, arguments) == outcome(function, arguments), arguments
