"""The variables that a flow reads are kept with its run, so that a resume needs nothing from the first command."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from fanfold.base.secrets import is_secret_name, keep_url_passwords, mask


class Environment(Mapping[str, str]):
    """The process's variables over those on record. Secrets are never among the latter."""

    def __init__(self, recorded: dict[str, str] | None = None) -> None:
        self.recorded = dict(recorded or {})
        self._values = {**self.recorded, **os.environ}

    def __getitem__(self, name: str) -> str:
        value = self._values[name]
        keep_url_passwords(value)
        if not is_secret_name(name) and mask(value) == value:
            self.recorded[name] = value
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def items(self):  # type: ignore[no-untyped-def]
        """Looking through them all is not reading them."""
        return self._values.items()
