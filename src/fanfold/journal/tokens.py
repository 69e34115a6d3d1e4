"""Keeps the refresh tokens that providers have replaced, encrypted, for all the runs of a journal."""

from __future__ import annotations

import os
from contextlib import suppress
from tempfile import NamedTemporaryFile

from msgspec import DecodeError

from fanfold.base.errors import Abort
from fanfold.journal import encryption, folder
from fanfold.runtime.fsync import sync_path


def _path_of(name: str) -> str:
    return os.path.join(folder.home(), "tokens", encryption.digest(name))


def read_token(name: str) -> str | None:
    with suppress(FileNotFoundError, DecodeError), open(_path_of(name), "rb") as file:
        return encryption.unseal(file.read(), place="token").decode()
    return None


def store_token(name: str, token: str) -> None:
    """It is on the disk on return, since the provider may no longer take the one before it."""
    path = _path_of(name)
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
            file.write(encryption.seal(token.encode(), place="token", compress=False))
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise Abort(f"cannot keep a new refresh token in {os.path.dirname(path)}: {error.strerror}") from None
    sync_path(os.path.dirname(path))
