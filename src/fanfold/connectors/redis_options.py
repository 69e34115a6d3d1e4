"""Holds what the Redis cache and the Redis queues share: how redis-py is told to encrypt a connection."""

from __future__ import annotations

from typing import Any

from fanfold.base.diagnostics import flow_error
from fanfold.connectors.fields import TlsSettings
from fanfold.connectors.tls import Tls


def checked_tls(settings: TlsSettings) -> Tls | None:
    tls = settings.lower()
    if tls is not None and any(pem is not None and not pem.file for pem in (tls.certificate, tls.key)):
        raise flow_error("Redis takes a client certificate only as `cert_file` and `key_file`", settings.span())
    return tls


def client_options(url: str, tls: Tls | None) -> tuple[str, dict[str, Any]]:
    """Gives the arguments of redis-py's `from_url`."""
    if tls is None:
        return url, {}
    return url.replace("redis://", "rediss://", 1), {
        "ssl_cert_reqs": "required" if tls.verify else "none",
        "ssl_check_hostname": tls.verify,
        "ssl_ca_data": tls.roots and tls.roots.read().decode(),
        "ssl_certfile": tls.certificate and tls.certificate.file,
        "ssl_keyfile": tls.key and tls.key.file,
    }
