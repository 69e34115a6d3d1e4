"""Processors that rewrite or check one message's content."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from fanfold.base.declarations import Example, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Settings
from fanfold.base.sources import folder_of, note_file
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.steps import new_slot, per_message, removing
from fanfold.formats.compression import compress, decompress
from fanfold.formats.json import sorted_json
from fanfold.languages.bloblang import DELETED, LoweredMapping, body_bytes, body_value
from fanfold.plan.build import call, is_
from fanfold.plan.nodes import BODY, METADATA, Const, Drop, If, Set, Slot, Steps

CONTENT = call(body_bytes, Slot(BODY))
VALUE = call(body_value, Slot(BODY))
_AS_WRITTEN = frozenset({str, int, bool, type(None)})

WrittenAlgorithm = Literal["gzip", "pgzip", "zlib", "flate", "snappy", "lz4", "zstd"]
Algorithm = Literal[WrittenAlgorithm, "bzip2"]


@PROCESSORS(
    "mapping",
    Example("root.twice = this.n * 2", [{"twice": 4}], {"n": 2}),
    aliases=("bloblang",),
    takes=str,
    simulated=[
        Usage("[mapping: 'root = if <unwanted> { deleted() }']", "drops"),
        Usage("[mapping: 'root = if <broken> { throw(\"a bug\") }']"),
    ],
)
def mapping(text: str, component: Component) -> Steps:
    """Builds a new message with Bloblang. If that fails, the body and metadata stay as they were."""
    return _mapping(component.flow.bloblang.mapping(text), component)


@PROCESSORS(
    "mutation",
    Example("root.twice = this.n * 2", [{"n": 2, "twice": 4}], {"n": 2}),
    takes=str,
    simulated=[Usage("[mutation: root.serial_<name> = counter()]", "races")],
)
def mutation(text: str, component: Component) -> Steps:
    """Changes the message with Bloblang: `root` starts as the body."""
    return _mapping(component.flow.bloblang.mutation(text), component)


def _mapping(program: LoweredMapping, component: Component) -> Steps:
    steps = removing(component, program.steps, reads_errors=program.uses.errors)
    return per_message(replace(component, statements=program.statements), *steps)


@PROCESSORS("noop", Example("{}", [1], 1))
class Noop(Settings, frozen=True, kw_only=True):
    """Does nothing."""

    def lower(self, component: Component) -> Steps:
        return ()


@PROCESSORS("compress", simulated=[Usage("[compress: {algorithm: gzip}, decompress: {algorithm: gzip}]")])
class CompressProcessor(Settings, frozen=True, kw_only=True):
    """Compresses the body."""

    algorithm: Annotated[WrittenAlgorithm, Doc("The format. `flate` is raw deflate.")]
    level: Annotated[int, Doc("The compression level; -1 is the algorithm's default.")] = -1

    def lower(self, component: Component) -> Steps:
        packed = call(compress, Const(self.algorithm), CONTENT, Const(max(self.level, -1)), span=component.span)
        return per_message(component, Set(BODY, packed))


@PROCESSORS("decompress", simulated=[Usage("[compress: {algorithm: zlib}, decompress: {algorithm: zlib}]")])
class DecompressProcessor(Settings, frozen=True, kw_only=True):
    """Decompresses the body."""

    algorithm: Annotated[Algorithm, Doc("The format. `flate` is raw deflate.")]

    def lower(self, component: Component) -> Steps:
        return per_message(component, Set(BODY, call(decompress, Const(self.algorithm), CONTENT, span=component.span)))


@PROCESSORS("json_schema", Example("""schema: '{"type": "number"}'""", [1], 1))
class JsonSchema(Settings, frozen=True, kw_only=True):
    """Fails a message that does not satisfy a JSON Schema."""

    schema: Annotated[str, Doc("The schema, as JSON text.")] = ""
    schema_path: Annotated[str, Doc("The schema as a `file://` URL, relative to the working folder or the flow's.")] = (
        ""
    )

    def lower(self, component: Component) -> Steps:
        from fanfold.functions.schemas import schema_validator

        if not self.schema and not self.schema_path:
            raise flow_error("give `schema` or `schema_path`", component.span)
        key = "schema_path" if self.schema_path else "schema"
        try:
            validate = schema_validator(
                self._read(component.flow.options.folder) if self.schema_path else str(self.schema)
            )
        except (ItemError, OSError, UnicodeError) as error:
            raise flow_error(f"cannot use this schema: {error}", self.span(key)) from None
        return per_message(component, Set(None, call(validate, VALUE, span=component.span)))

    def _read(self, folder: str) -> str:
        if not self.schema_path.startswith("file://"):
            raise flow_error(
                "a schema is read only from a file", self.span("schema_path"), "start the path with file://"
            )
        path = self.schema_path.removeprefix("file://")
        path = path if os.path.exists(path) else os.path.join(folder_of(self.schema_path, folder), path)
        note_file(path)
        with open(path, encoding="utf-8-sig") as file:
            return file.read()


@PROCESSORS("jq", Example("query: .items[].n", [[1, 2]], {"items": [{"n": 1}, {"n": 2}]}))
class Jq(Settings, frozen=True, kw_only=True):
    """Runs a jq query. No result deletes the message, and several become one array. `$metadata` is bound."""

    query: Annotated[str, Doc("The query.")]
    raw: Annotated[bool, Doc("Give it the body as one string, and not as JSON.")] = False
    output_raw: Annotated[bool, Doc("Join the results as raw content, with strings unquoted.")] = False

    def lower(self, component: Component) -> Steps:
        result, given = new_slot("result"), call(_as_text, CONTENT) if self.raw else VALUE
        results = call(self._compile(), given, Slot(METADATA), span=self.span("query"))
        return per_message(
            component,
            Set(result.name, call(_raw_results if self.output_raw else _results, results)),
            If(is_(result, Const(DELETED)), removing(component, (Drop(),))),
            Set(BODY, result),
        )

    def _compile(self) -> Callable[[Any, Any], list[Any]]:
        from fanfold.functions.queries import compile_jq

        try:
            return compile_jq(str(self.query))
        except ValueError as error:
            raise flow_error(str(error).splitlines()[0].removesuffix(":"), self.span("query")) from None


def _as_text(content: bytes) -> str:
    return content.decode(errors="replace")


def _results(results: list[Any]) -> Any:
    return results if len(results) > 1 else next(iter(results), DELETED)


def _raw_results(results: list[Any]) -> Any:
    pieces = [result.encode() if isinstance(result, str) else sorted_json(result) for result in results]
    return b"".join(pieces) if pieces else DELETED


@PROCESSORS("jmespath", Example("query: items[].n", [[1, 2]], {"items": [{"n": 1}, {"n": 2}]}))
class JmesPath(Settings, frozen=True, kw_only=True):
    """Replaces the body by the result of a JMESPath query, which is null if nothing matches."""

    query: Annotated[str, Doc("The query.")]

    def lower(self, component: Component) -> Steps:
        from fanfold.functions.queries import compile_jmespath

        try:
            search = compile_jmespath(str(self.query))
        except ValueError as error:
            raise flow_error(str(error).splitlines()[0].removesuffix(":"), self.span("query")) from None
        return per_message(component, Set(BODY, call(_respelled, call(search, VALUE, span=self.span("query")))))


def _respelled(value: Any) -> Any:
    """A computed whole number is written without a fraction."""
    if isinstance(value, dict):
        return {key: entry if type(entry) in _AS_WRITTEN else _respelled(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [entry if type(entry) in _AS_WRITTEN else _respelled(entry) for entry in value]
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value
