"""How long to wait before another attempt."""

from __future__ import annotations

from msgspec import Struct

_JITTER = 0.25
_MOST_GROWTHS = 64  # Keeps the power finite when attempts have no limit.


class Backoff(Struct, frozen=True):
    """A wait of `first` seconds that grows by `factor` up to `longest`."""

    first: float
    factor: float = 2
    longest: float = 300

    def delay(self, failures: int) -> float:
        """Seconds after that many failures: up to a quarter more, so that items that failed together spread out."""
        from random import random

        planned = min(self.first * self.factor ** min(failures - 1, _MOST_GROWTHS), max(self.longest, self.first))
        return planned * (1 + _JITTER * random())


def retry_after_seconds(header: str) -> float | None:
    """What a `Retry-After` header asks for, as seconds or as a date. None if it is neither."""
    if header.isascii() and header.replace(".", "", 1).isdigit():
        return float(header)
    import time
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(header)
    try:
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError):
        return None
