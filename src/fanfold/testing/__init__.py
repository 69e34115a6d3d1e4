"""For testing flows offline: `fanfold.load(path, mocks={step: function or value}, clock=FakeClock())`.

A mock is given the request and gives the reply's body, or a `Reply`. To fail as if nothing answered, it raises
`CallFailed`. An HTTP mock stands where the network would, so the step's retries, timeout and limits still apply.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.json import parse_json
from fanfold.runtime.fake_clock import FakeClock

__all__ = ["NO_REPLY", "CallFailed", "FakeClock", "Reply", "Request"]


class Request(Struct, frozen=True):
    """One attempt at an HTTP call."""

    method: str
    url: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return parse_json(self.body)


class Reply(Struct, frozen=True):
    body: Any = None
    """Over HTTP, `bytes` go as they are, `str` as plain text, None as nothing, and anything else as JSON."""
    status: int = 200
    headers: Mapping[str, str] = {}
    after: float = 0
    """Seconds, on the flow's clock, until it arrives."""


NO_REPLY = Reply(after=inf)
"""The service hangs."""


class CallFailed(ItemError):
    """The call did not get through. The flow may try again, or handle it."""

    def __init__(self, message: str = "the connection was refused") -> None:
        super().__init__(message, kind="target")
