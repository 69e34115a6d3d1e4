"""A progress bar on standard error, for `fanfold.map` and the command line."""

from __future__ import annotations

import sys
import time
from collections import deque

_RATE_OVER_SECONDS = 10
_BAR_WIDTH = 24


class Pace:
    """The recent rate, and the time left at that rate."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def note(self, done: int) -> None:
        now = time.monotonic()
        self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[1][0] > _RATE_OVER_SECONDS:
            self._samples.popleft()

    @property
    def rate(self) -> float:
        """Items a second."""
        (then, before), (now, done) = self._samples[0], self._samples[-1]
        return (done - before) / (now - then) if now > then else 0.0

    def seconds_left(self, total: int | None) -> float | None:
        left = (total or 0) - self._samples[-1][1]
        return left / self.rate if left > 0 and self.rate > 0 else None

    def describe(self, done: int, failed: int, total: int | None, note: str | None = None) -> str:
        """Notes the count, and gives a text such as `1,200/5,000, 3 failed, 450/s, 0:08 left`."""
        self.note(done)
        left, rate = self.seconds_left(total), self.rate
        parts = (
            f"{done:,} items" if total is None else f"{done:,}/{total:,}",
            f"{failed:,} failed" if failed else None,
            f"{rate:,.{int(rate < 10)}f}/s" if rate > 0 else None,
            None if left is None else f"{_as_clock(left)} left",
            note,
        )
        return ", ".join(filter(None, parts))


class Bar:
    """One line that is drawn over and over. `done` includes the items that failed."""

    def __init__(self) -> None:
        self.pace = Pace()
        self.visible = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._drawn = 0

    def draw(self, done: int, failed: int, total: int | None, note: str | None = None) -> None:
        text = self.pace.describe(done, failed, total, note)
        if self.visible:
            self._show(done, total, text)

    def erase(self) -> None:
        """Makes way for a line of the log. The next draw brings the bar back."""
        if self._drawn:
            _write(f"\r{' ' * self._drawn}\r")
            self._drawn = 0

    def finish(self, done: int, failed: int, total: int | None) -> None:
        """Leaves the last counts on a line of their own, also in a file."""
        self.erase()
        _write(self.pace.describe(done, failed, done if total == done else None) + "\n")

    def _show(self, done: int, total: int | None, text: str) -> None:
        from rich.console import Console
        from rich.progress_bar import ProgressBar

        console = Console(stderr=True, force_jupyter=False, force_terminal=True)
        width, bar = console.width - 1, ""
        if total and width > _BAR_WIDTH + len(text):
            with console.capture() as captured:
                console.print(ProgressBar(total, done, _BAR_WIDTH), end="")
            bar, width = captured.get() + " ", width - _BAR_WIDTH - 1
        _write(f"\r{bar}{text.ljust(self._drawn)[:width]}")
        self._drawn = min(len(text) + bool(bar) * (_BAR_WIDTH + 1), console.width - 1)


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _as_clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}" if minutes >= 60 else f"{minutes}:{second:02}"
