"""The child process of `scripts`: a request on standard input, and one answer on standard output.

Of fanfold it loads one small file, so that it starts quickly.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CoroutineType, FunctionType, ModuleType
from typing import Any

_FILE = "<script>"


class _Unfit(Exception):
    """The script cannot be run as it is, or its value cannot be used."""


def _require(dependency: str) -> None:
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        distribution(re.split(r"[^\w.-]", dependency.strip())[0])
    except (PackageNotFoundError, ValueError):
        raise _Unfit(f"the script needs `{dependency}`, which is not installed beside fanfold") from None


def _entry_point(names: dict[str, Any]) -> Callable[..., Any]:
    own = {
        name: value
        for name, value in names.items()
        if name == "main"
        or (isinstance(value, FunctionType) and (value.__module__, value.__name__) == ("script", name))
    }
    if "main" not in own and len(own) != 1:
        raise _Unfit("the script has several functions, and no `main`" if own else "the script defines no function")
    function: Callable[..., Any] = own.get("main") or next(iter(own.values()))
    return function


def _run(request: dict[str, Any]) -> Any:
    for dependency in request["dependencies"]:
        _require(dependency)
    module = sys.modules["script"] = ModuleType("script")
    vars(module).update(request["bindings"])
    exec(compile(request["source"], _FILE, "exec", dont_inherit=True), vars(module))
    value = _entry_point(vars(module))(**request["inputs"])
    if isinstance(value, CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def _plain(value: Any) -> Any:
    from datetime import date, time, timedelta

    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise _Unfit(f"the script's value must be JSON, and a {type(value).__name__} is not")


def _described(error: BaseException) -> str:
    from traceback import walk_tb

    if isinstance(error, _Unfit):
        return str(error)
    lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILE]
    return f"the script failed{f' in line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"


def _exact_floats() -> Any:
    """The module is loaded by its path, since this process may not be able to import the package."""
    path = os.path.join(os.path.dirname(__file__), os.pardir, "base", "exact_floats.py")
    module = sys.modules["exact_floats"] = ModuleType("exact_floats")
    SourceFileLoader(module.__name__, path).exec_module(module)
    return module


def main() -> None:
    floats = _exact_floats()
    sys.set_int_max_str_digits(0)
    request = json.load(sys.stdin, parse_float=floats.read_float)
    with os.fdopen(os.dup(1), "w") as answer:
        os.dup2(2, 1)  # What the script prints is dropped.
        try:
            answer.write(floats.dump_json({"value": _run(request)}, default=_plain, allow_nan=False))
        except (Exception, SystemExit) as error:
            answer.write(json.dumps({"error": _described(error)}))


if __name__ == "__main__":
    main()
