"""Against a small real model on loopback. What it says cannot be relied on, so only the form of things is checked."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support.cli import free_port, is_open, wait_until
from support.models import answers, pipeline, records

from fanfold import runs

QUIET = {f"HF_HUB_{name}": "1" for name in ("OFFLINE", "DISABLE_TELEMETRY", "DISABLE_UPDATE_CHECK")}
NEVER = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a^b"}}, "required": ["code"]}
ESSAY = "Write a long story about a dragon."


@pytest.fixture
def access(tmp_path):
    if not (folder := os.environ.get("TEST_MODEL_SERVER")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("see scripts/install-model-server")
    model, port, log = str(Path(folder, "model")), free_port(), tmp_path / "server.log"
    command = [Path(folder, "bin/transformers"), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    variables = os.environ | QUIET | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}
    with log.open("w") as said:
        server = subprocess.Popen(
            [*command, "--device", "cpu", "--dtype", "float32"], env=variables, stdout=said, stderr=said
        )
    with server:
        try:
            wait_until(lambda: is_open(port) or server.poll() is not None, timeout=600)
            assert server.poll() is None, log.read_text()
            yield {"server_address": f"http://127.0.0.1:{port}/v1", "model": model, "temperature": 0}
        finally:
            server.kill()


def test_answers_failures_and_the_budget(access, space):
    """It is one test so that the server starts once, however the tests are spread over processes."""

    def run(texts, budget=None, **fields):
        ask = {"openai_chat_completion": access | {"prompt": "${! this.text }"} | fields}
        space.prepare(
            pipeline({"branch": {"processors": [ask], "result_map": "root.answer = content().string()"}}),
            records(texts),
        )
        return runs.start(space.flow, input=space.input, output=space.output, token_budget=budget, concurrency=1)

    questions = [f"What is the capital of {country}?" for country in ("France", "Italy", "Japan", "Spain")]
    summary = run(questions, budget=330, max_tokens=40)
    assert "token budget" in str(summary.reason) and 0 < summary.tokens.total <= 330 and not summary.tokens.unconfirmed
    summary = runs.resume("last", token_budget=10_000)
    assert summary.counts.succeeded == 4 and summary.tokens.read > summary.tokens.written > 0
    assert "Paris" in answers(space)[0] and "Rome" in answers(space)[1]

    assert run([ESSAY], max_tokens=5).counts.failed == 1
    assert "cut off at max_tokens" in next(runs.failures("last")).error

    summary = run([ESSAY], budget=200)
    assert (summary.counts.pending, summary.counts.failed) == (1, 0) and 0 < summary.tokens.total <= 200

    # This server ignores `response_format`, so only our own check stands between its answer and the output.
    summary = run(questions[:1], max_tokens=30, json_schema={"schema": json.dumps(NEVER)}, schema_retries=1)
    assert summary.counts.failed == 1 and summary.tokens.read > 100
