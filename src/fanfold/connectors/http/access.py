"""Defines who may call a server: its TLS certificate, its basic authentication and its CORS origins.

The fields have Benthos's names, and every dialect reads its own spelling into them.
"""

from __future__ import annotations

import re
from binascii import a2b_base64
from typing import Annotated, Literal

from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Parsed, Secret, Settings

_HASH_BYTES = {"md5": 16, "sha256": 32, "scrypt": 32}
_BCRYPT_HASH = rb"\$2[abxy]\$[0-3]\d\$[./A-Za-z0-9]{53}"


def _from_base64(text: str) -> bytes | None:
    try:
        return a2b_base64(text, strict_mode=True)
    except ValueError:
        return None


def _is_hash(digest: bytes, algorithm: str) -> bool:
    return bool(re.fullmatch(_BCRYPT_HASH, digest)) if algorithm == "bcrypt" else len(digest) == _HASH_BYTES[algorithm]


def _realm(text: str) -> str:
    if not text.isprintable() or '"' in text or "\\" in text:
        raise ValueError("a realm cannot hold a quote, a backslash or a control character")
    return text


class LoginSettings(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("A request without this user and password gets 401.")] = False
    username: Annotated[str, Doc("The user.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""
    password_hash: Annotated[str, Secret, Doc("Or its hash, in base64.")] = ""
    algorithm: Annotated[Literal["md5", "sha256", "bcrypt", "scrypt"], Doc("That of the hash.")] = "sha256"
    salt: Annotated[str, Doc("For scrypt, in base64.")] = ""
    realm: Annotated[str, Parsed(_realm), Doc("The name that a browser shows.")] = "restricted"

    def check(self) -> None:
        if not self.enabled:
            if self.is_written and "enabled" not in self.written and self != LoginSettings():
                raise flow_error("this user and password would not be asked for", self.span(), "add `enabled: true`")
        elif not self.username or bool(self.password) == bool(self.password_hash):
            raise flow_error("give a `username`, and either a `password` or a `password_hash`", self.span())
        elif self.password_hash and not _is_hash(_from_base64(self.password_hash) or b"", self.algorithm):
            raise flow_error(f"this is not a {self.algorithm} hash in base64", self.span("password_hash"))
        elif _from_base64(self.salt) is None:
            raise flow_error("this is not base64", self.span("salt"))


class CorsSettings(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether pages from other origins may call the server.")] = False
    allowed_origins: Annotated[list[str], Doc("Such as `https://app.example.com`, or `*` for any.")] = []

    def check(self) -> None:
        if self.enabled and not self.allowed_origins:
            raise flow_error("give at least one origin in `allowed_origins`", self.span())
        if self.allowed_origins and self.is_written and "enabled" not in self.written:
            raise flow_error("these origins would not be allowed", self.span(), "add `enabled: true`")


class AccessSettings(Settings, frozen=True, kw_only=True):
    cert_file: Annotated[str, Doc("Serve TLS with this certificate chain, as PEM.")] = ""
    key_file: Annotated[str, Doc("The certificate's key, as PEM.")] = ""
    basic_auth: Annotated[LoginSettings, Doc("The user and password that callers must send.")] = LoginSettings()
    cors: Annotated[CorsSettings, Doc("The origins whose pages may call the server.")] = CorsSettings()

    def access(self) -> AccessSettings:
        """Checks these four fields, and gives them without those of a subclass."""
        if bool(self.cert_file) != bool(self.key_file):
            raise flow_error("TLS needs both `cert_file` and `key_file`", self.span())
        self.basic_auth.check()
        self.cors.check()
        return self.or_else(AccessSettings())

    def or_else(self, other: AccessSettings) -> AccessSettings:
        """Takes from the other what is not switched on here."""
        return AccessSettings(
            cert_file=str(self.cert_file or other.cert_file),
            key_file=str(self.key_file or other.key_file),
            basic_auth=self.basic_auth if self.basic_auth.enabled else other.basic_auth,
            cors=self.cors if self.cors.enabled else other.cors,
        )

    def restriction(self) -> str | None:
        """Names a field that keeps callers out or hides what they read, if one is switched on."""
        return "basic_auth" if self.basic_auth.enabled else "cert_file" if self.cert_file else None
