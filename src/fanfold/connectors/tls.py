"""TLS settings, the same for every connector."""

from __future__ import annotations

from msgspec import Struct

from fanfold.base.errors import Abort


class Pem(Struct, frozen=True):
    """Certificates or a key: the text itself, or the file that holds it."""

    text: str = ""
    file: str = ""

    def read(self) -> bytes:
        if not self.file:
            return self.text.encode()
        try:
            with open(self.file, "rb") as file:
                return file.read()
        except OSError as error:
            raise Abort(f"cannot read the TLS file {self.file}: {error.strerror}") from None


class Tls(Struct, frozen=True, kw_only=True):
    verify: bool = True
    roots: Pem | None = None
    """Trusted in place of the system's."""
    certificate: Pem | None = None
    key: Pem | None = None
