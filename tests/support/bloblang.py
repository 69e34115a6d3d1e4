"""Runs Bloblang on one message, below the pipeline dialect."""

from fanfold.compiler.program import Compiler
from fanfold.formats.json import parse_json
from fanfold.languages.bloblang import BATCH, BATCH_INDEX, DELETED, Bloblang, body_bytes
from fanfold.plan.nodes import BODY, ERROR, METADATA, Do, Lambda, TupleOf
from fanfold.runtime.items import Item


def language(**options):
    return Bloblang(evaluate=Compiler().evaluate, **options)


def function_of(expression):
    """Takes a body and its metadata, and optionally the batch that it is the first of."""
    compiled = Compiler().evaluate(Lambda((BODY, METADATA, ERROR, BATCH, BATCH_INDEX), expression))

    def run(body=b"", metadata=None, batch=None):
        metadata = metadata or {}
        return compiled(body, metadata, None, batch or [Item(body, metadata, None, None)], 0)

    return run


def mapping_of(text, **options):
    """Gives the new body and metadata."""
    mapped = language(**options).mapped(text)
    return function_of(Do(mapped.steps, TupleOf((mapped.body, mapped.metadata))))


def evaluate(text, body=b"", metadata=None, **options):
    """The value of root, as a reader of the output would see it."""
    mapped = language(**options).mapped(text)
    value = function_of(Do(mapped.steps, mapped.value))(body, metadata)
    return value if value is DELETED or isinstance(value, str | bytes) else parse_json(body_bytes(value))
