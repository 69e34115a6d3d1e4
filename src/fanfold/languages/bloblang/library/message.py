"""Functions that read the message, its batch, the mapping's variables and the machine."""

from __future__ import annotations

import os
from functools import cache, partial
from typing import Any, TypeGuard

from fanfold.base import limits
from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.secrets import keep_named_variable
from fanfold.base.sources import note_file, note_variable
from fanfold.base.spans import Span
from fanfold.base.traits import inline, pure
from fanfold.formats.json import parse_json
from fanfold.languages.bloblang.context import BATCH, BATCH_INDEX, ERROR_SOURCE, BloblangContext, Uses
from fanfold.languages.bloblang.error_texts import error_text
from fanfold.languages.bloblang.parameters import BoolExpr, CallSite, StringExpr, function
from fanfold.languages.bloblang.paths import field, find, split_path
from fanfold.languages.bloblang.terms import Term, constant, fold
from fanfold.languages.bloblang.values import NOTHING, body_bytes, metadata_text
from fanfold.plan.build import FALSE, NULL, call, is_not
from fanfold.plan.nodes import Const, DictOf, Expr, Slot

_NO_TEXT = Const("")


@function("content", Example("content().string()", "raw text", given=b"raw text"))
def content(site: CallSite) -> Term:
    """The message's body as bytes, whatever `this` is."""
    return Term(call(body_bytes, site.context.message.body), bytes)


@function("json", Example('json("a.b")', 1, given={"a": {"b": 1}}))
def json(site: CallSite, path: StringExpr = _NO_TEXT) -> Term:
    """The value at a dotted path of the message, whatever `this` is."""
    value, segments = site.context.message.document(site.span), fold(split_path, site.span, path)
    site.context.uses.reads.add(("body", *(segments.value if isinstance(segments, Const) else ())))
    if not isinstance(segments, Const) or "*" in segments.value or len(segments.value) > 8:
        return Term(call(find, value, segments))
    for segment in segments.value:
        value = call(field, value, Const(segment))
    return Term(value)


@pure
@inline("{0}.get({1})", None, None, when="{1}")
def _metadata_value(metadata: dict[str, Any], key: str) -> Any:
    return metadata.get(key) if key else metadata


@pure
@inline("{0}.get({1}, '')", None, None)
def _value_or_empty(metadata: dict[str, Any], key: str) -> Any:
    return metadata.get(key, "")


@pure
@inline("{0} or None", str)
def _text_or_null(value: Any) -> str | None:
    return metadata_text(value) or None


@pure
def _metadata_text(metadata: dict[str, Any], key: str) -> Any:
    if not key:
        return {name: metadata_text(value) for name, value in metadata.items()}
    return _text_or_null(_value_or_empty(metadata, key))


def read_metadata(context: BloblangContext, metadata: Expr, key: Expr, *, as_text: bool = False) -> Term:
    _note_read(context.uses, key)
    if as_text and isinstance(key, Const) and key.value:
        return Term(call(_text_or_null, call(_value_or_empty, metadata, key)))
    return Term(call(_metadata_text if as_text else _metadata_value, metadata, key))


def _note_read(uses: Uses, key: Expr) -> None:
    uses.reads.add(("metadata", key.value) if isinstance(key, Const) and key.value else ("metadata",))


@function("metadata", Example('meta n = 1\nroot = [metadata("n"), @n]', [None, 1]))
def metadata(site: CallSite, key: StringExpr = _NO_TEXT) -> Term:
    """A metadata value as the message had it before this mapping, or with no key all of them."""
    return read_metadata(site.context, site.context.message.metadata, key)


@function("meta", Example('meta("missing")', None))
def meta(site: CallSite, key: StringExpr = _NO_TEXT) -> Term:
    """As `metadata`, but always as text. Empty text is null."""
    return read_metadata(site.context, site.context.message.metadata, key, as_text=True)


@function("root_meta", Example('meta n = 1\nroot = root_meta("n")', "1"))
def root_meta(site: CallSite, key: StringExpr = _NO_TEXT) -> Term:
    """As `meta`, but with this mapping's own writes."""
    return read_metadata(site.context, site.context.frame.metadata, key, as_text=True)


@pure
def _defined(value: Any, name: Any) -> Any:
    if value is NOTHING:
        raise ItemError(f"the variable `{name}` is not set")
    return value


@pure
def _look_up(variables: dict[str, Any], name: str) -> Any:
    return _defined(variables.get(name, NOTHING), name)


def read_variable(context: BloblangContext, name: str, span: Span) -> Term:
    term = context.frame.variables.get(name, constant(NOTHING))
    if name in context.frame.known.defined:
        return term
    return Term(call(_defined, term.expr, Const(name), span=span), term.kind, computed=term.computed)


@function("var", Example('let "a b" = 5\nroot = var("a b")', 5))
def var(site: CallSite, name: StringExpr) -> Term:
    """The value of a variable."""
    if isinstance(name, Const):
        return read_variable(site.context, name.value, site.span)
    variables = DictOf(tuple((Const(key), term.expr) for key, term in site.context.frame.variables.items()))
    return Term(call(_look_up, variables, name, span=site.span), computed=True)


def _error(site: CallSite) -> Expr:
    site.context.uses.errors = True
    return site.context.message.error


@function("error", Example("error()", None))
def error(site: CallSite) -> Term:
    """Why an earlier step failed on this message, or null."""
    return Term(call(error_text, _error(site)))


@function("errored", Example("errored()", False))
def errored(site: CallSite) -> Term:
    """Whether an earlier step failed on this message."""
    return Term(is_not(_error(site), NULL), bool)


def _error_source(error: ItemError | None, part: str) -> Any:
    return getattr(error, ERROR_SOURCE, {}).get(part)


def _declare_error_source(suffix: str, part: str, described: str) -> None:
    name = f"error_source_{suffix}"

    @function(
        name, Example(f"{name}()", None), doc=f"The {described} of the step that failed on this message, or null."
    )
    def error_source(site: CallSite) -> Term:
        return Term(call(_error_source, _error(site), Const(part)))


for _part in ("name", "label", "path"):
    _declare_error_source(_part, _part, _part)
_declare_error_source("type", "name", "kind, such as `http`,")


def batch_of(site: CallSite) -> Expr:
    site.context.uses.batch = True
    return Slot(BATCH)


@function("batch_index", Example("batch_index()", 0))
def batch_index(site: CallSite) -> Term:
    """The message's position in its batch, from 0."""
    batch_of(site)
    return Term(Slot(BATCH_INDEX), int)


@function("batch_size", Example("batch_size()", 1))
def batch_size(site: CallSite) -> Term:
    """How many messages the batch has."""
    return Term(call(len, batch_of(site)), int)


@function("tracing_id", Example("tracing_id()", "0" * 32))
def tracing_id() -> str:
    """The id of the message's trace. Messages carry no trace, so it is all zeros."""
    return "0" * 32


@function("tracing_span", Example("tracing_span()", None))
def tracing_span() -> Any:
    """The message's tracing span. Messages carry no trace, so it is null."""


@function("flow_id", Example("flow_id()", ""))
def flow_id() -> str:
    """The id that Bento gives a message in a traced stream. Messages carry no trace, so it is empty."""
    return ""


def _folder(site: CallSite) -> str:
    if site.context.folder is None:
        raise flow_error("it may not read files, the environment or the host's name", site.span)
    return site.context.folder


def _read_environment(environment: Any, name: str, _: bool) -> Any:
    value = environment.get(name)
    if value:
        keep_named_variable(name, value)
    return value


@function("env", Example('env("NO_SUCH_VARIABLE")', None))
def env(site: CallSite, name: StringExpr, no_cache: BoolExpr = FALSE) -> Term:
    """An environment variable, or null if it is not set."""
    _folder(site)
    if isinstance(name, Const):
        note_variable(name.value, site.span)
    return _once_if_constant(site, partial(_read_environment, site.context.host.environment), name, no_cache)


def _read_file(folder: str, path: str, _: bool) -> bytes:
    try:
        with open(os.path.join(folder, path), "rb") as file:
            if os.fstat(file.fileno()).st_size > limits.RECORD_BYTES:
                raise ItemError(f"`{path}` is too large to hold in memory")
            return file.read()
    except OSError as error:
        raise ItemError(f"cannot read `{path}`: {error.strerror}") from None


def _once_if_constant(site: CallSite, read: Any, name: Expr, no_cache: Expr) -> Term:
    """The value stays out of the generated source, which can be shown."""
    return Term(call(cache(read) if _is_read_once(name, no_cache) else read, name, no_cache, span=site.span))


def _is_read_once(name: Expr, no_cache: Expr) -> TypeGuard[Const]:
    return isinstance(name, Const) and isinstance(no_cache, Const) and not no_cache.value


def _file_in(folder: str, site: CallSite, path: Expr, no_cache: Expr) -> Term:
    if _is_read_once(path, no_cache):
        note_file(os.path.join(folder, str(path.value)), site.span)
    return _once_if_constant(site, partial(_read_file, folder), path, no_cache)


@function("file", Example('file("no-such-file").catch("missing")', "missing"))
def file(site: CallSite, path: StringExpr, no_cache: BoolExpr = FALSE) -> Term:
    """A file's bytes. A relative path starts at the working directory."""
    _folder(site)
    return _file_in("", site, path, no_cache)


@function("file_rel", Example('file_rel("no-such-file").catch("missing")', "missing"))
def file_rel(site: CallSite, path: StringExpr, no_cache: BoolExpr = FALSE) -> Term:
    """A file's bytes. A relative path starts at the folder of the mapping's file."""
    return _file_in(_folder(site), site, path, no_cache)


@function("file_rel_json", Example('file_rel_json("no-such-file").catch("missing")', "missing"))
def file_rel_json(site: CallSite, path: StringExpr) -> Term:
    """The JSON value in a file, which is found as for `file_rel`. With a constant path it is read and parsed once."""
    parse = cache(parse_json) if isinstance(path, Const) else parse_json
    return Term(call(parse, file_rel(site, path).expr, span=site.span))


@function("hostname", Example("hostname().type()", "string"))
def hostname(site: CallSite) -> Term:
    """The name of this machine."""
    from socket import gethostname

    _folder(site)
    return Term(call(gethostname), str)
