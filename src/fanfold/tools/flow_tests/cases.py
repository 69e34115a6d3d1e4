"""The format of tests: Benthos's, with additions for calls and for the other dialects."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Struct

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.durations import parse_seconds
from fanfold.base.errors import UsageError
from fanfold.base.flow_files import EXTENSIONS, TEST_SUFFIXES, is_test_file, yaml_files
from fanfold.base.located_yaml import Map, read_yaml
from fanfold.base.settings import Doc, Parsed, Range, Settings, read
from fanfold.base.sources import python_flow_named, read_source
from fanfold.base.spans import SourceText
from fanfold.tools.file_kinds import kind_of_file


class InputMessage(Settings, frozen=True, kw_only=True):
    content: Annotated[str, Doc("Raw content.")] = ""
    json_content: Annotated[Any, Doc("A value, in place of `content`.")] = None
    file_content: Annotated[str | None, Doc("A file, beside the test's, that holds the content.")] = None
    metadata: Annotated[dict[str, Any], Doc("A pipeline's metadata, or Helix's headers.")] = {}


class Conditions(Settings, frozen=True, kw_only=True):
    """What must hold of one message."""

    content_equals: Annotated[str | None, Doc("The content is this text.")] = None
    content_matches: Annotated[str | None, Doc("This regular expression is found in the content.")] = None
    json_equals: Annotated[Any, Doc("The content is this JSON value.")] = None
    json_contains: Annotated[Any, Doc("It has at least these fields, and arrays that start like these.")] = None
    metadata_equals: Annotated[dict[str, Any], Doc("These keys have these values.")] = {}
    bloblang: Annotated[str | None, Doc("This Bloblang gives true.")] = None
    file_equals: Annotated[str | None, Doc("The content is that of this file, beside the test's.")] = None
    file_json_equals: Annotated[str | None, Doc("`json_equals`, with the value in a file.")] = None
    file_json_contains: Annotated[str | None, Doc("`json_contains`, with the value in a file.")] = None
    error_contains: Annotated[str | None, Doc("The message failed, with this in its error.")] = None


class CallConditions(Conditions, frozen=True, kw_only=True):
    """What must hold of one request. Its headers are the metadata."""

    method: Annotated[str | None, Doc("The HTTP method.")] = None
    to: Annotated[str | None, Doc("The URL, path or topic.")] = None


def _delay(text: str) -> float:
    return float("inf") if text == "never" else parse_seconds(text)


class MockReply(Settings, frozen=True, kw_only=True):
    body: Annotated[Any, Doc("Text, or a value that is sent as JSON.")] = None
    status: Annotated[int, Doc("The HTTP status."), Range(100, 599)] = 200
    headers: Annotated[dict[str, str], Doc("The HTTP headers.")] = {}
    after: Annotated[float, Parsed(_delay), Doc("How long it takes on the fake clock: `20ms`, or `never`.")] = 0
    error: Annotated[str | None, Doc("In place of a reply, the call fails with this cause.")] = None
    when: Annotated[str, Doc("It is only for requests that have this text in their URL or body.")] = ""


class Mock(Settings, frozen=True, kw_only=True):
    reply: Annotated[MockReply | None, Doc("The answer to every call.")] = None
    replies: Annotated[
        list[MockReply], Doc("Each call gets the first unused reply that matches it. The last repeats.")
    ] = []


class FlowTest(Settings, frozen=True, kw_only=True):
    """One test."""

    name: Annotated[str, Doc("What it shows.")]
    environment: Annotated[dict[str, str], Doc("Environment variables, which override those of the process.")] = {}
    mocks: Annotated[
        dict[str, dict[str, Any]],
        Doc("By a step's name, `reply` or `replies`. Or, by a label or JSON pointer, a processor in its place."),
    ] = {}
    input: Annotated[Any, Doc("One record, as a value.")] = None
    input_batch: Annotated[list[InputMessage], Doc("One batch. Outside pipelines, a record each.")] = []
    input_batches: Annotated[list[list[InputMessage]], Doc("Batches, in turn, which share the flow's state.")] = []
    output: Annotated[
        list[Conditions] | Conditions | None, Doc("Each message at the end. None may have failed, unless it says so.")
    ] = None
    output_batches: Annotated[list[list[Conditions]], Doc("The same, batch by batch.")] = []
    calls: Annotated[
        dict[str, int | list[CallConditions]], Doc("By a step's name, how many requests it sends, or each of them.")
    ] = {}
    failed_items: Annotated[int | None, Doc("How many items fail, tolerated ones included."), Range(0)] = None
    target_processors: Annotated[str, Doc("Pipelines: a label or JSON pointer, which may follow `other.yaml#`.")] = (
        "/pipeline/processors"
    )
    target_mapping: Annotated[str, Doc("Pipelines: a Bloblang file to test, in place of processors.")] = ""
    workflow: Annotated[
        str | None, Doc("Helix: the id of the workflow, by default the first. Python: the name of the flow.")
    ] = None
    secrets: Annotated[dict[str, dict[str, str]], Doc("Tracecat: SECRETS.")] = {}
    vars: Annotated[dict[str, Any], Doc("Tracecat: VARS.")] = {}


class TestFile(Settings, frozen=True, kw_only=True):
    """The tests of a flow."""

    tests: Annotated[list[FlowTest], Doc("Each runs on a fresh copy of the flow.")]
    parallel: Annotated[bool, Doc("Has no effect: the tests run in turn.")] = False


class Suite(Struct, frozen=True):
    path: str
    flow: str
    """The path of the flow, which need not exist if every test names another target."""
    cases: list[FlowTest]


def find_files(paths: Iterable[str]) -> list[str]:
    """The files that may hold tests: those named, those beside a named flow, and those under a named folder."""
    found: dict[str, None] = {}
    for path, folder in yaml_files(paths).items():
        path, _ = python_flow_named(path) or (path, None)
        if not os.path.exists(path):
            raise UsageError(f"cannot read {path}: no such file or folder")
        if folder is None:
            stem, extension = os.path.splitext(path)
            own, extensions = ([], EXTENSIONS) if extension == ".py" else ([path], (extension,))
            beside = (stem + suffix + each for suffix in TEST_SUFFIXES for each in extensions)
            found.update(dict.fromkeys([*own, *filter(os.path.isfile, beside)]))
        elif is_test_file(path) or _holds_own_tests(path):
            found[path] = None
    return list(found)


def _holds_own_tests(path: str) -> bool:
    """Other tools have `tests` in their YAML too."""
    return kind_of_file(path) not in ("other", "broken") and "tests:" in read_source(path).text


def read_suite(path: str) -> Suite:
    source = read_source(path)
    if is_test_file(path):
        stem, extension = os.path.splitext(path)
        stem = next(stem.removesuffix(suffix) for suffix in TEST_SUFFIXES if stem.endswith(suffix))
        flows = (stem + other for other in (extension, *EXTENSIONS, ".py"))
        flow = next(filter(os.path.exists, flows), stem + extension)
        return Suite(path, flow, read(TestFile, read_yaml(source), source.span(0, 1)).tests)
    document = _flow_document(source)
    for section in (document, document.get("config")) if isinstance(document, Map) else ():
        if isinstance(section, Map) and section.get("tests") is not None:
            return Suite(path, path, read(list[FlowTest], section["tests"], section.spans["tests"]))
    return Suite(path, path, [])


def _flow_document(source: SourceText) -> Any:
    """A pipeline may be valid YAML only once its variables are replaced."""
    try:
        return read_yaml(source)
    except FlowError:
        from fanfold.dialects.variables import Variables

        return read_yaml(Variables(source, os.environ).source)


def path_beside(name: str, settings: Settings) -> str:
    return os.path.join(os.path.dirname(settings.span().source.name), name)


def file_beside(settings: Settings, key: str) -> bytes:
    """The content of the file that this field names."""
    path = path_beside(getattr(settings, key), settings)
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise flow_error(f"cannot read {path}: {error.strerror}", settings.span(key)) from None
