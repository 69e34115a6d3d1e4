"""Runs one test: its records through a fresh copy of the flow, with mocks for its calls, on a fake clock."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold import dialects
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import plain
from fanfold.base.settings import read
from fanfold.base.sources import read_source
from fanfold.base.spans import SourceText, Text
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.dialects.options import LoadOptions
from fanfold.formats.json import compact_json
from fanfold.loading import load_options, plugins_of
from fanfold.plan.flow import Entry, Plan
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import DeadlinePassed, deadline
from fanfold.runtime.driver import driver_for_caller
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.program import Form
from fanfold.runtime.session import RunOptions, Session
from fanfold.testing import CallFailed, FakeClock, Reply
from fanfold.testing.mocks import MockError, Mocks
from fanfold.tools.flow_tests.cases import FlowTest, InputMessage, Mock, MockReply, Suite, file_beside, path_beside
from fanfold.tools.sent import Sent

_MOST_CALLS = 10_000
_LONGEST_SECONDS = 30 * 86_400
"""On the fake clock, so that a flow that would wait or try again for ever fails its test at once."""

_Record = tuple[Any, dict[str, Any]]


class ExtraSources(Struct, frozen=True):
    """What the command line adds to every flow under test."""

    action_folders: tuple[str, ...] = ()
    plugin_files: tuple[str, ...] = ()
    resource_files: tuple[str, ...] = ()
    template_files: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()

    def options(self, source: SourceText, **more: Any) -> LoadOptions:
        return load_options(
            source,
            input_replaced=True,
            output_replaced=True,
            action_folders=self.action_folders,
            plugins=plugins_of(self.plugin_files),
            resource_files=self.resource_files,
            template_files=self.template_files,
            overrides=self.overrides,
            **more,
        )


class FlowTestRun:
    """Raises FlowError if the test or its flow is invalid."""

    def __init__(self, suite: Suite, case: FlowTest, supplied: ExtraSources) -> None:
        self.case = case
        self.batches: list[Batch] = []
        self.sent: list[tuple[str, Sent]] = []
        """Each with the name of the mock that took it, or of the step that printed it."""
        self.failed_items = 0
        replies = {name: mock for name, mock in case.mocks.items() if mock.keys() <= {*Mock.__struct_fields__}}
        answers = {name: self._answering(name, read(Mock, mock, case.span("mocks"))) for name, mock in replies.items()}
        self.mocks = Mocks(_plan(suite, case, replies.keys(), supplied), answers, on_print=self._note)
        self.mocks.check_names(case.calls)
        self.plan = self.mocks.plan
        self.in_batches = self.plan.dialect == "pipeline"
        self._program = CompiledEntry(Compiler(self.plan), self._entry())
        self._program.code(Form())  # What cannot be compiled makes the test invalid.
        self._inputs = self._read_inputs()

    def run(self) -> None:
        """Raises Abort if the run breaks off."""
        session = Session(RunOptions(), FakeClock(), self.mocks.perform)
        with TemporaryDirectory() as session.recorder.folder:  # What one test has seen is new to the next.
            asyncio.run(self._run(session))

    async def _run(self, session: Session) -> None:
        position, driver = 0, driver_for_caller(self._program, session)
        try:
            async with deadline(session.clock, _LONGEST_SECONDS):
                for records in self._inputs:
                    self._take(
                        await driver.run_for_caller(position, records, self.plan.accept, ends_input=False), records
                    )
                    position += len(records)
                await session.finish()
        except DeadlinePassed:
            raise MockError("", "the flow never ends: it waits or tries again without a limit") from None
        except ItemError as error:
            raise MockError("", f"the flow failed after its last record: {error}") from None
        finally:
            await session.aclose()

    def _take(self, block: BlockResult, records: list[_Record]) -> None:
        if block.failed_records and block.error is not None:
            self.batches.append([Item(b"", records[0][1], block.error, block.error.lineage)])
        self.batches += filter(None, block.delivered)
        self.failed_items += block.failed

    def _entry(self) -> Entry:
        entries, wanted = {entry.name: entry for entry in self.plan.entries}, self.case.workflow
        wanted = None if self.plan.dialect == "python" else wanted  # There it has picked the flow.
        if wanted is not None and wanted not in entries:
            raise unknown("workflow", wanted, entries, self.case.span("workflow"))
        return self.plan.entries[0] if wanted is None else entries[wanted]

    def _read_inputs(self) -> list[list[_Record]]:
        case = self.case
        batches: list[list[_Record]] = [[(compact_json(plain(case.input)), {})]] if "input" in case.written else []
        batches += [list(map(self._record, batch)) for batch in (case.input_batch, *case.input_batches) if batch]
        if not batches:
            raise flow_error("a test needs `input`, `input_batch` or `input_batches`", case.span("name"))
        return batches if self.in_batches else [[record] for batch in batches for record in batch]

    def _record(self, message: InputMessage) -> _Record:
        if "json_content" in message.written:
            content = compact_json(plain(message.json_content))
        else:
            content = message.content.encode() if message.file_content is None else file_beside(message, "file_content")
        return content, plain(message.metadata)

    def _answering(self, name: str, mock: Mock) -> Callable[[Any], Reply]:
        return partial(self._answer, name, [*mock.replies, *filter(None, [mock.reply])] or [MockReply()])

    def _answer(self, name: str, left: list[MockReply], request: Any) -> Reply:
        sent = self._note(name, request)
        fitting = [reply for reply in left if reply.when in sent.target or reply.when.encode() in sent.body]
        if not fitting:
            raise MockError(name, f"no reply of the mock `{name}` is for {sent.verb} {sent.target}")
        reply = fitting[0]
        if any(other.when == reply.when for other in fitting[1:]):
            left.remove(reply)
        if reply.error is not None:
            raise CallFailed(str(reply.error))
        return Reply(plain(reply.body), reply.status, plain(reply.headers), reply.after)

    def _note(self, name: str, request: Any) -> Any:
        if len(self.sent) == _MOST_CALLS:
            raise MockError(name, f"the flow never ends: it is still calling `{name}` after {_MOST_CALLS:,} calls")
        self.sent.append((name, Sent.of(request)))
        return self.sent[-1][1]


def _options(source: SourceText, case: FlowTest, supplied: ExtraSources) -> LoadOptions:
    environment = os.environ | plain(case.environment)
    return supplied.options(source, environment=environment, secrets=plain(case.secrets), variables=plain(case.vars))


def _plan(suite: Suite, case: FlowTest, replied: Any, supplied: ExtraSources) -> Plan:
    other, _, target = case.target_processors.rpartition("#")
    name = case.target_mapping or other
    flow = f"{suite.flow}:{case.workflow}" if suite.flow.endswith(".py") and case.workflow else suite.flow
    source = read_source(path_beside(name, case) if name else flow)
    options = _options(source, case, replace(supplied, overrides=()) if name else supplied)
    replacements: dict[str, Any] = {name: mock for name, mock in case.mocks.items() if name not in replied}
    if case.target_mapping or dialects.recognise(source) == "pipeline":
        from fanfold.tools.pipeline_parts import mapping_plan, processors_plan

        if case.target_mapping:
            return dialects.with_installed_plugins(partial(mapping_plan, Text.at(source.text, source.span())), options)
        pointer = Text.at(target, case.span("target_processors"))
        return dialects.with_installed_plugins(
            lambda full: processors_plan(source, full, pointer, replacements), options
        )
    if "target_processors" in case.written:
        raise flow_error("`target_processors` is only for pipelines", case.span("target_processors"))
    for mock in replacements.values():
        read(Mock, mock, case.span("mocks"))  # It names the field that a mock does not have.
    return dialects.lower(source, options)
