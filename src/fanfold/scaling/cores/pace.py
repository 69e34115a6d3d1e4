"""When to fork, and how many workers."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress

_MOST_BY_DEFAULT = 8
"""Beyond this, the one process that writes the output is the limit."""
_TRIAL_SECONDS = 0.01
_SECONDS_FOR_A_WORKER = 0.05
_RANGES_THAT_PAY = 8


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_quotas())])


def cpu_quotas(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Iterator[float]:
    """The cores that each of this process's control groups allows it, and each group above those."""
    for entry in _text(groups).splitlines():
        _, controllers, path = entry.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            levels = path.rstrip("/").split("/")
            for depth in range(len(levels)):
                folder = os.path.join(root, controllers, *levels[: depth + 1])
                match " ".join(_text(os.path.join(folder, name)) for name in names).split():
                    case [quota, period] if quota.isdecimal():
                        yield int(quota) / int(period)


def _text(path: str) -> str:
    with suppress(OSError), open(path) as file:
        return file.read()
    return ""


def workers_by_default() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


class Pace:
    """Is asked between the blocks that the first process runs itself."""

    def __init__(self, workers: int | None) -> None:
        self._asked, self._most = workers, workers_by_default()
        self._patience = self._blocks_to_wait = 1  # The first block has the flow compiled.
        self._trial: tuple[float, int] | None = None

    def workers(self, bytes_left: int) -> int:
        """How many to fork now, if any."""
        self._blocks_to_wait -= 1
        if self._blocks_to_wait >= 0:
            return 0
        if self._asked is not None:
            return self._asked
        if self._trial is None or self._trial[1] < bytes_left:  # What is left of a compressed file is an estimate.
            self._trial = time.process_time(), bytes_left
        began, bytes_then = self._trial
        spent = time.process_time() - began
        if spent < _TRIAL_SECONDS or bytes_then <= bytes_left:
            return 0
        workers = min(self._most, int(spent * bytes_left / (bytes_then - bytes_left) / _SECONDS_FOR_A_WORKER))
        return workers if workers > 1 else 0

    def note(self, ranges: int) -> None:
        """How many ranges the workers finished. An input that cannot be cut is tried ever more rarely."""
        self._patience = 1 if ranges >= _RANGES_THAT_PAY else 4 * self._patience
        self._blocks_to_wait, self._trial = self._patience, None
