"""Encrypts what is stored of a run's data, with AES-256-GCM under the user's key.

An encrypted value is `MARK`, the key's id, a random nonce and the ciphertext. Inside it are the secrets that occur in
the data, and then the data, unchanged. So whoever reads it later can mask them, with or without the run's variables.
"""

from __future__ import annotations

import os
from functools import lru_cache
from typing import Any

import msgspec

from fanfold.base.errors import UsageError
from fanfold.base.secrets import Secret, keep, secrets_in
from fanfold.journal import codec
from fanfold.journal.key import KEY_VARIABLE, key_id, key_path, keyed_hash, read_key
from fanfold.runtime.recorder import Cipher

MARK = b"\xc1"
"""MessagePack never uses this byte, so it tells an encrypted value from a plain one."""
_HEADER_BYTES, _NONCE_BYTES = 9, 12
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[list[Secret], bytes]).decode


class _Cipher:
    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Most runs store no data, and start sooner.

        self.header = MARK + bytes.fromhex(key_id(key))
        self.aead = AESGCM(bytes.fromhex(keyed_hash(key, "encryption")))
        self.digest = lru_cache(256)(lambda text: keyed_hash(key, f"digest {text}")[:32])


_current: _Cipher | None = None


def _cipher(*, create: bool) -> _Cipher:
    global _current
    cipher = _current = _current or _Cipher(read_key(create=create))
    return cipher


def forget_key() -> None:
    """It is read again when it is next needed, since a library's caller may have set another meanwhile."""
    global _current
    _current = None


def check_key(sealed: bytes | None = None) -> None:
    """Reads the key afresh. Raises UsageError if it is malformed, or is not the one that a value begins with."""
    forget_key()
    if sealed is not None:
        _cipher_of(sealed)
    elif has_key():
        read_key(create=False)


def has_key() -> bool:
    return bool(os.environ.get(KEY_VARIABLE)) or os.path.exists(key_path())


def _cipher_of(sealed: bytes) -> _Cipher:
    cipher = _cipher(create=False)
    if not sealed.startswith(cipher.header):
        origin = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else f"the one in {key_path()}"
        hint = f"set {KEY_VARIABLE} to the key that it began with"
        raise UsageError(f"the run is encrypted under another key than {origin}; {hint}")
    return cipher


def seal(data: bytes, *, place: str = "", compress: bool = True) -> bytes:
    """It can be unsealed only for the same `place`. What is to be compressed must be MessagePack."""
    cipher, nonce = _cipher(create=True), os.urandom(_NONCE_BYTES)
    plain = _pack((secrets_in(data), codec.compressed(data) if compress else data))
    return b"".join((cipher.header, nonce, cipher.aead.encrypt(nonce, plain, place.encode())))


def unseal(sealed: bytes, *, place: str = "", is_earlier: bool = False) -> bytes:
    """Raises DecodeError if a byte has changed. The credentials in what `is_earlier` than this job may be stale."""
    from cryptography.exceptions import InvalidTag

    start = _HEADER_BYTES + _NONCE_BYTES
    if not sealed.startswith(MARK) or len(sealed) < start:
        raise msgspec.DecodeError("a value is not encrypted")
    try:
        plain = _cipher_of(sealed).aead.decrypt(sealed[_HEADER_BYTES:start], memoryview(sealed)[start:], place.encode())
    except InvalidTag:
        raise msgspec.DecodeError("an encrypted value has been changed") from None
    secrets, data = _unpack(plain)
    for secret in secrets:
        secret.is_stale, secret.is_relayed = secret.is_stale or is_earlier, not is_earlier
        keep(secret)
    return data


def dump(value: Any) -> bytes:
    return seal(codec.encode(value))


def load(stored: bytes) -> Any:
    """Reads a value of the journal, whether or not it is encrypted."""
    return codec.decode(unseal(stored, is_earlier=True) if stored.startswith(MARK) else stored)


def digest(text: str) -> str:
    """Gives what equal texts have in common, and from which none can be guessed."""
    return _cipher(create=True).digest(text)


class KeyCipher(Cipher):
    """Encrypts what is kept beside the runs under the same key."""

    def seal(self, data: bytes) -> bytes:
        return seal(data, compress=False)

    def unseal(self, sealed: bytes) -> bytes:
        return unseal(sealed)

    def digest(self, text: str) -> str:
        return digest(text)
