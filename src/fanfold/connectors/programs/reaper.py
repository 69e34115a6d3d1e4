"""A script that kills the process groups that are left when its parent dies, even by kill -9.

Each line of its input is a group's id to remember, or its negative to forget. The input ends with the parent.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    groups: set[int] = set()
    for group in map(int, sys.stdin):
        groups.add(group) if group > 0 else groups.discard(-group)
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
