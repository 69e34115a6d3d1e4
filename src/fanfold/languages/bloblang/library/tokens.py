"""Methods that sign and verify JSON Web Tokens, and that check a password against its hash."""

from __future__ import annotations

import re
import time
from functools import lru_cache
from typing import Any

from fanfold.base import limits
from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import bytewise
from fanfold.formats.json import parse_json
from fanfold.languages.bloblang.parameters import method
from fanfold.languages.bloblang.values import NUMBERS, escaped_json, to_text

_RESERVED_HEADERS = frozenset({"alg", "typ", "jku", "jwk", "x5u", "x5c", "x5t", "x5t#S256", "crit"})
_BCRYPT_BYTES = 72
"""bcrypt looks at no more of a password than this."""
_MOST_ARGON2_BYTES = 2048 * limits.MIB


@lru_cache(64)
def _algorithm_and_key(name: str, secret: str) -> tuple[Any, Any]:
    """PyJWT's algorithms are used without its encoder, which spells JSON otherwise and warns of each short secret."""
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm

    algorithm = jwt.get_algorithm_by_name(name)
    try:
        return algorithm, algorithm.prepare_key(secret)
    except (jwt.PyJWTError, UnsupportedAlgorithm, ValueError, TypeError):
        needed = "text that is not empty and not a PEM key" if name.startswith("HS") else "a key of that kind, as PEM"
        raise ItemError(f"`signing_secret` for {name} must be {needed}") from None


def _signature(name: str, secret: str, content: bytes) -> bytes:
    algorithm, key = _algorithm_and_key(name, secret)
    if hasattr(key, "public_numbers"):
        raise ItemError(f"`signing_secret` is a public key, and signing with {name} needs the private one")
    if not name.startswith("ES"):
        return bytes(algorithm.sign(content, key))
    from cryptography.hazmat.primitives.asymmetric.ec import ECDSA
    from jwt.utils import der_to_raw_signature

    # As in RFC 6979, so that an item which runs again makes the same token.
    return der_to_raw_signature(key.sign(content, ECDSA(algorithm.hash_alg(), deterministic_signing=True)), key.curve)


def _signed(name: str, secret: str, claims: dict[str, Any], headers: dict[str, Any]) -> str:
    from jwt.utils import base64url_encode

    header = {key: value for key, value in headers.items() if key not in _RESERVED_HEADERS}
    content = b".".join(base64url_encode(escaped_json(part)) for part in (header | {"alg": name, "typ": "JWT"}, claims))
    return (content + b"." + base64url_encode(_signature(name, secret, content))).decode()


def _verified(name: str, secret: str, token: str) -> dict[str, Any]:
    from jwt.utils import base64url_decode

    algorithm, key = _algorithm_and_key(name, secret)
    try:
        if not re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]*", token, re.ASCII):
            raise ValueError
        *parts, signature = map(base64url_decode, token.split("."))
        header, claims = map(parse_json, parts)
        if type(header) is not dict or type(claims) is not dict:
            raise ValueError
    except (ValueError, ItemError):
        raise _refused("token is malformed") from None
    if header.get("alg") != name:
        raise _refused(f"incorrect signing method: {to_text(header.get('alg'))[:20]}")
    public = key.public_key() if hasattr(key, "public_key") else key
    if not algorithm.verify(token.rpartition(".")[0].encode(), public, signature):
        raise _refused("token signature is invalid")
    _check_times(claims)
    return claims


def _check_times(claims: dict[str, Any]) -> None:
    if not NUMBERS.issuperset(type(claims.get(key, 0)) for key in ("exp", "nbf")):
        raise _refused("token has invalid claims: `exp` and `nbf` must be numbers")
    if "exp" in claims and claims["exp"] <= time.time():
        raise _refused("token has invalid claims: token is expired")
    if claims.get("nbf", 0) > time.time():
        raise _refused("token has invalid claims: token is not valid yet")


def _refused(cause: str) -> ItemError:
    return ItemError(f"failed to parse JWT string: {cause}")


def _declare_jwt(name: str) -> None:
    sign, parse = f"sign_jwt_{name.lower()}", f"parse_jwt_{name.lower()}"
    if name.startswith("HS"):
        signing_key = verifying_key = "a shared secret"
        example = Example(f'{{"sub": "ada"}}.{sign}("secret").{parse}("secret")', {"sub": "ada"})
        examples = example, example
    else:
        signing_key, verifying_key = "a private key in PEM", "a public key in PEM"
        examples = (
            Example(f'{{}}.{sign}("no key").catch("failed")', "failed"),
            Example(f'"a.b.c".{parse}("no key").catch("failed")', "failed"),
        )

    @method(sign, examples[0], doc=f"A JSON Web Token of these claims, signed by {name} with {signing_key}.")
    def sign_jwt(subject: dict[str, Any], signing_secret: str, headers: dict[str, Any] | None = None) -> str:
        return _signed(name, signing_secret, subject, headers or {})

    doc = f"The claims of a token that {verifying_key} verifies by {name}. Of the claims it checks `exp` and `nbf`."

    @method(parse, examples[1], doc=doc, impure=True)
    def parse_jwt(subject: str, signing_secret: str) -> dict[str, Any]:
        return _verified(name, signing_secret, subject)


for _family in ("HS", "RS", "ES"):
    for _bits in (256, 384, 512):
        _declare_jwt(f"{_family}{_bits}")


@method(
    "compare_bcrypt",
    Example('"tea".compare_bcrypt("$2b$04$f4nEVjNsLc7hog9iSJxlquMmJjFO973MhLxFPd6ji/K1aPAuTiZCu")', True),
)
@bytewise
def compare_bcrypt(subject: bytes, hashed_secret: bytes) -> bool:
    """Whether the text is the password that has this bcrypt hash."""
    import bcrypt

    if not re.fullmatch(rb"\$2[abxy]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z\d]{21}[.Oeu][./A-Za-z\d]{31}", hashed_secret):
        raise ItemError("`hashed_secret` is not a bcrypt hash")
    return bcrypt.checkpw(subject[:_BCRYPT_BYTES], hashed_secret)


@method("compare_argon2", Example('"tea".compare_argon2("$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ$JXvV2sMxC0Q")', True))
@bytewise
def compare_argon2(subject: bytes, hashed_secret: str) -> bool:
    """Whether the text is the password that has this Argon2 hash, which is written with its options."""
    from cryptography.exceptions import InvalidKey
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2i, Argon2id

    found = re.fullmatch(r"\$argon2(id|i)\$v=19\$m=(\d+),t=\d+,p=\d+(\$[A-Za-z\d+/]+){2}", hashed_secret, re.ASCII)
    if found is None:
        raise ItemError("`hashed_secret` is not a hash of argon2i or argon2id, version 19")
    if int(found[2]) * 1024 > _MOST_ARGON2_BYTES:
        raise ItemError(f"`hashed_secret` asks for more than {limits.named('memory', _MOST_ARGON2_BYTES)}")
    try:
        (Argon2id if found[1] == "id" else Argon2i).verify_phc_encoded(subject, hashed_secret)
    except InvalidKey:
        return False
    return True
