"""Enforces a server's `AccessSettings`: it loads the certificate, checks logins and answers for CORS."""

from __future__ import annotations

import asyncio
import hashlib
import ssl
from binascii import a2b_base64
from hmac import compare_digest
from typing import NoReturn

from fanfold.base.errors import UsageError
from fanfold.connectors.http.access import AccessSettings, CorsSettings, LoginSettings
from fanfold.connectors.http.routes import ServerReply, ServerRequest

_ANY_METHOD = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_BCRYPT_BYTES = 72
"""bcrypt reads no more of a password."""


def tls_context(access: AccessSettings) -> ssl.SSLContext | None:
    if not access.cert_file:
        return None

    def refuse_encrypted_key() -> NoReturn:
        raise UsageError(f"the TLS key {access.key_file} is encrypted; give one without a password")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(access.cert_file, access.key_file, refuse_encrypted_key)
    except OSError as error:
        cause = "they are not a certificate and its key, as PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot serve TLS with {access.cert_file} and {access.key_file}: {cause}") from None
    return context


class Login:
    """Checks the `Authorization` header of each request against one user and password."""

    def __init__(self, settings: LoginSettings) -> None:
        self.challenge = ("www-authenticate", f'Basic realm="{settings.realm}", charset="UTF-8"')
        self._settings = settings
        self._accepted: bytes | None = None
        self._hashing = asyncio.Lock()

    async def accepts(self, request: ServerRequest) -> bool:
        """bcrypt and scrypt are slow by design, so they run on a thread, and the right password is hashed once."""
        given = _credentials(request.headers.get("Authorization", ""))
        if given is None:
            return False
        if self._accepted is None:
            async with self._hashing:
                if self._accepted is None and await asyncio.to_thread(self._is_right, given):
                    self._accepted = given
        return self._accepted is not None and compare_digest(given, self._accepted)

    def _is_right(self, given: bytes) -> bool:
        username, _, password = given.partition(b":")
        return compare_digest(username, self._settings.username.encode()) & self._is_password(password)

    def _is_password(self, password: bytes) -> bool:
        settings = self._settings
        if settings.password:
            return compare_digest(password, settings.password.encode())
        expected = a2b_base64(settings.password_hash)
        if settings.algorithm == "bcrypt":
            import bcrypt

            return bcrypt.checkpw(password[:_BCRYPT_BYTES], expected)
        if settings.algorithm == "scrypt":  # With Benthos's parameters.
            hashed = hashlib.scrypt(password, salt=a2b_base64(settings.salt), n=2**15, r=8, p=1, maxmem=2**26, dklen=32)
        else:
            hashed = hashlib.new(settings.algorithm, password).digest()
        return compare_digest(hashed, expected)


def _credentials(authorization: str) -> bytes | None:
    """Gives `user:password` from the header's value."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        return a2b_base64(encoded.strip(), strict_mode=True) if scheme.lower() == "basic" else None
    except ValueError:
        return None


def is_preflight(request: ServerRequest) -> bool:
    """A browser asks first whether it may send a request, and without credentials."""
    headers = request.headers
    return request.method == "OPTIONS" and "Origin" in headers and "Access-Control-Request-Method" in headers


def preflight_reply(request: ServerRequest, methods: tuple[str, ...] | None) -> ServerReply:
    headers = [("access-control-allow-methods", ", ".join(methods or _ANY_METHOD))]
    if (asked := request.headers.get("Access-Control-Request-Headers", "")) and asked.isprintable():
        headers.append(("access-control-allow-headers", asked))
    return ServerReply(200, b"", headers)


def cors_headers(cors: CorsSettings, request: ServerRequest) -> list[tuple[str, str]]:
    """Gives the headers without which a browser keeps the reply from the page."""
    if "*" in cors.allowed_origins:
        return [("access-control-allow-origin", "*")]
    origin = request.headers.get("Origin", "")
    allowed = [("access-control-allow-origin", origin)] if origin in cors.allowed_origins else []
    return [*allowed, ("vary", "Origin")]
