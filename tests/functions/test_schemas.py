"""A value that jsonschema-rs passes is one that jsonschema would pass."""

import json

import pytest

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.formats.json import parse_json
from fanfold.functions import schemas

VALUES = [None, True, 0, 1, 1.0, 0.07, 2**70, ExactFloat("1.00000000000000000001"), "", "a\n", "٣", "😀", "a@b", b"a"]
VALUES += ["2024-02-30", [], [1, 1.0], [1, True], ["a"], {}, {"a": 1}, {"a": "x", "b": 2}, {"pattern": 1}]
SCHEMAS = [
    *({"type": kind} for kind in ("integer", "number", "string", "boolean", "array")),
    *({"format": name} for name in ("date", "email", "uri", "uuid", "unknown")),
    *({"pattern": pattern} for pattern in ("^a$", r"\d", r"^\S$")),
    *({"multipleOf": 0.01}, {"maximum": 1}, {"enum": [1, [1, 1]]}, {"const": 1}, {"maxLength": 1}),
    *({"uniqueItems": True}, {"contains": {"type": "string"}}, {"dependencies": {"a": ["b"]}}),
    *({"dependentRequired": {"a": ["b"]}}, {"prefixItems": [{"type": "string"}]}, {"propertyNames": {"pattern": "a"}}),
    {"properties": {"pattern": {"type": "string"}, "a": {}}, "required": ["a"], "additionalProperties": False},
    {"$ref": "#/definitions/text", "maxLength": 0},
    {"$ref": "#/definitions/missing"},
    {"contentMediaType": "application/json"},
]
DRAFTS = {
    "4": "http://json-schema.org/draft-04/schema#",
    "7": "http://json-schema.org/draft-07/schema#",
    "2020": "https://json-schema.org/draft/2020-12/schema",
}


def verdicts(text):
    validate = schemas.schema_validator.__wrapped__(text)
    for value in VALUES:
        try:
            yield validate(value)
        except Exception as error:
            yield str(error)


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize("keyword", ["not", "allOf"])
def test_the_verdicts_are_those_of_jsonschema_alone(draft, keyword, monkeypatch):
    top = {"$schema": DRAFTS[draft], "definitions": {"text": {"type": "string"}}}
    texts = [json.dumps(top | {keyword: schema if keyword == "not" else [schema]}) for schema in SCHEMAS]
    quick = {text: list(verdicts(text)) for text in texts}
    monkeypatch.setattr(schemas, "_quick_test", lambda *_: None)
    for text in texts:
        assert quick[text] == list(verdicts(text)), text


def test_a_valid_value_is_not_copied_for_jsonschema(monkeypatch):
    validate = schemas.schema_validator('{"properties": {"a": {"pattern": "^x", "format": "email"}}}')
    with pytest.raises(ItemError, match="a: 'y@z' does not match"):
        validate({"a": "y@z"})
    monkeypatch.delattr(schemas, "compact_json")
    validate({"a": "x@z"})


@pytest.mark.parametrize(
    ("step", "multiples", "others"),
    [
        ("0.01", ["19.99", "0.07", "-4.35", "0", "3", "1e999999999", '"text"'], ["1.005", "1e-999999999"]),
        ("0.1", ["0.3", "1" + "0" * 400], ["0.30000000000000004", "0.10000000000000000001"]),
        ("2.5", ["7.5", "10", "1e2"], ["1", "0.25"]),
        ("3", ["9.0", "0.0", "9007199254740993"], ["9007199254740992", "1e30", "0.3"]),
    ],
)
@pytest.mark.parametrize("beside", ["", ', "patternProperties": {}'], ids=["both libraries", "jsonschema alone"])
def test_a_multiple_is_judged_as_the_numbers_are_written(step, multiples, others, beside):
    validate = schemas.schema_validator(
        f'{{"$schema": "{DRAFTS["7"]}", "multipleOf": {step}, "items": {{"$ref": "#"}}{beside}}}'
    )
    for form in ("{}", "[{}]"):
        for text in multiples:
            validate(parse_json(form.format(text)))
        for text in others:
            with pytest.raises(ItemError, match=f"is not a multiple of {step}"):
                validate(parse_json(form.format(text)))
