import threading

import pytest
from support.cli import fanfold as command
from support.cli import free_port, wait_until
from support.models import Limit, answers, chat, embed, failure, pipeline, records

from fanfold import runs


def run(space, flow, texts, budget):
    space.prepare(flow, records(texts))
    return runs.start(space.flow, input=space.input, output=space.output, token_budget=budget)


@pytest.mark.parametrize("step", [chat, lambda models: chat(models, max_tokens=40), embed])
def test_it_holds_over_resumes_and_nothing_is_bought_twice(models, space, step):
    summary = run(space, pipeline(step(models)), [f"text {n:040}" for n in range(120)], 1000)
    assert "token budget of 1,000" in str(summary.reason) and not summary.counts.failed
    assert 500 < models.billed == summary.tokens.total <= 1000
    assert runs.resume("last").status == "failed" and models.billed <= 1000
    assert runs.resume("last", token_budget=1300).status == "failed" and 800 < models.billed <= 1300
    assert "token budget of 1,300" in str(runs.resume("last").reason)
    assert runs.resume("last", token_budget=10**6).tokens.total == models.billed
    assert len(answers(space)) == 120 and set(models.bought.values()) == {1}


def test_it_holds_over_a_retry(models, space):
    models.answer = lambda prompt, times: "x" * 1000
    assert run(space, pipeline(chat(models, max_tokens=41)), 20, 1500).counts.failed == 20
    assert "budget" in space.retry().stderr and models.billed <= 1500
    space.edit("41", "300")
    assert space.retry("--token-budget", 10**5).returncode == 0
    assert sum(space.shown()["tokens"].values()) == models.billed


def test_it_holds_after_a_crash_with_open_requests(models, space, started):
    released = threading.Event()
    models.answer = lambda prompt, times: released.wait(60) and "x" * 3900
    process = started(*space.prepare(pipeline(chat(models, max_tokens=1000)), records(50)), "--token-budget", 6000)
    wait_until(lambda: models.service.open == 5)
    process.kill()
    process.wait()
    released.set()
    wait_until(lambda: not models.service.open)
    done = space.resume()
    assert done.returncode == 1 and "for requests with no reply" in done.stderr and models.billed <= 6000


def test_run_with_resume_takes_a_larger_one(models, space):
    flow = pipeline(chat(models, max_tokens=40))
    assert space.run(flow, records(60), "--resume", "--token-budget", 500).returncode == 1
    done = command("run", space.flow, "-i", space.input, "-o", space.output, "--resume", "--token-budget", 50_000)
    assert f"tokens: {models.read:,} read + {models.written:,} written" in done.stderr
    assert len(answers(space)) == 60 and set(models.bought.values()) == {1}


def test_an_answer_that_the_budget_cuts_off_is_pending_and_no_failure(models, space):
    models.answer = lambda prompt, times: "x" * 40_000
    summary = run(space, pipeline(chat(models)), 1, 2000)
    assert (summary.counts.pending, summary.counts.failed, summary.resumable) == (1, 0, True) and models.billed <= 2000
    assert runs.resume("last", token_budget=10**6).status == "succeeded"
    assert answers(space) == ["x" * 40_000]


def test_a_cap_that_the_service_refuses_is_lowered(models, space):
    models.refuse = lambda body: body["max_tokens"] > 1500 and failure(400, "max_tokens is too large for the context")
    assert run(space, pipeline(chat(models)), 3, 10**6).counts.succeeded == 3


def test_a_cap_fits_the_rate_limit(models, space):
    models.limit = Limit("tokens", 3000)
    assert run(space, pipeline(chat(models)), 1, 10**6).counts.succeeded == 1


def test_requests_that_reached_nobody_cost_nothing(models, space, monkeypatch):
    monkeypatch.setattr("fanfold.runtime.retries.Backoff.delay", lambda *_: 0)
    summary = run(space, pipeline(chat(models, server_address=f"http://127.0.0.1:{free_port()}")), 2, 5000)
    assert (summary.counts.failed, summary.tokens) == (2, None)


def test_temporal_refuses_a_budget(models, space):
    done = space.run(pipeline(chat(models)), records(1), "--temporal", f"127.0.0.1:{free_port()}", "--token-budget", 9)
    assert done.returncode == 2 and "cannot hold on Temporal" in done.stderr
