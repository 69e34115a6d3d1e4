"""`chunk`, `ask` and `embed` in Python flows."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pydantic
import pytest
from support.cli import fanfold as command
from support.flows import each
from support.models import KEY, Says, vector_of

import fanfold


@pytest.fixture(autouse=True)
def environment(models, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", models.address)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@dataclass
class Due:
    day: date


@dataclass
class Invoice:
    kind: Literal["paid", "open"]
    due: list[Due]


class Total(pydantic.BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def is_even(cls, cents):
        assert cents % 2 == 0, "must be even"
        return cents


@dataclass
class Tree:
    children: "list[Tree]"


SHAPES = {
    "dataclass": (
        Invoice,
        {"kind": "late", "due": []},
        {"kind": "open", "due": [{"day": "2026-01-02"}]},
        Invoice("open", [Due(date(2026, 1, 2))]),
        "late",
    ),
    "pydantic": (Total, {"cents": 3}, {"cents": 4}, Total(cents=4), "must be even"),
    "list of models": (list[Total], {}, {"result": [{"cents": 2}]}, [Total(cents=2)], "`result`"),
    "int": (int, {"result": "2"}, {"result": 2}, 2, "`int`"),
    "recursive": (Tree, {}, {"children": [{"children": []}]}, Tree([Tree([])]), "children"),
    "JSON Schema": ({"type": "object", "required": ["a"]}, {}, {"a": 1}, {"a": 1}, "'a' is a required"),
}


@each(("shape", "wrong", "right", "value", "fault"), SHAPES)
def test_the_answer_has_its_type_and_a_wrong_one_is_asked_again(models, shape, wrong, right, value, fault):
    models.answer = lambda prompt, times: json.dumps(wrong if times == 1 else right)
    assert list(fanfold.read(["a text"]).ask(model="small", answer=shape)) == [value]
    assert fault in models.bodies[1]["messages"][-1]["content"].partition("\n")[0]
    described = models.bodies[0]["response_format"]["json_schema"]
    assert described["schema"]["type"] == "object" and described["strict"] is not isinstance(shape, dict)


def test_chunks_are_asked_about_with_their_parent_and_gathered(models):
    flow = (
        fanfold.read([{"id": "a", "doc": {"text": "one two"}}, {"id": "b", "doc": {"text": ""}}])
        .chunk("doc.text", chunk_size=4)
        .ask(
            lambda chunk, parent: f"{parent['id']} {chunk['text']}", model="small", into="said", stop="a,b", timeout=90
        )
        .gather()
    )
    first = [
        {"index": 0, "count": 2, "text": "one ", "said": "A ONE "},
        {"index": 1, "count": 2, "text": "two", "said": "A TWO"},
    ]
    assert list(flow) == [first, []] and models.bodies[0]["stop"] == ["a,b"]


def test_a_value_in_a_prompt_stays_text(models):
    flow = fanfold.read([{"a": "{b}", "b": [1]}]).ask('{a} {b} {"c": 1}', model="small", system_prompt="{a}")
    assert list(flow) == ['{B} [1] {"C": 1}'] and models.bodies[0]["messages"][0]["content"] == "{a}"


def test_a_system_prompt_may_be_computed_and_doubled_braces_are_text(models):
    flow = fanfold.read([{"a": "x"}]).ask("{{a}} is {a}", model="small", system_prompt=lambda item: item["a"] * 2)
    assert list(flow) == ["{A} IS X"] and models.bodies[0]["messages"][0]["content"] == "xx"


def test_a_step_with_no_prompt_takes_the_text_of_a_chunk():
    chunks = fanfold.read(["one two"]).chunk(chunk_size=4).filter(lambda chunk: chunk["index"])
    flow = chunks.ask(model="small", into="said").embed(model="small", dimensions=2, into="vector")
    assert [(chunk["said"], chunk["vector"]) for chunk in flow] == [("TWO", vector_of("two", 2))]
    assert list(chunks.map(lambda chunk: {"text": "a"}).ask(model="small")) == ['{"TEXT":"A"}']


@pytest.mark.parametrize("shape", [list[int], {"type": "array", "items": {"type": "integer"}}], ids=["type", "schema"])
def test_an_answer_that_fits_needs_no_object_round_it(models, shape):
    models.answer = lambda prompt, times: '["1"]' if times == 1 else "[1]"
    assert list(fanfold.read(["a"]).ask(model="small", answer=shape)) == [[1]] and len(models.bodies) == 2


def test_embeddings_return_to_their_items(models):
    flow = fanfold.read(["one two"]).chunk(chunk_size=4).embed("text", model="small", dimensions=2, into="vector")
    assert [chunk["vector"] for chunk in flow] == [vector_of("one ", 2), vector_of("two", 2)]


def test_a_text_that_cannot_be_sent_fails_alone():
    outcomes = fanfold.read(["a", "\ud800", None, "b"]).embed(model="small").outcomes()
    assert [outcome.error is None for outcome in outcomes] == [True, False, False, True]


def test_the_key_in_the_environment_goes_to_no_other_address(models):
    with pytest.raises(fanfold.RunError, match="401"):
        list(fanfold.read(["a"]).ask(model="small", server_address=models.address))
    assert models.service.requests[0].headers["Authorization"] is None


def test_a_mock_gives_the_answer_and_needs_no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    flow = fanfold.read(["a"]).ask(model="small", answer=Total)
    assert [outcome.value for outcome in flow.outcomes(mocks={"ask": Total(cents=2)})] == [Total(cents=2)]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda flow: flow.ask("Summarise", model="m"), ValueError, "same for every item"),
        (lambda flow: flow.ask(), TypeError, "needs the option `model`"),
        (lambda flow: flow.ask(model="m", max_token=1), TypeError, "no option `max_token`"),
        (lambda flow: flow.ask(model="m", answer=object()), TypeError, "`answer` must be"),
        (lambda flow: flow.ask(model="m", answer={"type": "text"}), TypeError, "not a valid JSON Schema"),
        (lambda flow: flow.ask(model="m", temperature=9), fanfold.FlowError, "at most 2"),
        (lambda flow: flow.chunk(chunk_size=5, chunk_overlap=5), fanfold.FlowError, "must be less"),
    ],
    ids=["constant prompt", "no model", "misspelt", "no type", "bad schema", "out of range", "overlap"],
)
def test_a_step_that_cannot_work_is_refused(models, build, error, message):
    with pytest.raises(error, match=message):
        list(build(fanfold.read(["a"])))
    assert not models.bodies


SCRIPT = """
import dataclasses, fanfold

@dataclasses.dataclass
class Said:
    text: str

chunks = fanfold.read("in.jsonl").chunk("text", chunk_size=9)
flow = chunks.ask("{text}", model="m", answer=Said, max_tokens=20).gather()
"""


def test_a_script_keeps_its_budget_and_buys_no_answer_twice(models, tmp_path, fanfold_home):
    def answer(prompt, times):
        return Says(refusal="no") if (prompt, times) == ("second 7", 1) else json.dumps({"text": prompt})

    models.answer = answer
    (tmp_path / "flow.py").write_text(SCRIPT)
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"text": f"first {n} second {n}"}) + "\n" for n in range(10, 40)).replace(
            "second 17", "second 7"
        )
    )
    assert "in 60 model calls" in command("run", "flow.py", "--dry-run", cwd=tmp_path).stderr
    done = command("run", "flow.py", "-o", "out.jsonl", "--token-budget", 1000, cwd=tmp_path)
    assert "budget" in done.stderr and models.billed <= 1000
    assert command("runs", "resume", "last", "--token-budget", 10**5).returncode == 3
    assert command("runs", "retry", "last").returncode == 0
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 30 and models.bought.total() == 61
    assert not [path for path in fanfold_home.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
