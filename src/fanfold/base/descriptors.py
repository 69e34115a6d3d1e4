"""Shares out the process's file descriptors, so that neither callers nor calls can take those that the run needs."""

from __future__ import annotations

import errno
import sys

from fanfold.base.errors import UsageError

RAISE_LIMIT = "raise the limit (ulimit -n, or LimitNOFILE under systemd)"
OUT_OF_DESCRIPTORS = f"ran out of file descriptors; {RAISE_LIMIT}"
_OWN = 32
"""For the journal, the event loop, inputs, outputs and late imports."""
_MOST_KEPT_FROM_CALLERS = 1024


def check_limit() -> None:
    """An event loop that cannot be set up would end the process."""
    if (limit := _limit()) < _OWN:
        raise UsageError(f"this needs at least {_OWN} file descriptors, and may have {limit}; {RAISE_LIMIT}")


def _limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else sys.maxsize


def descriptors_for_callers() -> int:
    """A server turns away a connection whose descriptor is this or higher."""
    limit = _limit()
    return limit - min(max(limit - _OWN, limit // 2) * 3 // 4, _MOST_KEPT_FROM_CALLERS)


def descriptors_for_calls() -> int:
    """How many calls may be open at once. As many connections again may be idle."""
    return max((_limit() - _OWN) * 2 // 5, 1)


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
