"""Functions that read the exchange. Each is a `macro`: it takes expressions and gives the one that stands for it."""

from __future__ import annotations

from fanfold.base.declarations import Example
from fanfold.languages.starlang.context import StarlangContext
from fanfold.languages.starlang.exchange import header_value
from fanfold.languages.starlang.library.catalog import FUNCTIONS
from fanfold.languages.starlang.selectors import field
from fanfold.languages.starlang.streams import as_stream
from fanfold.languages.starlang.values import array_of, text_of
from fanfold.plan.build import call
from fanfold.plan.nodes import METADATA, Const, Expr, Slot


@FUNCTIONS("body", Example("body().id", 7, given={"id": 7}), macro=True)
def body(at: StarlangContext) -> Expr:
    """The body, which is also `payload`."""
    return at.body()


@FUNCTIONS("header", Example('header("tenant") default "none"', "none"), macro=True)
def header(at: StarlangContext, name: Expr) -> Expr:
    """The header of that name, in any case, or null."""
    return call(header_value, Slot(METADATA), call(text_of, name))


@FUNCTIONS("headers", Example("headers()", {}), macro=True)
def headers(at: StarlangContext) -> Expr:
    """Every header, as an object."""
    return Slot(METADATA)


@FUNCTIONS("property", Example('property("HelixSplitIndex")', None), macro=True)
def property_(at: StarlangContext, name: Expr) -> Expr:
    """The property of exactly that name, or null."""
    if isinstance(name, Const) and type(name.value) is str:
        return at.state.environment.property(name.value)
    return call(field, properties(at), call(text_of, name))


@FUNCTIONS("properties", Example("properties()", {}), macro=True)
def properties(at: StarlangContext) -> Expr:
    """Every property, as an object."""
    return at.state.environment.properties()


@FUNCTIONS("stream", Example("sum(stream([1, 2]))", 3), macro=True, passes_streams=True)
def stream(at: StarlangContext, array: Expr) -> Expr:
    """The array as a stream, for a streaming split. Any use but `map` and `filter` collects it again."""
    if not at.lazy:
        return call(array_of, array)
    at.state.may_stream = True
    return call(as_stream, array)
