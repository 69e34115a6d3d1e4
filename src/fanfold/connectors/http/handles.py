"""Sets up libcurl's handles with what many requests have in common: the method, TLS and proxies."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

import pycurl

from fanfold.base.errors import Abort
from fanfold.connectors.http.auth import Digest
from fanfold.connectors.http.codings import ACCEPTED_CODINGS
from fanfold.connectors.tls import Tls
from fanfold.runtime.retries import PermanentError

USER_AGENT = "fanfold"


class Setup(NamedTuple):
    """Requests that agree in this can use the same handle."""

    scheme: str
    port: int
    method: str
    has_body: bool
    tls: Tls | None
    proxy: str | None
    digest: tuple[str, Digest] | None
    """With its service, since a handle remembers the challenge."""


def new_handle(setup: Setup) -> pycurl.Curl:
    curl = pycurl.Curl()
    options = {
        pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
        pycurl.NOSIGNAL: True,
        pycurl.TCP_KEEPALIVE: True,
        pycurl.USERAGENT: USER_AGENT,
        pycurl.ACCEPT_ENCODING: ACCEPTED_CODINGS,
        pycurl.HTTP_CONTENT_DECODING: False,
        **_method_options(setup.method),
        **(_digest_options(setup.digest[1]) if setup.digest else {}),
        **_proxy_options(setup),
        **_tls_options(setup.tls or Tls()),
    }
    try:
        for option, value in options.items():
            if value is not None:
                curl.setopt(option, value)
            else:
                with suppress(pycurl.error):  # Some TLS libraries have no such option to begin with.
                    curl.unsetopt(option)
    except (pycurl.error, ValueError) as error:
        raise unusable_settings(error.args[-1]) from None
    return curl


def unusable_settings(cause: object) -> Abort:
    return Abort(f"the TLS or proxy settings of an HTTP call are not usable: {cause}")


def _method_options(method: str) -> dict[int, Any]:
    if not re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+", method):
        raise PermanentError(f"{method[:40]!r} is not a valid HTTP method", kind="target")
    return {pycurl.NOBODY: True} if method == "HEAD" else {pycurl.CUSTOMREQUEST: method}


def _digest_options(digest: Digest) -> dict[int, Any]:
    """Without `HTTPAUTH_ONLY`, libcurl would ask for the challenge with a POST that lacks its body."""
    return {
        pycurl.HTTPAUTH: pycurl.HTTPAUTH_DIGEST | pycurl.HTTPAUTH_ONLY,
        pycurl.USERNAME: digest.username.encode(),
        pycurl.PASSWORD: digest.password.encode(),
    }


def _proxy_options(setup: Setup) -> dict[int, Any]:
    """libcurl would read the environment itself, but it ignores `HTTP_PROXY` in upper case."""
    if setup.proxy is not None:
        return {pycurl.PROXY: setup.proxy, pycurl.NOPROXY: ""}
    proxy = _variable(f"{setup.scheme}_proxy") or _variable("all_proxy")
    return {pycurl.PROXY: proxy, pycurl.NOPROXY: _exempt_hosts(setup.port) if proxy else ""}


def _exempt_hosts(port: int) -> str:
    """Gives `NO_PROXY` as libcurl reads it, which is without ports, and with `*` only on its own."""
    entries = _variable("no_proxy").replace(",", " ").split()
    if "*" in entries:
        return "*"
    return ",".join(entry.removeprefix("*").removesuffix(f":{port}").strip("[]") for entry in entries)


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def _tls_options(tls: Tls) -> dict[int, Any]:
    """Unless told otherwise, libcurl trusts the system's roots. pycurl's wheels bring none of their own."""
    options: dict[int, Any] = {}
    file, folder = os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None
    if file or folder:
        options |= {pycurl.CAINFO: file, pycurl.CAPATH: folder, pycurl.PROXY_CAINFO: file, pycurl.PROXY_CAPATH: folder}
    if tls.roots:
        options |= {pycurl.CAINFO_BLOB: tls.roots.read(), pycurl.CAINFO: None, pycurl.CAPATH: None}
    if tls.certificate:
        options[pycurl.SSLCERT_BLOB] = tls.certificate.read()
    if tls.key:
        options |= {pycurl.SSLKEY_BLOB: tls.key.read(), pycurl.KEYPASSWD: ""}  # OpenSSL would ask at the terminal.
    if not tls.verify:
        options |= {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
    return options
