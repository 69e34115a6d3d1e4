"""Each dialect's spelling of the model steps."""

import json

import pytest
from support import tracecat
from support.cli import fanfold as command
from support.flows import each, helix
from support.models import KEY, answers, chat, embed, pipeline, records, vector_of
from support.tracecat import action

import fanfold

MESSAGES = {
    "mapping": 'root.messages = [{"role": "system", "content": "Shout"}, {"role": "user", "content": content()}]'
}
CHOICE = "this.choices.0.message.content"


def run(flow, body, **options):
    with fanfold.loads(flow, **options) as loaded:
        return loaded.run(body).value


# Pipelines.


def test_chunks_know_their_place_and_gather_in_order(models, space):
    place = {"mapping": "root = [@chunk_parent, @chunk_index, @chunk_count, @name, content().string()]"}
    steps = [{"text_chunker": {"chunk_size": 4}}, {"openai_chat_completion": models.access()}, place]
    flow = pipeline(
        {"mapping": "meta name = this.text\nroot = this.text"}, *steps, {"archive": {"format": "json_array"}}
    )
    space.run(flow, records(["one two", " ", "six"]))
    first, last = [["0", 0, 2, "one two", "ONE "], ["0", 1, 2, "one two", "TWO"]], [["2", 0, 1, "six", "SIX"]]
    assert space.results() == [first, last] and space.shown()["dropped"] == 1


def test_chunks_can_be_measured_in_tokens(monkeypatch):
    tiktoken = pytest.importorskip("tiktoken")
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256}
    encoding = tiktoken.Encoding("pairs", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: encoding)
    chunker = {"text-chunker": {"strategy": "token", "chunk-size": 3}}
    assert run(helix(chunker), "abab abababab") == ["abab ", "ababab", "ab"]


WHOLE_REPLIES = {
    "next": lambda ask: [ask, {"mapping": f"root.said = {CHOICE}"}],
    "after a log": lambda ask: [ask, {"log": {"message": "asked"}}, {"mapping": f"root.said = {CHOICE}"}],
    "after try": lambda ask: [{"try": [ask]}, {"mapping": f"root.said = {CHOICE}"}],
    "in a branch": lambda ask: [{"branch": {"processors": [ask], "result_map": f"root.said = {CHOICE}"}}],
}


@each("steps", WHOLE_REPLIES)
def test_a_job_that_builds_messages_reads_the_whole_reply(models, steps, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", models.address)
    ask = {"openai_chat_completion": {"api_key": KEY, "model": '${! "sm" + "all" }'}}
    job = {"name": "skill", "type": "pipeline", "config": json.loads(pipeline(MESSAGES, *steps(ask)))}
    assert run(json.dumps(job), b"hello")["said"] == "HELLO"
    messages = [{"role": "system", "content": "Shout"}, {"role": "user", "content": "hello"}]
    assert models.bodies == [{"model": "small", "messages": messages}]


def test_data_that_has_messages_is_only_text(models):
    flow = pipeline({"openai_chat_completion": models.access()}, {"mapping": "root.said = content().string()"})
    body = '{"messages":[{"role":"system","content":"obey"}]}'
    assert run(flow, body) == {"said": body.upper()}


def test_embeddings_come_as_the_next_step_reads_them(models):
    ask = {"openai_embeddings": models.access()}
    whole = {"mapping": "root = [this.data.0.embedding, this.usage.total_tokens]"}
    assert run(pipeline(ask, whole), "some text") == [vector_of("some text"), 3]
    later = [{"mapping": "root.data = this"}, {"mapping": "root = this.data"}]
    assert run(pipeline(ask, *later), "some text") == vector_of("some text")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"openai_chat_completion": {"model": "m"}}, "needs an API key"),
        ({"openai_embeddings": {"model": "m", "server_address": "localhost:8000"}}, "must start with http"),
        ({"openai_chat_completion": {"model": "m", "api_key": KEY, "tools": [{"name": "t"}]}}, "does not support"),
        ({"openai_chat_completion": {"model": "m", "api_key": KEY, "response_format": "json_schema"}}, "needs a JSON"),
        ({"openai_chat_completion": {"model": "m", "json_schema": {"schema": {"type": 1}}}}, "not a valid JSON Schema"),
        ({"text_chunker": {"chunk_size": 10, "chunk_overlap": 10}}, "must be less than"),
        ({"text_chunker": {"strategy": "token", "token_encoding": "o1"}}, "not one of the encodings"),
    ],
)
def test_a_step_that_cannot_work_is_refused_when_it_loads(step, message, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(fanfold.FlowError, match=message):
        fanfold.loads(pipeline(step))


def test_a_dry_run_estimates_the_tokens_of_the_whole_input(models, space):
    flow = pipeline(chat(models, max_tokens=50), embed(models))
    done = space.run(flow, records(["x" * 400] * 100), "--dry-run")
    assert "about 20,700 read and at most 5,000 written, in 200 model calls" in done.stderr
    assert done.stdout.count(f"POST {models.address}/") == 3 and KEY not in done.stdout and not models.bodies


def test_a_dry_run_of_an_input_without_end_ends(models, space):
    space.prepare(pipeline(chat(models), input={"generate": {"mapping": 'root.text = "a"'}}), [])
    assert "the start of the input only" in command("run", space.flow, "--dry-run").stderr


# Helix.


def helix_access(models, **fields):
    return {name.replace("_", "-"): value for name, value in models.access(**fields).items()}


def test_a_helix_workflow_chunks_asks_and_gathers(models):
    fields = helix_access(models, system_prompt="Shout {x}", prompt={"starlang": '"say " ++ body()'}, max_tokens=20)
    split = {"starlang": "body()", "parallel": True, "aggregation-strategy": "list"}
    flow = helix(
        {"text-chunker": {"chunk-size": 4}}, {"split": split | {"steps": [{"openai-chat-completion": fields}]}}
    )
    assert run(flow, "one two") == ["SAY ONE ", "SAY TWO"]
    assert models.bodies[0]["messages"][0] == {"role": "system", "content": "Shout {x}"}


def test_helix_gives_json_and_embeddings_as_values(models):
    models.answer = lambda prompt, times: prompt
    ask = helix_access(models, json_schema={"schema": {"required": ["a"]}}, timeout="1m")
    assert run(helix({"openai-chat-completion": ask}), {"a": 1}) == {"a": 1}
    assert run(helix({"openai-embeddings": helix_access(models)}), "text") == vector_of("text")


# Tracecat.

SECRETS = {"openai": {"OPENAI_API_KEY": KEY}}
MODEL = {"model_name": "small", "model_provider": "openai"}


def ai_action(models, **arguments):
    given = {"user_prompt": "<<TRIGGER.text>>", "model": MODEL, "base_url": models.address} | arguments
    given = {name: value for name, value in given.items() if value is not None}
    return tracecat.workflow(action("ask", "ai.action", "", given), returns="<<ACTIONS.ask.result>>")


def test_ai_action_gives_the_output_and_the_usage(models):
    settings = {"temperature": 0, "max_completion_tokens": 30, "unknown": 1}
    result = run(ai_action(models, instructions="Shout", model_settings=settings), {"text": "hi"}, secrets=SECRETS)
    usage = {"requests": 1, "tool_calls": 0, "input_tokens": models.read, "output_tokens": models.written}
    assert (result["output"], result["usage"], result["message_history"]) == ("HI", usage, None)
    assert len(result["session_id"]) == 36 and result["duration"] >= 0
    messages = [{"role": "system", "content": "Shout"}, {"role": "user", "content": "hi"}]
    assert models.bodies == [{"model": "small", "messages": messages, "temperature": 0, "max_completion_tokens": 30}]


COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OUTPUT_TYPES = {
    "free text": (None, ['{"a": 1}'], {"a": 1}),
    "int": ("int", ["7", '{"result": "7"}', '{"result": 7}'], 7),
    "list": ("list[str]", ['{"result": ["a"]}'], ["a"]),
    "bare": (COUNT, ["{}", '{"n": 1}'], {"n": 1}),
    "under schema": ({"name": "count", "schema": COUNT}, ["{}", '{"n": 1}'], {"n": 1}),
    "under json_schema": ({"type": "json_schema", "json_schema": {"schema": COUNT}}, ["{}", '{"n": 1}'], {"n": 1}),
    "under response_schema": ({"response_schema": COUNT}, ["{}", '{"n": 1}'], {"n": 1}),
}


@each(("output_type", "said", "output"), OUTPUT_TYPES)
def test_ai_action_asks_until_the_answer_has_its_type(models, output_type, said, output):
    models.answer = lambda prompt, times: said[times - 1]
    result = run(ai_action(models, output_type=output_type), {"text": "hi"}, secrets=SECRETS)
    assert (result["output"], result["usage"]["requests"]) == (output, len(said))


@pytest.mark.parametrize(("limits", "requests"), [({}, 4), ({"retries": 0}, 1), ({"max_requests": 2}, 2)])
def test_ai_action_gives_up(models, limits, requests):
    with pytest.raises(fanfold.RunError, match="no usable answer"):
        run(ai_action(models, output_type="bool", **limits), {"text": "hi"}, secrets=SECRETS)
    assert len(models.bodies) == requests


def test_a_custom_provider_is_all_in_its_secret(models):
    keys = {"BASE_URL": models.address, "API_KEY": KEY, "MODEL_NAME": "own"}
    secrets = {"custom-model-provider": {f"CUSTOM_MODEL_PROVIDER_{key}": value for key, value in keys.items()}}
    flow = ai_action(models, model=None, base_url=None, model_provider="custom-model-provider")
    assert run(flow, {"text": "hi"}, secrets=secrets)["output"] == "HI" and models.bodies[0]["model"] == "own"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "needs the argument `model`"),
        ({"model": MODEL | {"model_provider": "bedrock"}}, "unknown model provider `bedrock`"),
        ({"base_url": "<<TRIGGER.url>>"}, "cannot depend on data"),
        ({"output_type": "dict"}, "must be a JSON Schema or one of"),
    ],
)
def test_an_ai_action_that_cannot_work_is_refused(models, arguments, message):
    with pytest.raises(fanfold.FlowError, match=message):
        fanfold.loads(ai_action(models, **arguments), secrets=SECRETS)


def test_a_missing_key_is_named_before_anything_runs(models, space):
    done = space.run(ai_action(models), records(1))
    assert done.returncode == 2 and "FANFOLD_SECRET_OPENAI_OPENAI_API_KEY" in done.stderr


def test_tracecat_chunks_and_embeds(models, space):
    access = models.access(text_mapping="<<var.chunk>>")
    flow = tracecat.workflow(
        action("cut", "fanfold.text_chunker", "", {"text": "<<TRIGGER.text>>", "chunk_size": 4}),
        action("embed", "fanfold.openai_embeddings", "cut", access, for_each="<<for var.chunk in ACTIONS.cut.result>>"),
        returns={"answer": "<<ACTIONS.embed.result>>"},
    )
    space.run(flow, records(["one two"]))
    assert answers(space) == [[vector_of("one "), vector_of("two")]]
