"""Runs the tests, and compares each result with what the test expects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent
from typing import Literal

from msgspec import Struct

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import Abort
from fanfold.base.secrets import mask
from fanfold.base.sources import read_source
from fanfold.base.spans import Span
from fanfold.connectors.files.encodings import UNWRITABLE
from fanfold.results import Failure
from fanfold.runtime.items import Item
from fanfold.runtime.log import send_logs_to, with_fields
from fanfold.tools.file_kinds import kind_of_file
from fanfold.tools.flow_tests.cases import CallConditions, Conditions, FlowTest, Suite, find_files, read_suite
from fanfold.tools.flow_tests.conditions import Difference, Observed, clipped, diff, differences
from fanfold.tools.flow_tests.running import ExtraSources, FlowTestRun
from fanfold.tools.sent import Sent, printable

_MOST_LISTED = 10


class Verdict(Struct, frozen=True):
    status: Literal["ok", "FAILED", "INVALID"]
    name: str
    report: str = ""
    logs: str = ""
    """What a test that passed has logged."""


def run_tests(paths: Iterable[str], only: str, supplied: ExtraSources) -> Iterator[Verdict]:
    """Those with `only` in their name. It takes the flows' logs, which are shown with a failure."""
    for path in find_files(paths):
        try:
            if kind_of_file(path) == "template":
                yield from _template_verdicts(path, only, supplied)
            else:
                suite = read_suite(path)
                yield from (_verdict(suite, case, supplied) for case in suite.cases if only in case.name)
        except FlowError as error:
            yield Verdict("INVALID", path, str(error))


def _template_verdicts(path: str, only: str, supplied: ExtraSources) -> Iterator[Verdict]:
    from fanfold.tools.flow_tests.templates import template_failures

    source = read_source(path)
    for name, failures in template_failures(source, supplied.options(source)):
        if only in name:
            yield Verdict("FAILED" if failures else "ok", f"{path}: {name}", str(FlowError(*failures)))


def _verdict(suite: Suite, case: FlowTest, supplied: ExtraSources) -> Verdict:
    name, logs = f"{suite.path}: {case.name}", list[str]()
    send_logs_to(lambda level, message, fields: logs.append(f"log: {level}: {with_fields(message, fields)}"))
    try:
        found = _judge(FlowTestRun(suite, case, supplied))
    except FlowError as error:
        return Verdict("INVALID", name, str(error))
    parts = [f"{each.span}: {each.message}\n{indent(each.detail, '  ')}".rstrip() for each in found]
    report = printable(mask("\n".join(parts + logs[-_MOST_LISTED:])))
    return Verdict("FAILED", name, report) if found else Verdict("ok", name, logs=printable(mask("\n".join(logs))))


def _judge(trial: FlowTestRun) -> list[Difference]:
    """Runs it. The test passes if nothing differs."""
    case = trial.case
    try:
        trial.run()
    except Abort as abort:
        return [Difference(case.span("name"), str(abort))]
    found = [*_output_differences(trial), *_call_differences(trial)]
    if case.failed_items not in (None, trial.failed_items):
        message = f"expected {case.failed_items} failed items, found {trial.failed_items}"
        found.append(Difference(case.span("failed_items"), message))
    return found


def _output_differences(trial: FlowTestRun) -> Iterator[Difference]:
    """As in Benthos, a test that names no output expects none; unless it looks at calls or failures instead."""
    case, items = trial.case, [item for batch in trial.batches for item in batch]
    if case.output is not None:
        expected = case.output if isinstance(case.output, list) else [case.output]
        yield from _compared(expected, _seen(trial, items, "message"), "messages", case.span("output"), strict=True)
    elif "output_batches" in case.written or not (case.calls or case.failed_items is not None):
        yield from _batch_differences(trial)
    elif case.failed_items is None:
        for seen in _seen(trial, items, "message"):
            yield from _unexpected_failure(seen, case.span("name"))


def _batch_differences(trial: FlowTestRun) -> Iterator[Difference]:
    expected, span = trial.case.output_batches, trial.case.span("output_batches")
    batches = [_seen(trial, batch, f"batch {at}, message") for at, batch in enumerate(trial.batches)]
    if len(expected) != len(batches):
        listing = _listing([seen for batch in batches for seen in batch])
        yield Difference(span, f"expected {len(expected)} batches, found {len(batches)}", listing)
        return
    for at, (conditions, batch) in enumerate(zip(expected, batches, strict=True)):
        yield from _compared(conditions, batch, f"messages in batch {at}", span, strict=not trial.in_batches)


def _compared(
    expected: Sequence[Conditions], found: list[Observed], what: str, span: Span, *, strict: bool
) -> Iterator[Difference]:
    """Unless `strict`, a failed message passes if its conditions hold, as in Benthos."""
    if len(expected) != len(found):
        yield Difference(span, f"expected {len(expected)} {what}, found {len(found)}", _listing(found))
        return
    for conditions, seen in zip(expected, found, strict=True):
        unmet = list(differences(conditions, seen))
        surprising = conditions.error_contains is None and (strict or unmet)
        failure = list(_unexpected_failure(seen, conditions.span())) if surprising else []
        yield from failure or unmet


def _unexpected_failure(seen: Observed, span: Span) -> Iterator[Difference]:
    if seen.error is not None:
        yield Difference(span, f"{seen.name} failed", str(Failure.of(seen.error.first)))


def _call_differences(trial: FlowTestRun) -> Iterator[Difference]:
    for step, expected in trial.case.calls.items():
        sent, span = [sent for name, sent in trial.sent if _is_under(trial, name, step)], trial.case.span("calls")
        seen = [Observed(f"`{step}`, call {at}", each.body, each.headers) for at, each in enumerate(sent)]
        count = expected if isinstance(expected, int) else len(expected)
        if count != len(sent):
            listing = "\n".join(clipped(f"{each.verb} {each.target}") for each in sent[:_MOST_LISTED])
            yield Difference(span, f"expected {count} calls of `{step}`, found {len(sent)}", listing)
        elif isinstance(expected, list):
            for conditions, one, each in zip(expected, seen, sent, strict=True):
                yield from _address_differences(conditions, one, each)
                yield from differences(conditions, one)


def _is_under(trial: FlowTestRun, name: str, step: str) -> bool:
    return step in trial.mocks.outwards(name)


def _address_differences(conditions: CallConditions, seen: Observed, sent: Sent) -> Iterator[Difference]:
    for key, wanted, found in (("method", conditions.method, sent.verb), ("to", conditions.to, sent.target)):
        if wanted is not None and wanted != found:
            yield Difference(conditions.span(key), f"{seen.name}: `{key}` does not hold", diff(wanted, found))


def _seen(trial: FlowTestRun, items: list[Item], noun: str) -> list[Observed]:
    return [
        Observed(f"{noun} {at}", _content(trial, item), dict(item.metadata), item.error)
        for at, item in enumerate(items)
    ]


def _content(trial: FlowTestRun, item: Item) -> bytes:
    try:
        return trial.plan.bodies.encode(item.body)
    except UNWRITABLE as error:
        return f"<cannot be written: {error}>".encode()


def _listing(found: list[Observed]) -> str:
    lines = [
        f"{seen.name}: {f'failed: {Failure.of(seen.error.first)}' if seen.error else clipped(seen.text())}"
        for seen in found[:_MOST_LISTED]
    ]
    return "\n".join(lines + ["..."] * (len(found) > _MOST_LISTED))
