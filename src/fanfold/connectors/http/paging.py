"""Makes each request of an HTTP input from the reply before it, and notices when the pages go round in a circle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, NoReturn

from msgspec import DecodeError, Raw, Struct, json

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.http.requests import HttpRequest
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Records
from fanfold.runtime.state import Entries

_REMEMBERED_PAGES = 1000


class PagingRules(Struct, frozen=True, kw_only=True):
    ends: bool = False
    """Something around the input ends it, so a call that keeps failing ends the run."""
    forbids_repeats: bool = False
    """A page that comes twice, with the same request and the same reply, ends the run."""
    must_advance: bool = False
    """So does a request for the first page again, and a request that gets an empty reply twice."""
    hint: str = ""
    """What to change if that happens."""


class Pager:
    """Its cursor holds the last reply and not the next request, so that a resume sends the credentials of the day."""

    def __init__(
        self, request: Callable[[Item], HttpRequest], rules: PagingRules, state: Sequence[object] = ()
    ) -> None:
        """`state` is what the request keeps from one use to the next, such as a counter of pages."""
        self.rules, self._request = rules, request
        self._counters = [each for each in state if isinstance(each, Entries)]
        self._counts = self._read_counters()
        self._previous = Item(b"", {}, None, ())
        self._pages = 0
        self._first: bytes | None = None
        self._recent: dict[bytes, None] = {}
        self._before_reply = self._position()
        self._dead_end: tuple[list[str] | None, str] | None = None
        """On a resume, the keys of the reply that led nowhere, and why it did not."""

    def cursor(self) -> list[Any]:
        """It stays before a reply that leads to no further page. That may be an error which came with status 200."""
        try:
            self.next_request()
        except Abort as abort:
            return [*self._before_reply, (_keys_of(self._previous.body), str(abort))]
        return [*self._position(), None]

    def _position(self) -> list[Any]:
        return [self._previous.body, self._previous.metadata, self._counts, self._pages, self._first]

    def restore(self, cursor: list[Any]) -> None:
        body, metadata, counts, self._pages, self._first, self._dead_end = cursor
        self._previous = Item(body, metadata, None, ())
        self._counts[: len(counts)] = counts

    def next_request(self) -> HttpRequest:
        """A page that could not be fetched is asked for again under the same number."""
        for counter, counts in zip(self._counters, self._counts, strict=False):
            counter.restore(dict(counts))
        try:
            request = self._request(self._previous)
        except ItemError as error:
            hint = "" if self._pages else '; there is no reply yet, so give a default, as in `${! this.next | "" }`'
            place = f" ({error.span})" if error.span else ""
            raise Abort(f"the HTTP input cannot make its request{place}: {error.message}{hint}") from None
        if self.rules.must_advance and _digest(request) == self._first:
            self._give_up(f"after page {self._pages:,}, the HTTP input would ask for the first page again")
        return request

    def note_reply(self, request: HttpRequest, records: Records | None) -> None:
        """Raises Abort if the page has come before."""
        if self._dead_end is not None and records is not None:
            (keys, cause), self._dead_end = self._dead_end, None
            if _keys_of(records.bodies[0]) == keys:  # It was no passing error, and its items must not run twice.
                raise Abort(cause)
        self._before_reply = self._position()
        if self.rules.must_advance or (self.rules.forbids_repeats and records is not None):
            self._check_new(_digest(request, *(records.bodies if records else ())), is_empty=records is None)
        self._first = self._first or _digest(request)
        self._pages += 1
        self._counts = self._read_counters()
        if records is not None:
            self.note_message(records, 0)

    def note_message(self, records: Records, index: int) -> None:
        metadata = records.metadata[index] if isinstance(records.metadata, list) else records.metadata
        self._previous = Item(records.bodies[index], metadata, None, ())

    def _read_counters(self) -> list[dict[Any, Any]]:
        return [dict(counter.entries) for counter in self._counters]

    def _check_new(self, page: bytes, *, is_empty: bool) -> None:
        if page in self._recent:
            dropped = ", which is empty and so gives no message (see `drop_empty_bodies`)" if is_empty else ""
            self._give_up(f"after page {self._pages:,}, the HTTP input got the same page again{dropped}")
        self._recent[page] = None
        if len(self._recent) > _REMEMBERED_PAGES:
            del self._recent[next(iter(self._recent))]

    def _give_up(self, cause: str) -> NoReturn:
        raise Abort(f"{cause}, and would never end; {self.rules.hint}")


def _keys_of(body: bytes) -> list[str] | None:
    """Tells a page from an error, though times and request ids differ from reply to reply."""
    try:
        return sorted(json.decode(body, type=dict[str, Raw]))
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _digest(request: HttpRequest, *bodies: bytes) -> bytes:
    digest = blake2b(repr((request.url, request.headers, request.body)).encode(), digest_size=16)
    for body in bodies:
        digest.update(body)
    return digest.digest()
