"""A run's folder in the store, which holds all of its data so that Temporal holds none.

Values are pickled, since a result must come back with the very types that it had. Each file is encrypted and bound to
its name, so nothing is unpickled that was not put there by someone who has the key.
"""

from __future__ import annotations

import io
import os
import pickle
import posixpath
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from fsspec.core import url_to_fs

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.base.secrets import keep_url_passwords
from fanfold.formats.lazy_array import LazyArray
from fanfold.formats.python_values import SCRIPTS
from fanfold.journal import codec, encryption, folder

Externalise = Callable[[Any], Any]
"""Gives what is stored in the place of a stream or a lazy array, which may be the same."""

_OBJECT_STORES = ("s3", "gs", "abfs")


class StoreError(Abort):
    """Another attempt, or another worker, may do better."""


class Placeholder:
    """Stands for a value of the parent that its items never look at."""


def default_url() -> str:
    return os.path.join(folder.home(), "store")


class Store:
    def __init__(self, url: str, run: str) -> None:
        keep_url_passwords(url)
        try:
            self._files, root = url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError, OSError) as error:
            raise UsageError(f"cannot use the store {url}: {error}") from None
        protocol = self._files.protocol
        protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        self.is_local, self._holds_objects = "file" in protocols, not protocols.isdisjoint(_OBJECT_STORES)
        self.url, self._root, self._run = root if self.is_local else url, posixpath.join(root, run), run

    def create(self) -> None:
        """A local folder that this makes is the user's alone."""
        with self._guarded():
            if self.is_local:
                os.makedirs(self.url, 0o700, exist_ok=True)
            if not self._holds_objects:
                self._files.makedirs(self._root, exist_ok=True)

    def write(self, key: str, data: bytes) -> None:
        """A reader sees all of it or nothing. Object stores promise that themselves."""
        path, data = f"{self._root}/{key}", encryption.seal(data, place=f"{self._run}/{key}", compress=False)
        with self._guarded():
            if self._holds_objects:
                self._files.pipe_file(path, data)
                return
            temporary = f"{self._root}/temporary-{os.urandom(8).hex()}"
            self._files.pipe_file(temporary, data)
            self._files.makedirs(posixpath.dirname(path), exist_ok=True)
            self._files.mv(temporary, path)

    def read(self, key: str) -> bytes | None:
        """Raises UsageError if it takes another key."""
        path = f"{self._root}/{key}"
        with self._guarded():
            try:
                sealed = bytes(self._files.cat_file(path))
            except FileNotFoundError:
                return None
        try:
            return encryption.unseal(sealed, place=f"{self._run}/{key}")
        except msgspec.DecodeError as error:
            raise Abort(f"{path} in the store is damaged or was tampered with: {error}") from None

    def keys_in(self, key: str) -> list[str]:
        with self._guarded(), suppress(FileNotFoundError):
            paths = self._files.ls(f"{self._root}/{key}", detail=False)
            return sorted(f"{key}/{posixpath.basename(path)}" for path in paths)
        return []

    def keys_ending(self, ending: str) -> list[str]:
        with self._guarded(), suppress(FileNotFoundError):
            paths = (path for path in self._files.find(self._root) if path.endswith(ending))
            return sorted(path.rpartition(f"/{posixpath.basename(self._root)}/")[2] for path in paths)
        return []

    def delete(self, key: str = "") -> None:
        with self._guarded(), suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{key}", recursive=True)

    def put(self, key: str, value: Any, *, shared: Sequence[Any] = (), upload: Externalise | None = None) -> int:
        """Gives its size. Objects in `shared` are stored as their positions there."""
        try:
            data = (_SharingPickler(upload, shared) if shared else _Pickler(upload)).dumps(value)
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise Abort(f"a value cannot be sent to another machine: {cause}") from None
        self.write(key, data)
        return len(data)

    def find(self, key: str, *, shared: Sequence[Any] = ()) -> Any:
        """None if it is not there."""
        data = self.read(key)
        try:
            return None if data is None else _Unpickler(data, self, shared).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise Abort(f"{self._root}/{key} in the store is damaged: {error}") from None

    def get(self, key: str, *, shared: Sequence[Any] = ()) -> Any:
        if (value := self.find(key, shared=shared)) is None:
            raise Abort(f"{self._root}/{key} is not in the store; the client and all workers need the same --store")
        return value

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            raise StoreError(f"the store {self.url} cannot be used: {error}") from None


class _Buffer(io.BytesIO):
    """Pickle keeps the interpreter's lock unless it calls Python code, and heartbeats would stop for a huge value."""

    def write(self, data: Any) -> int:
        return super().write(data)

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size)


def _the_store() -> None:
    """Stands in a pickle for the store that it is read from."""


class _Pickler(pickle.Pickler):
    def __init__(self, upload: Externalise | None) -> None:
        self._buffer, self._upload = _Buffer(), upload
        super().__init__(self._buffer, protocol=5)

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Store):
            return _the_store, ()
        if isinstance(value, ItemError):
            return _new_error, (type(value), value.args), vars(value)
        if not isinstance(value, Iterator | AsyncIterator | LazyArray):
            return NotImplemented
        if self._upload is not None and (stored := self._upload(value)) is not value:
            return _same, (stored,)
        return NotImplemented if isinstance(value, LazyArray) else (codec.Omitted, ())


def _same(value: Any) -> Any:
    return value


def _new_error(kind: type[ItemError], arguments: tuple[Any, ...]) -> ItemError:
    return kind.__new__(kind, *arguments)


class _SharingPickler(_Pickler):
    """Looks at every object, which takes several times as long."""

    def __init__(self, upload: Externalise | None, shared: Sequence[Any]) -> None:
        super().__init__(upload)
        referable = (dict, list, tuple, Placeholder)
        self._shared = {id(value): at for at, value in enumerate(shared) if isinstance(value, referable) and value}

    def persistent_id(self, value: Any) -> int | None:
        return self._shared.get(id(value))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, store: Store, shared: Sequence[Any]) -> None:
        super().__init__(_Buffer(data))
        self._store, self._shared = store, shared

    def find_class(self, module: str, name: str) -> Any:
        scripts = SCRIPTS if module == "__main__" else []  # The client ran as a script what is a module here.
        found = super().find_class(next((each.__name__ for each in scripts if hasattr(each, name)), module), name)
        return (lambda: self._store) if found is _the_store else found

    def persistent_load(self, reference: int) -> Any:
        return self._shared[reference]
