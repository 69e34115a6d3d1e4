"""Counts the tokens that language models read and write for a run."""

from __future__ import annotations

from msgspec import Struct


class Tokens(Struct):
    """The totals of a run, over all its resumes and retries."""

    read: int = 0
    written: int = 0
    unconfirmed: int = 0
    """Under a budget, the most that can have been billed for requests whose replies have not come."""

    def __bool__(self) -> bool:
        return self.total > 0

    def __str__(self) -> str:
        unconfirmed = f", and at most {self.unconfirmed:,} for requests with no reply" if self.unconfirmed else ""
        return f"{self.read:,} read + {self.written:,} written{unconfirmed}"

    @property
    def total(self) -> int:
        return self.read + self.written + self.unconfirmed

    def add(self, other: Tokens) -> None:
        self.read += other.read
        self.written += other.written
        self.unconfirmed += other.unconfirmed
