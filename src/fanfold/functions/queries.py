"""Runs jq and JMESPath queries, so that neither rounds a number that it only passes on."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import dump_json, read_float
from fanfold.formats.json import parse_json, sorted_json
from fanfold.functions.jq_subset import compile_subset
from fanfold.functions.jq_values import Unsupported

_MAY_BE_ROUNDED = re.compile(r"[0-9][0-9e][0-9+](?:(?<=e\+)|[0-9]{13})")
_JMESPATH_QUOTED = r"(?s)([`'\"])((?:\\.|(?!\1)[^\\])*)\1"
_EXACT_INTEGERS = """
def _is_large: type == "number" and fabs >= 9e15;
def _text: if _is_large then . else . + 0 end | tojson;
def _is_whole: type == "number" and (_text | test("^-?[0-9]+$"));
def _sign: if . < 0 then -1 else 1 end;
def _digits: _sign as $sign | [_text | ltrimstr("-") | explode | reverse[] | (. - 48) * $sign];
def _carried: reduce .[] as $digit ([0]; (.[0] + $digit) as $sum | ($sum / 10 | floor) as $carry
    | [$carry, $sum - 10 * $carry] + .[1:]);
def _number: if _carried[0] < 0 then "-" + (map(0 - .) | _carried | join("")) else _carried | join("") end | tonumber;
def _sum($a; $b): [$a, $b] | transpose | map(add) | _number;
def _product($a; $b): reduce range($a | length) as $i ([];
    reduce range($b | length) as $j (.; .[$i + $j] += $a[$i] * $b[$j])) | _number;
def _remainder($a; $b): if $b | fabs > 9e14 then error("the divisor \\($b) is too large for an exact remainder")
    else reduce ($a | _digits | reverse[]) as $digit (0; (. * 10 + $digit) % $b) end;
def _either($a; $b; $rounded; exact):
    if any($a, $b, $rounded; _is_large) and all($a, $b; _is_whole) then exact else $rounded end;
def _rounding(rounded): if _is_large and _is_whole then . else rounded end;
def _exact_plus($b; $a): _either($a; $b; $a + $b; _sum($a | _digits; $b | _digits));
def _exact_minus($b; $a): _either($a; $b; $a - $b; _sum($a | _digits; $b | _digits | map(0 - .)));
def _exact_multiply($b; $a): _either($a; $b; $a * $b; _product($a | _digits; $b | _digits));
def _exact_mod($b; $a): _either($a; $b; $a % $b; _remainder($a; $b));
def _exact_divide($b; $a): ($a / $b) as $quotient | if ($quotient | _is_large) and all($a, $b; _is_whole)
    then error("the quotient of \\($a) and \\($b) is too large to be exact") else $quotient end;
def _floor: _rounding(floor); def _ceil: _rounding(ceil); def _round: _rounding(round);
def _plus(a; b): _exact_plus(b; a); def _minus(a; b): _exact_minus(b; a);
def _multiply(a; b): _exact_multiply(b; a); def _mod(a; b): _exact_mod(b; a);
def _divide(a; b): _exact_divide(b; a);
def floor: _floor; def ceil: _ceil; def round: _round;
def add(f): reduce f as $each (null; . + $each); def add: add(.[]);
"""
"""jq computes in floats. It compiles `a + b` as `_plus(a; b)`, so these definitions make it exact on whole numbers."""


def compile_jq(query: str) -> Callable[[Any, Any], list[Any]]:
    """Gives a function from a value and its metadata to the results. Raises ValueError if the query is not valid."""
    in_libjq, reads_metadata = compile_for_libjq(query), "$metadata" in query
    try:
        in_python = compile_subset(query)
    except (Unsupported, RecursionError):
        return in_libjq

    def run(value: Any, metadata: Any) -> list[Any]:
        variables = {"$metadata": parse_json(sorted_json(metadata))} if reads_metadata else {}
        try:
            return in_python(parse_json(sorted_json(value)), variables)  # type: ignore[no-any-return]
        except (Unsupported, RecursionError):
            return in_libjq(value, metadata)

    return run


def compile_for_libjq(query: str) -> Callable[[Any, Any], list[Any]]:
    import jq

    @cache
    def program(definitions: str) -> Any:
        # Values cross as JSON text, since the binding would round long numbers. The environment is hidden.
        prelude = "def env: {}; {} as $ENV | .[1] as $metadata | .[0]"
        return jq.compile(f"{definitions} {prelude} | (\n{query}\n) | tojson")

    def run(value: Any, metadata: Any) -> list[Any]:
        given = sorted_json([value, metadata]).decode()
        is_short = not _MAY_BE_ROUNDED.search(given)
        results = program("").input_text(given).all() if is_short else []
        if not is_short or any(map(_MAY_BE_ROUNDED.search, results)):
            results = program(_EXACT_INTEGERS).input_text(given).all()
        return list(map(parse_json, results))

    jq.compile(query, args={"metadata": {}})  # Its errors point into the query as it was written.
    program("")
    return run


def compile_jmespath(query: str) -> Callable[[Any], Any]:
    """Raises ValueError if the query is not valid."""
    import jmespath
    from jmespath.functions import Functions, signature

    from fanfold.functions.jmespath_closures import compile_tree

    class ExactFunctions(Functions):
        @signature({"types": []})
        def _func_to_string(self, value: Any) -> str:
            return value if isinstance(value, str) else dump_json(value, separators=(",", ":"), default=str)

        @signature({"types": []})
        def _func_to_number(self, value: Any) -> Any:
            number = super()._func_to_number(value)  # type: ignore[misc]
            return read_float(value) if isinstance(value, str) and isinstance(number, float) else number

        @signature({"types": ["string"]})
        def _func__literal(self, text: str) -> Any:
            return parse_json(bytes.fromhex(text))

    jmespath.compile(query)  # An error should quote the query as it was written.
    expression = jmespath.compile(re.sub(_JMESPATH_QUOTED, _exact_literal, query))
    return compile_tree(expression.parsed, ExactFunctions())


def _exact_literal(quoted: re.Match[str]) -> str:
    """The library would round the numbers of a literal, so one that has long ones becomes a call that parses it."""
    import json

    if quoted[1] == "`":
        text = quoted[2].replace("\\`", "`")
        with suppress(ItemError, ValueError):  # The library takes what is not JSON for a string.
            if dump_json(parse_json(text)) != json.dumps(json.loads(text)):
                return f"_literal('{text.encode().hex()}')"
    return quoted[0]
