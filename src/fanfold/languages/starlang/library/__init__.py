"""The built-in functions. Importing a module declares its functions."""

from fanfold.languages.starlang.library import arrays, exchange, general, numbers, objects, strings
from fanfold.languages.starlang.library.catalog import FUNCTIONS

__all__ = ["FUNCTIONS", "arrays", "exchange", "general", "numbers", "objects", "strings"]
