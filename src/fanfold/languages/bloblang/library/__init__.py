"""Every function and method, by topic. Importing a module declares its entries in the catalogs."""

from fanfold.languages.bloblang.library import (
    arrays,
    control,
    conversions,
    encodings,
    generators,
    message,
    numbers,
    objects,
    patterns,
    printf,
    text,
    times,
    urls,
)

__all__ = [
    "arrays",
    "control",
    "conversions",
    "encodings",
    "generators",
    "message",
    "numbers",
    "objects",
    "patterns",
    "printf",
    "text",
    "times",
    "urls",
]
