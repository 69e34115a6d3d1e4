"""Manages pyqwest's connection pools, and translates its errors."""

from __future__ import annotations

import re

import pyqwest

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.http.requests import HttpOptions
from fanfold.connectors.tls import Tls

TRANSPORT_ERRORS = (
    OSError,
    RuntimeError,
    pyqwest.DecodingError,
    pyqwest.ReadError,
    pyqwest.RemoteProtocolError,
    pyqwest.WriteError,
)


def transport_error(call: str, error: Exception) -> ItemError:
    cause = re.sub(r"^.*? for url \(\S*\): |client error \(\w+\): ", "", str(error))
    return ItemError(f"{call} failed: {cause}", kind="timeout" if isinstance(error, TimeoutError) else "target")


class HttpPool:
    """Reuses connections.

    pyqwest limits idle ones only for each host, so the pool is replaced when the total is high.
    """

    def __init__(self, most_open: int) -> None:
        self._most_connections = 2 * most_open  # Services peak at different times.
        self._transports: dict[tuple[Tls | None, str | None, bool], pyqwest.Transport] = {}
        self._peaks: dict[str, int] = {}
        """The most calls that were open at once to each service, which is how many connections it may have."""
        self._connections = 0

    def transport(self, service: str, open_calls: int, options: HttpOptions) -> pyqwest.Transport:
        if open_calls > self._peaks.get(service, 0):
            if self._connections >= self._most_connections:
                self.close()
            self._peaks[service] = self._peaks.get(service, 0) + 1
            self._connections += 1
        key = (options.tls, options.proxy, service.startswith("https"))
        return self._transports.get(key) or self._transports.setdefault(key, self._connect(*key))

    def close(self) -> None:
        """Idle connections close now, and the others when their calls end."""
        self._transports.clear()
        self._peaks.clear()
        self._connections = 0

    def _connect(self, tls: Tls | None, proxy: str | None, secure: bool) -> pyqwest.Transport:
        try:
            if secure and tls and not tls.verify:
                from fanfold.connectors.http.unverified import UnverifiedTransport

                return UnverifiedTransport(tls, proxy)
            return self._pooled(tls or Tls(), proxy, secure)
        except (ValueError, RuntimeError, OSError) as error:
            raise Abort(f"the TLS or proxy settings of an HTTP call are not usable: {error}") from None

    def _pooled(self, tls: Tls, proxy: str | None, secure: bool) -> pyqwest.Transport:
        """The system's roots take 15 ms to load, and a small container may have none, so plain HTTP does without."""
        return pyqwest.HTTPTransport(
            tls_ca_cert=tls.roots.read() if tls.roots else None,
            tls_include_system_certs=tls.roots is None and (secure or proxy is not None),
            tls_cert=tls.certificate.read() if tls.certificate else None,
            tls_key=tls.key.read() if tls.key else None,
            proxy=proxy,
            pool_max_idle_per_host=self._most_connections,
            use_system_dns=True,
            follow_redirects=False,
            enable_otel=False,
        )
