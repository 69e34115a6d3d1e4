"""The built-in functions, by topic. The catalog imports a module when it is needed."""

from fanfold.languages.starlang.library.catalog import FUNCTIONS

__all__ = ["FUNCTIONS"]
