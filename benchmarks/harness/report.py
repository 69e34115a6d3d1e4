"""Markdown, printed as the figures come."""

import os
import platform
import re
import subprocess
from collections.abc import Callable
from importlib.metadata import version
from typing import TypeVar

from harness.processes import CORES, Failed, Skipped

T = TypeVar("T")


class Table:
    def __init__(self, *columns: str) -> None:
        self.failed = False
        self._notes: dict[str, list[str]] = {}
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells: str) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    def attempt(self, name: str, work: Callable[[], T]) -> T | None:
        """What is skipped or fails becomes a note under the table, and the rest goes on."""
        try:
            return work()
        except Skipped as reason:
            self._notes.setdefault(f"Skipped, as {reason}", []).append(name)
        except (Failed, OSError) as reason:
            self.failed = True
            self._notes.setdefault(f"**Failed** ({reason})", []).append(name)
        return None

    def finish(self) -> None:
        print()
        for note, names in self._notes.items():
            print(f"{note}: {'; '.join(dict.fromkeys(names))}.\n")


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def hardware() -> str:
    described = subprocess.run(["lscpu"], capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}).stdout
    model = re.search(r"Model name:\s*(\w.*)", described)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"fanfold {version('fanfold')}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
        f"{f' ({model[1]})' if model else ''}, {len(CORES)} cores, {memory:.0f} GiB, load {os.getloadavg()[0]:.1f}."
    )
