"""Parses durations as people write them in configs, such as `250ms` or `1h30m`."""

from __future__ import annotations

import re

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_PART = r"(?=\.?\d)(\d*)\.?(\d*)(ns|us|µs|ms|s|m|h)"


def parse_nanoseconds(text: str) -> int:
    if not re.fullmatch(f"[-+]?(?:0|(?:{_PART})+)", text, re.ASCII):
        raise ValueError(f"`{text}` is not a duration such as 250ms, 2s or 1h30m")
    total = sum(
        int(whole + fraction) * _NANOSECONDS[unit] // 10 ** len(fraction)
        for whole, fraction, unit in re.findall(_PART, text)
    )
    return -total if text.startswith("-") else total


def parse_seconds(text: str) -> float:
    return parse_nanoseconds(text) / 1e9
