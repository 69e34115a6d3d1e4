"""AES in the modes `ctr`, `gcm`, `ofb` and `cbc`. Nothing is padded."""

from __future__ import annotations

from typing import Any

from fanfold.base.errors import ItemError

AES_MODES = ("ctr", "gcm", "ofb", "cbc")


def aes(mode: str, key: bytes, iv: bytes, data: bytes, *, encrypt: bool) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers import Cipher, aead, algorithms

    try:
        if mode == "gcm":
            sealed = aead.AESGCM(key)
            return (sealed.encrypt if encrypt else sealed.decrypt)(iv, data, None)
        cipher = Cipher(algorithms.AES(key), _mode(mode)(iv))
        stream = cipher.encryptor() if encrypt else cipher.decryptor()
        return bytes(stream.update(data) + stream.finalize())
    except InvalidTag:
        raise ItemError("cannot decrypt: the key or iv is wrong, or the data was changed") from None
    except ValueError as error:
        raise ItemError(f"cannot {'encrypt' if encrypt else 'decrypt'}: {error}") from None


def _mode(name: str) -> Any:
    from cryptography.hazmat.decrepit.ciphers.modes import OFB
    from cryptography.hazmat.primitives.ciphers.modes import CBC, CTR

    return {"ctr": CTR, "ofb": OFB, "cbc": CBC}[name]
