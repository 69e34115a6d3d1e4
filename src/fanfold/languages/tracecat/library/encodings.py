"""JSON, YAML, URLs, base64, hashes and identifiers."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, unquote

from fanfold.base.declarations import Example
from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat, dump_json
from fanfold.base.located_yaml import read_yaml_data
from fanfold.base.traits import random
from fanfold.formats.json import compact_json, parse_json
from fanfold.functions import encodings, hashes, randomness
from fanfold.languages.tracecat.library.calling import function
from fanfold.languages.tracecat.values import to_plain


@function("serialize_json", Example("FN.serialize_json({'a': [1, None]})", '{"a":[1,null]}'), aliases=("serialize",))
def serialize_json(value: Any) -> str:
    """Compact JSON, with the keys in their order."""
    return compact_json(to_plain(value)).decode()


@function("prettify_json", Example("FN.prettify_json({'a': 'é'})", '{\n  "a": "\\u00e9"\n}'))
def prettify_json(value: Any) -> str:
    """JSON in ASCII, indented by two spaces."""
    return dump_json(to_plain(value), indent=2)


@function("deserialize_json", Example("FN.deserialize_json('[1, null]')", [1, None]))
def deserialize_json(text: str) -> Any:
    """The value of JSON text."""
    return parse_json(text)


@function("deserialize_ndjson", Example("FN.deserialize_ndjson(TRIGGER)", [{"a": 1}, 2], given='{"a":1}\n2\n'))
def deserialize_ndjson(text: str) -> list[Any]:
    """A JSON value for each line that is not blank."""
    return [parse_json(line) for line in text.split("\n") if line.strip()]


@function("is_json", Example("FN.is_json('NaN')", False))
def is_json(text: str) -> bool:
    """Whether the text is valid JSON."""
    try:
        parse_json(text)
    except ItemError:
        return False
    return True


@function("serialize_yaml", Example("FN.serialize_yaml({'b': [1], 'a': 'x'})", "a: x\nb:\n- 1\n"))
def serialize_yaml(value: Any) -> str:
    """YAML in block style, with sorted keys."""
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_exact(self, number: ExactFloat) -> yaml.ScalarNode:
            return self.represent_scalar("tag:yaml.org,2002:float", number.text)

    Dumper.add_representer(ExactFloat, Dumper.represent_exact)
    return yaml.dump(to_plain(value), Dumper=Dumper)


@function("deserialize_yaml", Example("FN.deserialize_yaml('a: [1, yes]')", {"a": [1, True]}))
def deserialize_yaml(text: str) -> Any:
    """The value of YAML text, which is read as a workflow file is: dates and keys stay text."""
    try:
        return read_yaml_data(text, yaml_1_1=True)
    except FlowError as error:
        found = error.diagnostics[0]
        raise ItemError(f"{found.message} (line {found.span.line if found.span else 1})") from None


@function("url_encode", Example("FN.url_encode('a b/c')", "a%20b%2Fc"))
def url_encode(value: Any, safe: str = "") -> str:
    """The value as percent-encoded UTF-8, but for the characters in `safe`."""
    return quote(str(value), safe=safe)


@function("url_decode", Example("FN.url_decode('a%20b+c')", "a b+c"))
def url_decode(text: str) -> str:
    """Decodes percent-encoded text. A `+` stays."""
    return unquote(text)


@function("raw_url", Example("FN.raw_url('a/b?c=1')", "a/b?c=1"))
def raw_url(value: Any) -> str:
    """The value as text. A template that ends in it is placed in a URL without being percent-encoded."""
    return str(value)


def _base64(scheme: str, description: str, text: str, encoded: str) -> None:
    @function(f"to_{scheme}", Example(f"FN.to_{scheme}('{text}')", encoded), doc=f"UTF-8 text as {description}.")
    def encode(text: str) -> str:
        return encodings.encode(scheme, text.encode())

    @function(f"from_{scheme}", Example(f"FN.from_{scheme}('{encoded}')", text), doc=f"UTF-8 text from {description}.")
    def decode(text: str) -> str:
        return encodings.decode(scheme, text.encode()).decode()


_base64("base64", "base64, with padding", "ok?!", "b2s/IQ==")
_base64("base64url", "URL-safe base64, with padding", "ok?!", "b2s_IQ==")


def _hash(algorithm: str, start_for_abc: str) -> None:
    example = Example(f"FN.slice(FN.hash_{algorithm}('abc'), 0, 8)", start_for_abc)

    @function(f"hash_{algorithm}", example, doc=f"The {algorithm.upper()} digest of UTF-8 text, in lower-case hex.")
    def hex_digest(text: str) -> str:
        return hashes.digest(algorithm, text.encode()).hex()


_hash("md5", "90015098")
_hash("sha1", "a9993e36")
_hash("sha256", "ba7816bf")
_hash("sha512", "ddaf35a1")


@function("uuid4", Example("FN.length(FN.uuid4())", 36), impure=True)
@random
def uuid4() -> str:
    """A random UUID."""
    return randomness.uuid4()
