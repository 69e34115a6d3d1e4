import json
import threading

import pytest
from support.cli import wait_until
from support.flows import each
from support.models import KEY, Failed, Limit, Says, answer_of, answers, chat, failure, pipeline, records

import fanfold

LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["spam", "ham"]}},
    "required": ["label"],
    "additionalProperties": False,
}


def ask(models, text="hello", **fields):
    with fanfold.loads(pipeline(chat(models, **fields))) as flow:
        return answer_of(flow, text)


def test_the_fields_reach_the_service(models):
    history = 'root = [{"role": "assistant", "content": "hi".bytes()}]'
    settings = {"max_tokens": 9, "temperature": 0, "top_p": 0.5, "seed": 0, "stop": ["END"], "presence_penalty": -1}
    assert ask(models, system_prompt="About ${! this.text }", history=history, user="u1", **settings) == "HELLO"
    roles = {"system": "About hello", "assistant": "hi", "user": "hello"}
    messages = [{"role": role, "content": content} for role, content in roles.items()]
    assert models.bodies == [{"model": "small", "messages": messages, "user": "u1", **settings}]


def test_an_image_goes_with_the_prompt(models):
    ask(models, image='root = "R0lGODlh".decode("base64")')
    assert models.bodies[0]["messages"][0]["content"][1]["image_url"] == {"url": "data:image/gif;base64,R0lGODlh"}
    with pytest.raises(Failed, match="bytes of a PNG"):
        ask(models, image="root = this.text")


def test_an_answer_that_breaks_its_schema_is_asked_for_again_with_the_fault(models, space):
    said = ["not JSON", '{"label": "eggs"}', '```json\n{"label": "ham"}\n```']
    models.answer = lambda prompt, times: said[times - 1]
    assert space.run(pipeline(chat(models, json_schema={"schema": LABEL})), records(1)).returncode == 0
    assert answers(space) == [{"label": "ham"}]
    _, wrong, correction = models.bodies[2]["messages"]
    assert wrong == {"role": "assistant", "content": said[1]} and "'eggs' is not one of" in correction["content"]
    assert len({request.headers["Idempotency-Key"] for request in models.service.requests}) == 3
    assert space.shown()["tokens"] == {"read": models.read, "written": models.written, "unconfirmed": 0}


def test_only_so_many_answers_are_asked_for(models):
    with pytest.raises(Failed, match=r"no usable answer in 2 tries.*HELLO"):
        ask(models, response_format="json", schema_retries=1)
    assert [body["response_format"] for body in models.bodies] == [{"type": "json_object"}] * 2


@pytest.mark.parametrize(
    ("schema", "is_strict"),
    [(LABEL | {"properties": {"label": {"type": "string"}}}, True), ({"type": "object"}, False), (LABEL, False)],
)
def test_strict_mode_is_asked_for_only_where_openai_allows_it(models, schema, is_strict):
    models.answer = lambda prompt, times: '{"label": "ham"}'
    ask(models, json_schema={"name": "label", "schema": json.dumps(schema)})
    assert models.bodies[0]["response_format"]["json_schema"] == {
        "name": "label",
        "schema": schema,
        "strict": is_strict,
    }


NO_RESULTS = {
    "cut off": (Says("The answer i", "length"), "max_tokens"),
    "refused": (Says(refusal="I cannot help"), "I cannot help"),
    "filtered": (Says("Half", "content_filter"), "content filter"),
    "a tool call": (Says(reason="tool_calls"), "no text"),
    "too long": (Says(f"Context is too long for {KEY}", status=400), "too long"),
}


@each(("says", "cause"), NO_RESULTS)
def test_what_is_no_answer_fails_alone_and_a_retry_asks_anew(models, space, says, cause):
    models.answer = lambda prompt, times: says if (prompt, times) == ("b", 1) else prompt.upper()
    done = space.run(pipeline(chat(models)), records("abc"))
    assert (done.returncode, answers(space)) == (3, ["A", "C"]) and cause in done.stderr and KEY not in done.stderr
    assert space.retry().returncode == 0
    assert sorted(answers(space)) == ["A", "B", "C"] and models.asked == {"a": 1, "b": 2, "c": 1}
    assert len({request.headers["Idempotency-Key"] for request in models.service.requests}) == 4


def test_raising_max_tokens_for_one_chunk_buys_no_other_again(models, space):
    models.answer = lambda prompt, times: "x" * (100 if "long" in prompt else 4)
    steps = [{"text_chunker": {"chunk_size": 6}}, {"openai_chat_completion": models.access(max_tokens=11)}]
    flow = pipeline({"mapping": "root = this.text"}, *steps, {"archive": {"format": "lines"}})
    assert space.run(flow, records(["first long third"])).returncode == 3
    space.edit('"max_tokens": 11', '"max_tokens": 99')
    assert space.retry().returncode == 0
    assert models.asked == {"first ": 1, "long ": 2, "third": 1}


def test_a_reply_that_is_not_the_apis_says_so(models):
    models.refuse = lambda body: (200, b"<html>Welcome</html>")
    with pytest.raises(Failed, match="OpenAI-compatible"):
        ask(models)
    assert len(models.bodies) == 1


def test_a_server_error_is_tried_again_and_a_timeout_is_not(models):
    models.answer = lambda prompt, times: Says("broken", status=500) if times == 1 else "mended"
    assert ask(models) == "mended"
    released = threading.Event()
    models.answer = lambda prompt, times: released.wait(60) and "late"
    with pytest.raises(Failed, match="timed out"):
        ask(models, "slow", timeout="1s")
    released.set()
    wait_until(lambda: not models.service.open)
    assert models.asked["slow"] <= 1


def test_a_model_that_wants_max_completion_tokens_gets_that(models):
    advice = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    models.refuse = lambda body: "max_tokens" in body and failure(400, advice)
    with fanfold.loads(pipeline(chat(models, max_tokens=7))) as flow:
        assert [flow.run({"text": text}).value["answer"] for text in "ab"] == ["A", "B"]
    assert [body.get("max_completion_tokens") for body in models.bodies] == [None, 7, 7]


def test_a_rate_limit_costs_no_item_even_under_a_catch(models, space):
    models.limit = Limit("tokens", 600_000, head_start=0)
    flow = pipeline(chat(models, max_tokens=100), {"catch": [{"mapping": 'root.answer = "caught"'}]})
    assert space.run(flow, records(100)).returncode == 0
    assert answers(space) == [f"TEXT {n}" for n in range(100)] and models.refused


def test_a_request_that_can_never_fit_fails_alone(models, space):
    models.limit = Limit("tokens", 1000)
    assert "can never fit" in space.run(pipeline(chat(models)), records(["a", "b" * 5000, "c"])).stderr
    assert (answers(space), models.refused) == (["A", "C"], 1)


def test_a_spent_quota_stops_the_run_under_a_catch_and_keeps_the_open_answers(models, space, monkeypatch):
    monkeypatch.setattr("fanfold.runtime.session.OPEN_CALLS_GRACE_SECONDS", 0)
    refused = threading.Event()

    def refuse(body):
        if body["messages"][0]["content"] != "text 0" and models.asked["text 0"]:
            threading.Timer(0.3, refused.set).start()
            return failure(429, "No credit", "insufficient_quota")
        return None

    models.refuse, models.answer = refuse, lambda prompt, times: (prompt != "text 0" or refused.wait(60)) and "yes"
    space.prepare(pipeline(chat(models), {"catch": [{"mapping": 'root.answer = "caught"'}]}), records(200))
    summary = fanfold.runs.start(space.flow, input=space.input, output=space.output)
    assert "quota is spent" in str(summary.reason) and summary.resumable and not summary.counts.failed
    models.refuse = lambda body: None
    assert fanfold.runs.resume("last").status == "succeeded"
    assert answers(space) == ["yes"] * 200 and set(models.bought.values()) == {1}


def test_without_the_breaker_a_spent_quota_fails_its_items(models, space):
    models.quota = 0
    assert space.run(pipeline(chat(models)), records(3), "--no-breaker").returncode == 3
    assert space.counts() == (0, 3, 0, 0) and len(models.bodies) == 3


def test_a_mock_stands_for_what_the_model_says(models):
    flow = pipeline({"label": "ask", **chat(models, json_schema={"schema": LABEL})})
    with fanfold.loads(flow, mocks={"ask": lambda request: {"label": request.messages[0]["content"]}}) as mocked:
        assert mocked.run({"text": "ham"}).value["answer"] == {"label": "ham"}
        with pytest.raises(Failed, match="not one of"):
            answer_of(mocked, "eggs")
    assert not models.bodies
