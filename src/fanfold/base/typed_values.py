"""Marks the values that the journal must give back with their Python types."""

from __future__ import annotations

from typing import Any


class PythonValue:
    """The journal stores it with the types of all its parts, and gives back the bare value."""

    __slots__ = ("is_replaceable", "value")

    def __init__(self, value: Any, is_replaceable: bool = False) -> None:
        """One that `is_replaceable` can be made again, so it is given back whole or not at all."""
        self.value, self.is_replaceable = value, is_replaceable
