"""Bloblang. A body is `bytes` when it is raw, and otherwise a structured value, in which a `str` is a JSON string."""

from fanfold.base.declarations import Catalog
from fanfold.languages.bloblang.context import BATCH, BATCH_INDEX, ERROR_SOURCE, MessageSlots, Uses
from fanfold.languages.bloblang.error_texts import error_text
from fanfold.languages.bloblang.language import (
    Bloblang,
    Interpolation,
    InterpolationPart,
    LoweredMapping,
    LoweredQuery,
    Mapped,
)
from fanfold.languages.bloblang.parameters import function, method, usage
from fanfold.languages.bloblang.values import BODIES, DELETED, NOTHING, body_bytes, body_value, metadata_text

__all__ = [
    "BATCH",
    "BATCH_INDEX",
    "BODIES",
    "DELETED",
    "ERROR_SOURCE",
    "NOTHING",
    "Bloblang",
    "Interpolation",
    "InterpolationPart",
    "LoweredMapping",
    "LoweredQuery",
    "Mapped",
    "MessageSlots",
    "Uses",
    "body_bytes",
    "body_value",
    "catalogs",
    "error_text",
    "metadata_text",
    "usage",
]


def catalogs() -> tuple[Catalog, ...]:
    return function, method
