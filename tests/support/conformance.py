"""Runs conformance cases as `fanfold run -i FILE -o FILE` does, with a journal: whole, specialised and streamed.

`python tests/support/conformance.py FOLDER...` prints a line for each case in those folders that differs.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

import fanfold
from fanfold.base import limits
from fanfold.base.errors import UsageError
from fanfold.connectors.files import FileSource
from fanfold.connectors.files.scanners import ToTheEnd
from fanfold.jobs import starting
from fanfold.jobs.request import Request
from fanfold.runtime.ports import Combined
from support.service import Service

_STREAMED_BYTES = 32
"""Indented by as much, every array and object that has an element is over this limit."""


def read_cases(*folders):
    files = [file for folder in folders for file in sorted(Path(folder).glob("*.jsonl"))]
    return [json.loads(line) for file in files for line in file.read_text(encoding="utf-8").split("\n") if line]


def calling(service, case):
    return json.loads(json.dumps(case).replace("http://mock.test", service.url))


def matches(expected, actual):
    """Key order is ignored and 2 equals 2.0, but a boolean never equals a number."""
    if isinstance(expected, dict):
        same_keys = isinstance(actual, dict) and expected.keys() == actual.keys()
        return same_keys and all(matches(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, list):
        return isinstance(actual, list) and len(expected) == len(actual) and all(map(matches, expected, actual))
    return expected == "<any>" or (isinstance(expected, bool) == isinstance(actual, bool) and expected == actual)


class _WithMetadata(Combined):
    """A source whose records have a case's metadata in place of their file's. It is its source's feed."""

    def __init__(self, source, metadata):
        super().__init__(source)
        self._metadata, self.has_streamed, self.flow_waits = metadata, False, True

    async def run(self, feed, cursor):
        self._feed, self.session, self.streamed_paths, self.drain = feed, feed.session, feed.streamed_paths, feed.drain
        self.flow_waits = feed.program.needs_loop
        await self.sources[0].run(self, cursor)

    async def push(self, records):
        self.has_streamed |= records.lazy
        await self._feed.push(replace(records, metadata=self._metadata))


def _run(case, folder, indent=None):
    """Gives the summary, the output and the source."""
    given, (flow, source, output) = case["input"], (folder / name for name in ("flow.yaml", "in.json", "out.jsonl"))
    flow.write_text(case["flow"], encoding="utf-8")
    source.write_text(given["text"] if "text" in given else json.dumps(given["json"], indent=indent), encoding="utf-8")
    output.write_text("")
    job = starting.start(Request(flow=str(flow), input=str(source), output=str(output)), journal=True)
    (pipeline,) = job.pipelines
    reader = pipeline.source
    if "text" in given:  # No `--format` takes several lines as one record.
        reader = FileSource([str(source)], ToTheEnd(convert=lambda data: job.prepared.plan.accept(data.decode())))
    job.pipelines[0] = replace(pipeline, source=_WithMetadata(reader, given.get("metadata", {})))
    return job.run(), output.read_bytes().decode(errors="replace"), job.pipelines[0].source


def _check_messages(messages, output):
    for message in messages:
        if "text" in message:
            line = message["text"].removesuffix("\n") + "\n"
            assert output.startswith(line), (message, output)
            output = output.removeprefix(line).removeprefix("\n" * message["text"].endswith("\n"))
        elif "json" in message:
            value, end = json.JSONDecoder().raw_decode(output := output.lstrip())
            assert matches(message["json"], value), (message, output)
            output = output[end:].partition("\n")[2]
        else:
            assert output, "a message is missing"
            output = output.partition("\n")[2]
    assert not output, f"more was written: {output}"


def _check_value(value, summary, output):
    """Text is written bare, and a record that was dropped has no line."""
    if not output:
        assert summary.counts.dropped, f"nothing was written: {summary}"
    elif not (isinstance(value, str) and output in (value, value + "\n")):
        assert matches(value, json.loads(output)), (value, output)


def _check_expectation(expect, summary, output):
    counts = summary.counts
    assert summary.reason is None, summary.reason
    assert (summary.status == "succeeded") == (not counts.failed), summary
    assert counts.failed or not counts.pending, counts
    if expect.get("failed"):
        assert (summary.status, output) == ("failed", ""), (summary, output)
    elif "value" in expect:
        assert summary.status != "failed", summary
        _check_value(expect["value"], summary, output)
    else:
        good = [message for message in expect["messages"] if not message.get("failed")]
        _check_messages(good, output)
        assert counts.succeeded >= len(good) and counts.failed >= len(expect["messages"]) - len(good), counts


def _failures_in_the_library(case):
    given = case["input"]
    with fanfold.loads(case["flow"]) as flow:
        try:
            return flow.run(given["text"] if "text" in given else given["json"], given.get("metadata")).failures
        except fanfold.RunError as error:
            return error.failures


def _check_streamed_counts(streamed, whole, *, reads_to_the_end):
    """A Helix split stops reading when it fails, and items that were never read are not counted."""
    assert (streamed.succeeded, streamed.failed) == (whole.succeeded, whole.failed), (streamed, whole)
    is_cut_short = not reads_to_the_end and streamed.dropped <= whole.dropped and streamed.pending <= whole.pending
    assert streamed == whole or is_cut_short, (streamed, whole)


def _places(failures):
    return sorted((tuple(failure.path), failure.step or "") for failure in failures)


def _check_same(case, whole, failures, specialised, output):
    try:
        _check_expectation(case["expect"], specialised, output)
        assert specialised.counts == whole.counts, (specialised.counts, whole.counts)
        assert (found := _places(fanfold.runs.failures(specialised.run))) == failures, (found, failures)
    except AssertionError as error:
        raise AssertionError(f"when specialised: {error}") from error


def check_as_command(case, folder, service):
    """Raises AssertionError if the case differs. Tells whether its input was also streamed."""
    case = calling(service, case)
    service.calls.clear()
    try:
        whole, output, source = _run(case, folder)
    except fanfold.FlowError as error:
        assert case["expect"].get("invalid"), f"refused: {error}"
        return False
    except UsageError as error:  # The command looks for every secret before it starts.
        assert case["expect"].get("failed") and "secret" in str(error), f"refused: {error}"
        return False
    assert not case["expect"].get("invalid"), "it should be refused"
    _check_expectation(case["expect"], whole, output)
    failures = _places(fanfold.runs.failures(whole.run))
    if failures or whole.counts.failed:
        service.calls.clear()
        assert failures == (expected := _places(_failures_in_the_library(case))), (failures, expected)
    dialect = fanfold.runs.show(whole.run).dialect
    if not source.flow_waits:  # No other is specialised, and their counts may depend on timing.
        with patch.object(limits, "SPECIALISED_BYTES", -1):
            _check_same(case, whole, failures, *_run(case, folder)[:2])
    if not source.streamed_paths.arrays:
        return False

    service.calls.clear()
    with patch.multiple(limits, STREAMED_BYTES=_STREAMED_BYTES, BLOCK_BYTES=4):
        streamed, output, source = _run(case, folder, indent=_STREAMED_BYTES)
    try:
        _check_expectation(case["expect"], streamed, output)
        _check_streamed_counts(streamed.counts, whole.counts, reads_to_the_end=dialect != "helix")
        assert (found := _places(fanfold.runs.failures(streamed.run))) == failures, (found, failures)
    except AssertionError as error:
        raise AssertionError(f"when streamed: {error}") from error
    return source.has_streamed


def main(folders):
    cases, streamed, failed = read_cases(*folders), 0, 0
    with tempfile.TemporaryDirectory() as root, Service() as service:
        for number, case in enumerate(cases):
            os.mkdir(folder := Path(root, str(number)))
            os.environ["FANFOLD_HOME"] = str(folder / "home")
            try:
                streamed += check_as_command(case, folder, service)
            except Exception as error:
                failed += 1
                print(f"FAIL {case['id']}: {error!r:.400}", flush=True)
    print(f"through the command: {len(cases) - failed} of {len(cases)}, {streamed} of them also streamed")


if __name__ == "__main__":
    main(sys.argv[1:])
