"""TLS settings, the same for every connector."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from fanfold.base.errors import Abort

if TYPE_CHECKING:
    from ssl import SSLContext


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

    def context(self) -> SSLContext:
        """Gives these settings for a client that uses Python's own TLS."""
        import ssl
        from tempfile import NamedTemporaryFile

        try:
            roots = self.roots.read().decode("ascii", "ignore") if self.roots else None
            context = ssl.create_default_context(cadata=roots)
            if self.certificate is not None:
                with NamedTemporaryFile() as file:  # It reads a key only from a file.
                    file.write(b"\n".join(pem.read() for pem in (self.certificate, self.key) if pem))
                    file.flush()
                    context.load_cert_chain(file.name, password=b"")
        except (ssl.SSLError, ValueError):
            raise Abort("the TLS settings need certificates as PEM, and a key that fits and has no password") from None
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
