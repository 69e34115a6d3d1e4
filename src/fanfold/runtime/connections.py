"""Says whether an input or an output is connected, for `/ready` and the metrics."""

from __future__ import annotations

from collections.abc import Mapping


class ConnectionStatus:
    """Its connector reports each change, and any thread may read it.

    A connector must find its way back up without being given an item, since a run that is not ready may get none.
    """

    def __init__(self, name: str) -> None:
        """`name` says what is connected to, such as `Kafka at localhost:9092`. It holds no password."""
        self.name = name
        self.is_up = False
        self.times_up = self.times_failed = self.times_lost = 0
        self.lag: Mapping[tuple[str, str], int] = {}
        """The records that a consumer has yet to finish, by topic and partition. It is replaced, and never changed."""

    def note_up(self) -> None:
        """Counts only a change, so it can be called at every sign of life."""
        if not self.is_up:
            self.is_up = True
            self.times_up += 1

    def note_down(self) -> None:
        """The connection was lost or, if there was none, an attempt to connect failed."""
        if self.is_up:
            self.is_up = False
            self.times_lost += 1
        else:
            self.times_failed += 1
