"""Runs libcurl's transfers on the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

import pycurl

Failure = tuple[int, str]
"""libcurl's error code and message."""
_POLL_MILLISECONDS = 2
"""How often sockets are tried under the default loop of Windows, which cannot watch them."""


class CurlDriver:
    """Drives a multi handle through libcurl's socket interface.

    `pycurl.AsyncCurlMulti` has the loop watch a socket for every request, which costs more than the request does. A
    busy process usually finds the reply there already. So each socket is tried once before the loop is asked to watch.
    """

    def __init__(self, most_connections: int, on_end: Callable[[pycurl.Curl, Failure | None], None]) -> None:
        self._loop, self._on_end = asyncio.get_running_loop(), on_end
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, most_connections)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._on_interest)
        self._untried: dict[int, int] = {}
        """The sockets that libcurl waits for and the loop does not watch yet, each with the awaited events."""
        self._watched: dict[int, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._can_watch = not isinstance(self._loop, getattr(asyncio, "ProactorEventLoop", ()))
        self._is_turn_due = self._is_closed = False

    def add(self, curl: pycurl.Curl) -> None:
        """The transfer starts after the next `wake`."""
        self._multi.add_handle(curl)

    def remove(self, curl: pycurl.Curl) -> None:
        """Ends a transfer early, which closes its connection."""
        self._multi.remove_handle(curl)
        self.wake()

    def wake(self) -> None:
        if not self._is_turn_due:
            self._is_turn_due = True
            self._loop.call_soon(self._turn)

    def close(self) -> None:
        """Every transfer must have been removed."""
        self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
        for socket in list(self._watched):
            self._unwatch(socket)
        self._multi.close()

    def _turn(self) -> None:
        self._is_turn_due = False
        if self._is_closed:
            return
        act = self._multi.socket_action
        act(pycurl.SOCKET_TIMEOUT, 0)
        for socket in list(self._untried):
            act(socket, 0)
        while self._untried and self._can_watch:
            self._watch(*self._untried.popitem())
        self._report_ends()
        self._set_timer()

    def _report_ends(self) -> None:
        _, succeeded, failed = self._multi.info_read()
        for curl in succeeded:
            self._multi.remove_handle(curl)
            self._on_end(curl, None)
        for curl, code, message in failed:
            self._multi.remove_handle(curl)
            self._on_end(curl, (code, message))

    def _set_timer(self) -> None:
        """A timer that is early does no harm, so one that is set is replaced only by an earlier one."""
        milliseconds = _POLL_MILLISECONDS if self._untried else self._multi.timeout()
        if milliseconds < 0:
            return
        due = self._loop.time() + milliseconds / 1000
        if self._timer is not None:
            if self._timer_due <= due:
                return
            self._timer.cancel()
        self._timer_due = due
        self._timer = self._loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.wake()

    def _on_interest(self, events: int, socket: int, _multi: object, _data: object) -> None:
        if socket in self._watched:
            self._unwatch(socket)
        if events == pycurl.POLL_REMOVE:
            self._untried.pop(socket, None)
        else:
            self._untried[socket] = events

    def _on_ready(self, socket: int, event: int) -> None:
        self._multi.socket_action(socket, event)
        self.wake()

    def _watch(self, socket: int, events: int) -> None:
        self._watched[socket] = events
        if events & pycurl.POLL_IN:
            self._loop.add_reader(socket, self._on_ready, socket, pycurl.CSELECT_IN)
        if events & pycurl.POLL_OUT:
            self._loop.add_writer(socket, self._on_ready, socket, pycurl.CSELECT_OUT)

    def _unwatch(self, socket: int) -> None:
        events = self._watched.pop(socket)
        if events & pycurl.POLL_IN:
            self._loop.remove_reader(socket)
        if events & pycurl.POLL_OUT:
            self._loop.remove_writer(socket)
