"""Keeps a run within `--token-budget`.

Before a request is sent, the most that it could cost is counted as unconfirmed and committed to the journal. Its reply
replaces that by what was billed. So the budget holds with any number of open requests, and after a crash.
"""

from __future__ import annotations

import asyncio

from fanfold.base.errors import Abort, Interrupted
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.session import Session
from fanfold.runtime.tokens import Tokens


class Budget:
    def __init__(self, session: Session, size: int) -> None:
        self._session, self._size, self._limiters = session, size, limiters_of(session)
        self._open = self._reserved = 0
        self._turn = asyncio.Lock()
        self._ended: asyncio.Future[None] | None = None

    @property
    def share(self) -> int:
        """What each request may take, if as many as the run allows are to be open at once."""
        return (self._free + self._reserved) // self._limiters.cap

    @property
    def _free(self) -> int:
        return self._size - self._session.tokens.total

    async def reserve(self, least: int, most: int) -> int:
        """Gives `most`, or all that is left once no request is open. If that is under `least`, the run stops."""
        session = self._session
        async with self._turn:
            # No more reserve than can be sent, since a crash would leave the others unconfirmed too.
            while self._open and (self._free < most or self._open >= self._limiters.cap):
                self._ended = asyncio.get_running_loop().create_future()
                await session.wait(self._ended)
            if session.stopping:
                raise Interrupted
            if self._free < least:
                used = f"{session.tokens.total:,} are used, and the next request may need {least:,}"
                session.abort(
                    Abort(f"the token budget of {self._size:,} is spent: {used}; give a larger --token-budget")
                )
            reserved = min(most, self._free)
            session.tokens.unconfirmed += reserved
            session.recorder.commit()
            self._open += 1
            self._reserved += reserved
            return reserved

    def release(self, reserved: int, billed: Tokens | None) -> None:
        """If nobody knows what was `billed`, the reservation stays unconfirmed for good."""
        self._open -= 1
        self._reserved -= reserved
        if billed is not None:
            self._session.tokens.unconfirmed -= reserved
        if self._ended is not None and not self._ended.done():
            self._ended.set_result(None)


def budget_of(session: Session) -> Budget | None:
    size = session.options.token_budget
    return None if size is None else session.resource(Budget, lambda: Budget(session, size))
