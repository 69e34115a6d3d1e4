"""A value that the flow only passes on arrives unchanged, and one that cannot be read costs only its element."""

import csv
import json
import re
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.cli import fanfold as command
from support.cores import same_with_workers
from support.flows import SERVICE
from support.json_values import LONG, exact_lines, exactly, json_texts

import fanfold
from fanfold import runs
from fanfold.formats.json import compact_json

SPLITS = {
    "pipeline": """
pipeline:
  processors:
    - mapping: |
        meta shared = this.shared
        root = this.rows
    - unarchive: {format: json_array}
    - mapping: 'root = {"id": this.id, "own": this.own, "shared": @shared}'
    - CALL
""",
    "helix": """
steps:
  - set-header: {name: shared, starlang: body().shared}
  - split:
      starlang: body().rows
      max-failed-records: 1000
      aggregation-strategy: list
      steps:
        - transform: {starlang: '{id: body().id + 0, own: body().own, shared: header("shared")}'}
        - CALL
""",
    "tracecat": """
actions:
  - {ref: rows, action: core.transform.scatter, args: {collection: "${{ TRIGGER.rows }}"}}
  - ref: row
    depends_on: [rows]
    action: core.transform.reshape
    args:
      value:
        id: ${{ ACTIONS.rows.result.id }}
        own: ${{ ACTIONS.rows.result.own }}
        shared: ${{ TRIGGER.shared }}
  - ref: sent
    depends_on: [row]
    CALL
  - {ref: all, depends_on: [sent], action: core.transform.gather, args: {items: "${{ ACTIONS.sent.result.data }}"}}
returns: ${{ ACTIONS.all.result }}
""",
}
CALLS = {
    "pipeline": f"http: {{url: '{SERVICE}/', verb: POST, retries: 0}}",
    "helix": f"target: {SERVICE}/",
    "tracecat": "action: core.http_request\n"
    f"    args: {{url: '{SERVICE}/', method: POST, payload: '${{{{ ACTIONS.row.result }}}}'}}",
}
NO_CALLS = {
    "pipeline": "noop: {}",
    "helix": "set-property: {name: unused, constant: 1}",
    "tracecat": "action: core.transform.reshape\n    args: {value: {data: '${{ ACTIONS.row.result }}'}}",
}
each_dialect = pytest.mark.parametrize("dialect", SPLITS)
few_examples = settings(max_examples=5, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
values = st.lists(json_texts, min_size=3, max_size=12).map(lambda texts: [*texts, *LONG])
_folders = count()


def split(dialect, steps):
    return SPLITS[dialect].replace("CALL", steps[dialect])


def document(texts, shared="1"):
    rows = ", ".join(f'{{"id": {number}, "own": {text}}}' for number, text in enumerate(texts))
    return f'{{"shared": {shared}, "rows": [{rows}]}}\n'


def run(user, flow, text, **options):
    Path("in.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
    return user.run(flow, None, **options)


def rows_in(text):
    return [row for line in exact_lines(text) for row in (line if isinstance(line, list) else [line])]


def written_rows():
    return sorted(rows_in(Path("out.jsonl").read_text()), key=lambda row: row["id"])


@each_dialect
@few_examples
@given(texts=values)
def test_any_value_survives_a_split_a_call_the_journal_and_a_retry(user, reading, dialect, texts):
    user.start_afresh(f"example-{next(_folders)}")
    shared = f"[{texts[0]}, {LONG[1]}]"
    wanted = [{"id": number, "own": exactly(text), "shared": exactly(shared)} for number, text in enumerate(texts)]
    user.refuses = lambda request: exactly(request.body)["id"] % 2
    run(user, split(dialect, CALLS), document(texts, shared))
    on_record = [exactly(compact_json(failure.item)) for failure in runs.failures("last")]
    assert sorted(on_record, key=lambda row: row["id"]) == exactly(document(texts))["rows"][1::2]
    user.refuses = lambda _: False
    runs.retry("last")
    assert sorted((exactly(request.body) for request in user.accepted), key=lambda row: row["id"]) == wanted
    assert written_rows() == wanted


@each_dialect
@few_examples
@given(texts=values)
def test_any_value_survives_a_table(user, dialect, texts):
    user.start_afresh(f"example-{next(_folders)}")
    run(user, split(dialect, NO_CALLS), document([f"[{text}]" for text in texts], LONG[1]), output="out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        cells = [(exactly(row["own"]), row["shared"]) for row in csv.DictReader(file)]
    assert cells == [([exactly(text)], LONG[1]) for text in texts]


@each_dialect
def test_numbers_survive_a_resume(user, reading, dialect):
    texts = [*LONG, '"hold"', *LONG]
    Path("in.jsonl").write_text(document(texts, LONG[0]))
    user.interrupt(split(dialect, CALLS), None, concurrency=1)
    runs.resume("last")
    assert [(row["own"], row["shared"]) for row in written_rows()] == [(exactly(t), Decimal(LONG[0])) for t in texts]


@pytest.mark.parametrize("scanner", ["lines", "to_the_end", "json_documents"])
def test_a_scanner_keeps_a_long_number_among_ordinary_ones(user, reading, scanner):
    texts = [*["19.99"] * 100, *LONG]
    Path("plain.json").write_text(document(texts[:100]))
    Path("long.json").write_text(document(texts))
    source = f'input: {{file: {{paths: [plain.json, long.json], scanner: {{{scanner}: {{}}}}}}}} # "input"'
    user.run(source + split("pipeline", NO_CALLS), None)
    assert [row["own"] for row in rows_in(Path("out.jsonl").read_text())] == list(map(Decimal, texts[:100] + texts))


def bloblang(query):
    return json.dumps({"pipeline": {"processors": [{"mapping": f"root.result = {query}"}]}})


def processor(name, query):
    return json.dumps({"pipeline": {"processors": [{name: {"query": f"{{result: {query}}}"}}]}})


def starlang(expression):
    return json.dumps({"steps": [{"transform": {"starlang": f"{{result: {expression}}}"}}]})


def tracecat(template, action="core.transform.reshape", **arguments):
    actions = [{"ref": "a", "action": action, "args": arguments or {"value": template}}]
    return json.dumps({"actions": actions, "returns": {"result": "${{ ACTIONS.a.result }}"}})


AMOUNT = "12345678901234567.89"
GIVEN = f'{{"n": {AMOUNT}, "near": 12345678901234567.88, "text": "{AMOUNT}", "id": 643172583639224321}}'
KEPT = [
    *map(bloblang, ["this.n", AMOUNT, "this.n.number()", "this.text.number()", "this.text.parse_json()"]),
    *map(bloblang, ["this.n.string()", '"%v".format(this.n)', '"%.2f".format(this.n)', "[this.near, this.n].max()"]),
    *map(bloblang, ["this.format_json().parse_json().n", "this.format_yaml().parse_yaml().n", "this.n.abs()"]),
    *map(bloblang, ["[this.near, this.n].unique().1", "[this.n, this.near].sort().1"]),
    *(processor("jq", query) for query in [".n", "(.n | tostring)", "([.near, .n] | max)", "(.text | tonumber)"]),
    *(processor("jmespath", query) for query in ["n", "to_string(n)", "max([near, n])", "to_number(text)"]),
    *(processor("jmespath", query) for query in [f"`{AMOUNT}`", f"([near, n][?@ == `{AMOUNT}`] | [0])"]),
    processor("jmespath", f'[\'`\', `{{"\\`": {AMOUNT}}}`."`"][1]'),
    *map(starlang, ["body().n", AMOUNT, "body().text as Number", '"$(body().n)"', "max([body().near, body().n])"]),
    *map(starlang, ["read(write(body())).n", 'body().n as String {format: "0.00"}', "-(-body().n)"]),
    *(tracecat("${{ %s }}" % each) for each in ["TRIGGER.n", AMOUNT, "TRIGGER.text -> float", "str(TRIGGER.n)"]),  # noqa: UP031
    tracecat(" ${{ TRIGGER.n }} "),
    tracecat("${{ FN.deserialize_json(FN.prettify_json(TRIGGER))['n'] }}"),
    tracecat("${{ FN.deserialize_yaml(FN.serialize_yaml(TRIGGER))['n'] }}"),
    tracecat("CONSTANT").replace('"CONSTANT"', AMOUNT),
    tracecat("", "core.transform.apply", value="${{ TRIGGER }}", python_lambda="lambda row: row['n']"),
    tracecat("", "core.script.run_python", script="def main(n):\n    return n", inputs={"n": "${{ TRIGGER.n }}"}),
]


def result_of(flow):
    (message,) = fanfold.loads(flow).run(GIVEN.encode()).messages
    assert message.error is None
    return Decimal(exactly(message.text())["result"])


@pytest.mark.parametrize("flow", KEPT)
def test_a_number_that_is_not_computed_with_keeps_its_digits(flow):
    assert result_of(flow) == Decimal(AMOUNT)


@pytest.mark.parametrize(
    ("flow", "wanted"),
    [
        (processor("jq", "(.id + 1)"), 643172583639224322),
        (processor("jq", "(1 - .id)"), -643172583639224320),
        (processor("jq", "(.id * -.id)"), -(643172583639224321**2)),
        (processor("jq", "(.id % 1000)"), 321),
        (processor("jq", "([.id, 2] | add | floor)"), 643172583639224323),
        (processor("jq", "(123456789 as $n | $n * 987654321)"), 123456789 * 987654321),
        (bloblang("this.id.string().number()"), 643172583639224321),
        (bloblang("this.n.round()"), 12345678901234568),
        (bloblang("this.n.floor()"), 12345678901234567),
        (starlang("body().n - body().near"), Decimal("0.01")),
    ],
)
def test_arithmetic_that_can_be_exact_is(flow, wanted):
    assert result_of(flow) == wanted


@pytest.mark.parametrize(
    "flow", [processor("jq", "(.id / 1)"), bloblang("this.huge + 1"), tracecat("${{ TRIGGER.huge + 1 }}")]
)
def test_arithmetic_that_would_give_another_number_fails(user, flow):
    user.write(flow)
    done = command("run", "flow.yaml", "--data", '{"id": 643172583639224321, "huge": 1e400}')
    assert done.stdout == "" and re.search("too large|cannot hold|beyond the range", done.stderr)


def test_python_sees_a_float_that_keeps_its_digits(space):
    (space.folder / "own.py").write_text(
        "import fanfold\n@fanfold.function\ndef both(n: float):\n    return [n, isinstance(n, float), n / 1e16]\n"
    )
    space.flow.write_text(bloblang("both(this.n)"))
    done = command("run", space.flow, "--plugin", space.folder / "own.py", "--data", GIVEN)
    assert exactly(done.stdout)["result"] == [Decimal(AMOUNT), True, Decimal(repr(float(AMOUNT) / 1e16))]


def test_variables_keep_their_digits(space):
    (space.folder / "vars.yaml").write_text(f"limit: {AMOUNT}")
    space.flow.write_text(tracecat("${{ VARS.limit }}"))
    assert exactly(command("run", space.flow, "--vars", space.folder / "vars.yaml").stdout) == {
        "result": Decimal(AMOUNT)
    }


# Bad elements

WITH_BAD_ELEMENTS = (
    document(["1", "NaN", "3", r'{"a": ["\ud83d"]}', '"LATIN"', "6"]).encode().replace(b"LATIN", b"\xeb")
)
CAUSES = ["`NaN` at byte 61", "half of a surrogate pair", "not UTF-8"]


def assert_only_bad_elements_failed(user, ids):
    failures = list(runs.failures("last"))
    assert ids == [0, 2, 5] and [failure.path[1:] for failure in failures] == [[1], [3], [4]]
    assert all(cause in failure.error for cause, failure in zip(CAUSES, failures, strict=True)), failures
    assert user.counts() == (3, 3, 0, 0)


@each_dialect
@pytest.mark.parametrize("steps", [CALLS, NO_CALLS], ids=["calls", "no calls"])
def test_a_bad_element_fails_alone_and_again_in_a_retry(user, reading, dialect, steps):
    run(user, split(dialect, steps), WITH_BAD_ELEMENTS)
    assert_only_bad_elements_failed(user, [row["id"] for row in written_rows()])
    assert exact_lines(command("runs", "failures", "last").stdout)[0]["item"] == {"id": 1, "own": "NaN"}
    runs.retry("last")
    assert_only_bad_elements_failed(user, [row["id"] for row in written_rows()])


@pytest.mark.parametrize("scanner", ["lines", "to_the_end", "json_documents"])
def test_a_bad_element_fails_alone_under_each_scanner(user, reading, scanner):
    source = f'input: {{file: {{paths: [in.jsonl], scanner: {{{scanner}: {{}}}}}}}} # "input"'
    run(user, source + split("pipeline", NO_CALLS) + "    - archive: {format: json_array}", WITH_BAD_ELEMENTS)
    assert_only_bad_elements_failed(user, [row["id"] for row in written_rows()])


FETCHING = {
    "pipeline": SPLITS["pipeline"].replace("processors:\n", f"processors:\n    - http: {{url: '{SERVICE}/'}}\n"),
    "helix": SPLITS["helix"].replace("steps:\n", f"steps:\n  - target: {SERVICE}/\n", 1),
    "tracecat": SPLITS["tracecat"]
    .replace(
        "actions:\n",
        f"actions:\n  - {{ref: get, action: core.http_request, args: {{url: '{SERVICE}/', method: GET}}}}\n",
    )
    .replace("{ref: rows,", "{ref: rows, depends_on: [get],")
    .replace("TRIGGER", "ACTIONS.get.result.data"),
}


@each_dialect
def test_a_bad_element_of_a_reply_fails_alone(user, dialect):
    user.service.respond = lambda _: (200, WITH_BAD_ELEMENTS)
    user.run(FETCHING[dialect].replace("CALL", NO_CALLS[dialect]), [{}])
    assert_only_bad_elements_failed(user, [row["id"] for row in written_rows()])


@each_dialect
def test_a_bad_element_of_bytes_that_the_library_is_given_fails_alone(dialect):
    result = fanfold.loads(split(dialect, NO_CALLS)).run(WITH_BAD_ELEMENTS)
    sound = [message.text() for message in result.messages if message.error is None]
    assert [row["id"] for row in rows_in("\n".join(sound))] == [0, 2, 5]


NESTED = {
    "pipeline": "pipeline: {processors: [unarchive: {format: json_array}, unarchive: {format: json_array}]}",
    "helix": """
steps:
  - split:
      starlang: body()
      aggregation-strategy: list
      steps: [split: {starlang: body(), aggregation-strategy: list, max-failed-records: 9, steps: [log: a]}]
  - transform: {starlang: flatten(body())}
""",
}


@pytest.mark.parametrize("dialect", NESTED)
def test_the_innermost_split_fails_the_element(user, reading, dialect):
    run(user, NESTED[dialect], "[[1, NaN, 2], [3]]" + " " * 50)
    assert (rows_in(Path("out.jsonl").read_text()), user.failed_paths()) == ([1, 2, 3], [[0, 0, 1]])


def test_a_bad_entry_of_an_object_fails_alone(user, reading):
    run(
        user,
        "pipeline: {processors: [unarchive: {format: json_map}]}",
        b'{"a": 1, "b": NaN, "\xff": 3,%50s"d": 4}' % b"",
    )
    assert (user.results(), user.failed_paths()) == ([1, 4], [[0, 1], [0, 2]])


@each_dialect
def test_a_bad_value_in_the_parent_fails_whatever_uses_it(user, reading, dialect):
    run(user, split(dialect, NO_CALLS), document(["1", "2"], "NaN") + document(["3"]))
    assert [row["own"] for row in written_rows()] == [3]
    assert all("`NaN` at byte 11" in failure.error for failure in runs.failures("last")) and user.counts()[1]


@pytest.mark.parametrize(
    "flow",
    [
        "pipeline: {processors: [mapping: 'root = this.rows.filter(r -> r.x == 1)', unarchive: {format: json_array}]}",
        "steps: [split: {starlang: 'filter(body().rows, (row) -> row.x == 1)', steps: [log: a]}]",
        "actions: [{ref: s, action: core.transform.scatter, args: {collection: '${{ TRIGGER.rows[?(@.x == 1)] }}'}}]",
    ],
    ids=["pipeline", "helix", "tracecat"],
)
def test_a_filter_before_the_split_does_not_drop_a_bad_value_unseen(user, flow):
    run(user, flow, '{"rows": [{"x": 1}, {"x": NaN}]}')
    assert ["`NaN` at byte 26" in failure.error for failure in runs.failures("last")] == [True]


def test_a_bad_element_keeps_a_shared_unit_of_work_from_being_sent(user):
    send = "target: 'http://SERVICE/?transacted=true'"
    run(user, f"steps: [split: {{starlang: body(), share-unit-of-work: true, steps: [{send}]}}]", "[1, NaN, 3]")
    assert (user.calls(), user.counts()[1]) == ([], 1)


@each_dialect
def test_the_library_fails_a_result_that_holds_a_bad_value(dialect):
    result = fanfold.loads(split(dialect, NO_CALLS)).run(document(["1"], "NaN").encode())
    assert [failure.error for failure in result.failures] == ["not valid JSON: `NaN` at byte 11"]
    assert "NaN" in repr(result.failures) and "error=" in repr(result.messages)


@pytest.mark.parametrize(
    "template",
    ["in ${{ X }}", "${{ str(X) }}", "${{ FN.format('{}', X) }}", "${{ FN.serialize_yaml(X) }}"],
)
def test_a_bad_value_does_not_become_text_with_the_object_around_it(user, template):
    flow = split("tracecat", NO_CALLS).replace("${{ TRIGGER.shared }}", template.replace("X", "TRIGGER.shared"))
    run(user, flow, document(["1"], '{"a": NaN}'))
    (failure,) = runs.failures("last")
    assert written_rows() == [] and "`NaN` at byte 17" in failure.error


@pytest.mark.parametrize(
    ("scanner", "text"),
    [
        ("json_documents", '{"a": 1}\n{\n  "a": [NaN]\n}\n{"a": 3}'),
        ("json_array", '[{"a": 1}, {"a": [NaN]}, {"a": 3}]'),
    ],
)
def test_in_a_flow_without_a_split_the_record_fails(user, scanner, text):
    run(user, f'{{"input": {{"file": {{"paths": ["in.jsonl"], "scanner": {{"{scanner}": {{}}}}}}}}}}', text)
    assert (user.results(), user.failed_paths()) == ([{"a": 1}, {"a": 3}], [[1]])


@pytest.mark.parametrize("options", ["", "parallel: true", "streaming: true", "parallel: true, timeout: 60s"])
def test_a_bad_element_does_not_end_a_helix_split_that_other_failures_end(user, reading, options):
    flow = (
        f"steps: [split: {{starlang: body().rows, aggregation-strategy: list, steps: [{CALLS['helix']}], {options}}}]"
    )
    run(user, flow, WITH_BAD_ELEMENTS)
    assert_only_bad_elements_failed(user, [row["id"] for row in written_rows()])
    runs.retry("last")
    assert_only_bad_elements_failed(user, user.accepted_ids())


def test_a_bad_line_of_a_stream_fails_alone(user):
    split = {"starlang": "body()", "streaming": True, "steps": [{"target": "file://out.jsonl"}]}
    Path("in.jsonl").write_text('1\n{"a": NaN}\n{broken\n4\n')
    flow = {"workflows": [{"id": "w", "trigger": "file://in.jsonl?stream=true", "steps": [{"split": split}]}]}
    user.write(json.dumps(flow))
    assert command("run", "flow.yaml").returncode == 3
    assert (user.results(), user.failed_paths()) == ([1, 4], [[0, 1], [0, 2]])


SERVED = {
    "pipeline": "input: {http_server: {path: /in}}\noutput: {drop: {}}" + SPLITS["pipeline"],
    "helix": "workflows:\n- id: w\n  trigger: http://127.0.0.1:1/in" + SPLITS["helix"].replace("\n", "\n  "),
    "tracecat": SPLITS["tracecat"],
}


@each_dialect
def test_a_request_keeps_its_numbers_and_loses_only_its_bad_elements(user, dialect):
    user.serve(SERVED[dialect].replace("CALL", CALLS[dialect]))
    user.post(document([LONG[0], "NaN", LONG[1]]).encode())
    assert sorted(exactly(request.body)["own"] for request in user.accepted) == sorted(map(Decimal, LONG[:2]))


@each_dialect
@pytest.mark.parametrize("documents", [1, 300])
def test_workers_keep_numbers_and_fail_the_same_elements(space, dialect, documents):
    texts = [" " * 400 + ("NaN" if at in (5, 11_000) else LONG[at % len(LONG)]) for at in range(12_000)]
    size = len(texts) // documents
    arguments = space.prepare(split(dialect, NO_CALLS), [])
    space.input.write_text("".join(document(texts[at : at + size]) for at in range(0, len(texts), size)))
    assert same_with_workers(arguments, space.output, least_ranges=1)["counts"][2] == 2
    assert [row["own"] for row in rows_in(space.output.read_text())] == [Decimal(t) for t in texts if "NaN" not in t]
