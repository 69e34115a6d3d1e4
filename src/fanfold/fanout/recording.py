"""Puts the calls of a map on record, and answers those that succeeded before."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

import msgspec

from fanfold.base.errors import Abort
from fanfold.connectors.python_errors import as_item_error, described, last_line_in
from fanfold.connectors.python_policy import Outcome
from fanfold.formats.python_values import NotStorable, as_plain, digest, restored
from fanfold.journal.calls import GROUP_SECONDS, GROUP_SIZE
from fanfold.journal.maps import MapLog
from fanfold.plugins.source_code import version_of
from fanfold.runtime.clock import Clock, Timer
from fanfold.runtime.log import log
from fanfold.runtime.tally import Counts


class Recording:
    """A call is committed before its outcome is given, and soon after its end even if it waits behind a slow one."""

    def __init__(
        self, name: str, function: Any, key: Callable[[Any], object] | None, counts: Counts, clock: Clock
    ) -> None:
        self._log, self._key, self._counts, self._clock = MapLog(name, counts), key, counts, clock
        self._name, self._has_changed = name, self._log.note_function(version_of(function))
        self._step = getattr(function, "__name__", None)
        self._file = getattr(getattr(function, "__code__", None), "co_filename", None)
        self._timer: Timer | None = None
        self._broken: Abort | None = None

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if error is None:
            self._log.close("finished_with_failures" if self._counts.failed else "succeeded", None)
        elif isinstance(error, Exception | Abort):
            self._log.close("failed", described(error))
        else:
            self._log.close("interrupted", "the script stopped before the end")

    async def call(
        self, work: Callable[[int, Any], Awaitable[Outcome[Any, Any]]], index: int, item: Any
    ) -> Outcome[Any, Any]:
        identity = self._identity(index, item)
        if (outcome := self._recalled(identity, index, item)) is None:
            began = perf_counter()
            outcome = await work(index, item)
            self._log.latencies[self._step or "the function"].append(perf_counter() - began)
            self._record(identity, outcome)
        if self._log.uncommitted >= GROUP_SIZE:
            self.commit()
        elif self._timer is None:
            self._timer = self._clock.call_later(GROUP_SECONDS, self._on_timer)
        return outcome

    def commit(self) -> None:
        if self._broken is not None:
            raise self._broken
        self._log.commit()

    def _on_timer(self) -> None:
        self._timer = None
        try:
            self.commit()
        except Abort as abort:
            self._broken = abort

    def _identity(self, index: int, item: Any) -> bytes:
        try:
            return digest(item if self._key is None else self._key(item))
        except NotStorable as error:
            hint = "give `key=` a function that returns plain data which identifies an item"
            raise TypeError(f"the journal cannot tell item {index} from others, as it holds {error}; {hint}") from None

    def _recalled(self, identity: bytes, index: int, item: Any) -> Outcome[Any, Any] | None:
        """A result whose class has changed since is computed again."""
        if (found := self._log.recall(identity)) is None:
            return None
        if self._has_changed:
            self._has_changed, forget = False, f"use another name or `fanfold runs prune {self._log.id}`"
            problem = f"the function has changed since the journal `{self._name}` stored the results that it now gives"
            log("warning", f"{problem}; to compute them afresh, {forget}")
        try:
            return Outcome(index, item, restored(found[1]), None, 0)
        except (ValueError, TypeError):
            self._log.forget(found[0])
            return None

    def _record(self, identity: bytes, outcome: Outcome[Any, Any]) -> None:
        if outcome.error is not None:
            error = as_item_error(outcome.error, outcome.attempts)
            error.step = self._step
            self._log.add_failure(outcome.index, _shown(outcome.item), error, self._location(outcome.error))
            return
        try:
            self._log.add_result(identity, as_plain(outcome.value))
        except NotStorable as error:
            problem = f"the journal cannot store the result of item {outcome.index} without pickle, as it holds {error}"
            raise TypeError(f"{problem}; return plain data or a dataclass") from None

    def _location(self, error: Exception) -> str | None:
        line = last_line_in(self._file, error)
        return None if line is None else f"{self._file}:{line}"


def _shown(item: Any) -> Any:
    try:
        return msgspec.to_builtins(item, builtin_types=(bytes,), str_keys=True, enc_hook=str)
    except (TypeError, ValueError, RecursionError):
        return repr(item)
