"""A progress bar on the last line of standard error. rich is imported when it is first drawn."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from rich.console import Console

TICK_SECONDS = 1
_RATE_OVER_SECONDS = 15
_NARROWEST_BAR, _WIDEST_BAR = 8, 30
_IN_NOTEBOOK = "ipykernel" in sys.modules
_ERASE_LINE = f"\r{' ' * 120}\r" if _IN_NOTEBOOK else "\r\x1b[K"  # A notebook knows only the carriage return.

_turn = RLock()
"""Held to tick or to print. A fork waits for it, so that no worker inherits a half-imported module."""
_drawn = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


class BarCounts(Struct, frozen=True):
    done: int
    failed: int
    total: int | None
    """It may be an estimate."""
    rate: float
    """Items a second, of late."""
    note: str = ""

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.rate if self.total and self.rate else None

    def parts(self) -> dict[str, str]:
        """Its words, by what they tell."""
        left = self.seconds_left
        parts = {
            "share": f"{min(99, 100 * self.done // self.total)}%" if self.total else "",
            "done": f"{self.done:,} done",
            "failed": f"{self.failed:,} failed" if self.failed else "",
            "rate": f"{self.rate:,.{1 if 0 < self.rate < 10 else 0}f}/s",
            "left": "" if left is None else f"{_clock(left)} left",
            "note": self.note,
        }
        return {name: text for name, text in parts.items() if text}

    def __str__(self) -> str:
        return ", ".join(self.parts().values())


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Rate:
    def __init__(self, done: int = 0, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._samples = now, deque([(now(), done)])

    def at(self, done: int) -> float:
        """Items a second over the last few seconds, given how many are done now."""
        now, samples = self._now(), self._samples
        while len(samples) > 1 and now - samples[0][0] > _RATE_OVER_SECONDS:
            samples.popleft()
        then, done_then = samples[0]
        samples.append((now, done))
        return max(done - done_then, 0) / max(now - then, 1e-9)


def can_draw() -> bool:
    return _IN_NOTEBOOK or (sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb")


@contextmanager
def every_second(tick: Callable[[], None]) -> Iterator[None]:
    """Ticks on a thread of its own while the block runs, and leaves no bar behind."""
    over = Event()

    def keep_ticking() -> None:
        while not over.wait(TICK_SECONDS):
            with _turn:
                if not over.is_set():
                    tick()

    Thread(target=keep_ticking, name="fanfold-progress", daemon=True).start()
    try:
        yield
    finally:
        over.set()
        erase()


def draw(headway: BarCounts) -> None:
    global _drawn
    line = render(headway, _console())
    with _turn:
        _drawn = True
        print(_ERASE_LINE + line, end="", file=sys.stderr, flush=True)


def erase() -> None:
    global _drawn
    with _turn:
        if _drawn:
            _drawn = False
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


def print_line(text: str) -> None:
    """In the bar's place. The next tick brings the bar back, so a flow that logs every item does not pay for it."""
    with _turn, suppress(OSError):  # The terminal has gone, and the run need not.
        erase()
        print(text, file=sys.stderr, flush=True)


@cache
def _console() -> Console:
    from rich.console import Console

    return Console(stderr=True, force_jupyter=False)


def render(headway: BarCounts, console: Console) -> str:
    """One line, narrower than the terminal. The bar gives way to the words."""
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    styles, width = {"share": "bold", "failed": "red", "note": "yellow"}, console.width - 1
    words = Text("  ").join(Text(text, styles.get(name, "")) for name, text in headway.parts().items())
    words.truncate(width, overflow="ellipsis")
    room = min(width - len(words) - 1, _WIDEST_BAR)
    with console.capture() as capture:
        if headway.total and room >= _NARROWEST_BAR:
            console.print(ProgressBar(headway.total, headway.done, room, complete_style="cyan"), end="")
            console.print(" ", end="")
        console.print(words, end="", soft_wrap=True)
    return capture.get()
