"""The user's secret key, which protects what the journal must recognise or keep but may not show.

It is `FANFOLD_KEY`, else a private file in the journal's folder. Nothing here runs until a run needs the key.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress

from fanfold.base.errors import UsageError
from fanfold.journal import folder

KEY_VARIABLE = "FANFOLD_KEY"


def key_path() -> str:
    return os.path.join(folder.home(), "key")


def read_key(*, create: bool) -> bytes:
    """Gives the 32 bytes of the key. With `create`, a missing key file is made."""
    if text := os.environ.get(KEY_VARIABLE):
        return _parse(text, KEY_VARIABLE)
    path = key_path()
    try:
        if create and not os.path.exists(path):
            _create(path)
        with open(path, encoding="ascii", errors="replace") as file:
            return _parse(file.read(), f"the key file {path}")
    except OSError as error:
        raise UsageError(
            f"cannot use the key file {path}: {error.strerror}; restore it, or set {KEY_VARIABLE}"
        ) from None


def keyed_hash(key: bytes, text: str) -> str:
    """Gives a digest from which the text cannot be guessed without the key."""
    import hmac

    return hmac.digest(key, text.encode(errors="backslashreplace"), "sha256").hex()


def key_id(key: bytes) -> str:
    """Gives a public name for the key, by which a wrong one is recognised."""
    return keyed_hash(key, "key id")[:16]


def _parse(text: str, origin: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise UsageError(f"{origin} must hold 64 hex digits, such as `openssl rand -hex 32` prints")
    return bytes.fromhex(text)


def _create(path: str) -> None:
    """The file appears whole or not at all, and of two runs that make it at once, the first wins."""
    from tempfile import NamedTemporaryFile

    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with NamedTemporaryFile("w", dir=os.path.dirname(path), encoding="ascii") as file:
        print(os.urandom(32).hex(), file=file, flush=True)
        os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(file.name, path)
