"""How datetimes and durations are written when they leave an expression."""

from __future__ import annotations

from datetime import date, time, timedelta


def iso_text(value: object) -> str | None:
    """None for a value of any other type."""
    if isinstance(value, timedelta):
        return _duration_text(value)
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, date | time) else None


def _duration_text(duration: timedelta) -> str:
    length = abs(duration)
    years, days = divmod(length.days, 365)
    hours, rest = divmod(length.seconds, 3600)
    minutes, whole_seconds = divmod(rest, 60)
    seconds = f"{whole_seconds}.{length.microseconds:06}".rstrip("0").rstrip(".")
    calendar, clock = _units(Y=years, D=days), _units(H=hours, M=minutes, S=seconds)
    if not calendar and not clock:
        return "PT0S"
    return f"{'-' if duration.days < 0 else ''}P{calendar}{'T' if clock else ''}{clock}"


def _units(**amounts: int | str) -> str:
    return "".join(f"{amount}{unit}" for unit, amount in amounts.items() if str(amount) != "0")
