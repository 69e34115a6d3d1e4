"""`fanfold check`."""

import json

import pytest
from support.cli import fanfold

from fanfold.jobs.request import Request
from fanfold.tools.checking import check

INVALID = {
    "pipeline": (
        """\
input: {file: {pahts: [a]}}
pipeline:
  processors:
    - mapping: |
        root.a = this.a.uppercas()
    - unarchiv: {format: json_array}
""",
        [(1, 16, "paths"), (5, 25, "uppercase"), (6, 7, "unarchive")],
    ),
    "helix": (
        """\
steps:
  - split:
      starlang: sizeOff(body())
      steps: [transfrom: {constant: 1}]
  - set-header: {nmae: a, constant: 1}
""",
        [(3, 17, "sizeOf"), (4, 15, "transform"), (5, 18, "name")],
    ),
    "tracecat": (
        """\
actions:
  - {ref: first, action: core.transform.reshap, args: {value: 1}}
  - {ref: b, action: core.transform.reshape, args: {value: "${{ FN.lenght(1) }}"}}
  - {ref: c, action: core.transform.reshape, args: {valeu: 1}}
""",
        [(2, 26, "core.transform.reshape"), (3, 65, "length"), (4, 53, "value")],
    ),
}


@pytest.fixture
def findings(tmp_path):
    def of(text):
        (tmp_path / "flow.yaml").write_text(text)
        return [finding.as_json() for finding in check(Request(flow=str(tmp_path / "flow.yaml")))]

    return of


HIDING = {
    "pipeline": """\
pipeline:
  processors:
    - http:
        url: http://localhost/${! this.a.nope() }  # error
        retries: many  # error
        colour: red  # error
        headers:
          A: ${! nosuch() }  # error
""",
    "helix": """\
steps:
  - split:
      starlang: body().(  # error
      colour: red  # error
      steps:
        - transform: {starlang: "nosuch(1)"}  # error
""",
    "tracecat": """\
actions:
  - ref: a
    action: core.http_request
    start_delay: soon  # error
    args:
      url: ${{ ACTIONS.zzz.result }}  # error
      method: FETCH  # error
""",
}


@pytest.mark.parametrize("dialect", HIDING)
def test_an_error_hides_no_other_in_its_component_and_adds_none(findings, dialect):
    marked = [number for number, line in enumerate(HIDING[dialect].splitlines(), 1) if line.endswith("# error")]
    assert [found["line"] for found in findings(HIDING[dialect])] == marked


@pytest.mark.parametrize("dialect", INVALID)
def test_every_error_has_its_place_and_the_nearest_name(tmp_path, dialect):
    text, errors = INVALID[dialect]
    (tmp_path / "flow.yaml").write_text(text)
    done = fanfold("check", "flow.yaml", "--json", cwd=tmp_path)
    found = [(each["line"], each["column"], each["help"]) for each in json.loads(done.stdout)]
    assert (done.returncode, found) == (2, [(*at, f"did you mean `{name}`?") for *at, name in errors])


def test_the_text_underlines_each_and_goes_on_to_the_next_file(tmp_path):
    (tmp_path / "a.yaml").write_text("steps:\n  - lgo: hi\n")
    (tmp_path / "a_test.yaml").write_text("tests: [{name: a, input: 1}]")
    done = fanfold("check", "none.yaml", "a.yaml", "a_test.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "a.yaml:2:5: error: unknown step `lgo`\n   2 |   - lgo: hi\n     |     ^^^\n" in done.stderr
    assert done.stderr.endswith("checked 3 files: 2 errors, 0 warnings\n")


@pytest.mark.parametrize(
    "text",
    [
        "inptu: {stdin: {}}\npipeline:\n  processors: [mapping: root = nwo()]",
        "workflows:\n  - id: a\n    stpes:\n      - lgo: hi",
        "- {ref: first, action: core.transform.reshape, args: {value: 1}}\n"
        "- {ref: b, action: core.transform.reshape, depends_on: [frist], args: {value: 1}}\n"
        "- {ref: c, action: core.transform.reshape, args: {value: '${{ 1 + }}'}}",
    ],
)
def test_a_misspelt_name_in_the_outline_hides_no_error_inside(findings, text):
    last = text.count("\n") + 1
    assert [each["line"] for each in findings(text)] in ([1, last], [last - 1, last])


def test_a_near_miss_among_the_fields_that_tracecat_ignores(findings):
    (slip,) = findings("- {ref: a, action: core.transform.reshape, args: {value: 1}, runif: x, position: 1}")
    assert (slip["severity"], slip["help"]) == ("warning", "did you mean `run_if`?")


def test_a_near_miss_is_shown_beside_the_error_that_it_causes(findings):
    found = findings(
        "- {ref: a, action: core.transform.scatter, args: {collection: [1]}}\n"
        "- {ref: b, action: core.transform.gather, depend_on: [a], args: {items: 1}}"
    )
    assert [each["severity"] for each in found] == ["error", "warning"]
    assert found[1]["help"] == "did you mean `depends_on`?"


def test_a_warning_fails_only_a_strict_check(tmp_path):
    (tmp_path / "a.yaml").write_text("output: {file: {path: '${OUT}'}}")
    assert [fanfold("check", "a.yaml", *more, cwd=tmp_path).returncode for more in ([], ["--strict"])] == [0, 2]


def test_an_unset_variable_hides_no_other_error(findings):
    found = findings("pipeline:\n  processors:\n    - sleep: {duration: '${UNSET}'}\n    - mapping: root = nwo()\n")
    assert [(each["severity"], each["line"]) for each in found] == [("error", 3), ("error", 4)]


def test_the_dialects_own_warnings_are_shown(findings):
    assert [(each["severity"], each["line"]) for each in findings("input: {stdin: {}}\nshutdown_delay: 1s")] == [
        ("warning", 2)
    ]
    (missing,) = findings("actions: [{ref: a, action: core.transform.reshape, args: {value: '${{ SECRETS.a.B }}'}}]")
    assert missing["severity"] == "warning" and "FANFOLD_SECRET_A_B" in missing["message"]


def test_secrets_are_masked(findings, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter2-check")
    found = findings("pipeline: {processors: [http: {url: 'http://a/${API_TOKEN}', verbb: GET}]}")
    assert found and "hunter2" not in json.dumps(found)


SPLIT = "[mapping: meta id = this.id, unarchive: {format: json_array}"


@pytest.mark.parametrize(
    ("processors", "path", "codec", "warns"),
    [
        ("[]", "out.json", "all-bytes", True),
        ("[]", "out.json", "lines", False),
        ("[]", "${! timestamp_unix() }.json", "all-bytes", True),
        ("[]", "${! this.id }.json", "all-bytes", False),
        ("[]", "${! @id }.json", "all-bytes", False),
        (SPLIT + "]", "${! @id }.json", "all-bytes", True),
        (SPLIT + ", mapping: meta id = this.id]", "${! @id }.json", "all-bytes", False),
        (SPLIT + "]", "${! @id }-${! counter() }.json", "all-bytes", False),
        (SPLIT + "]", "${! uuid_v4() }.json", "all-bytes", False),
        (SPLIT + "]", "${! timestamp_unix_nano() }.json", "all-bytes", False),
    ],
)
def test_a_batch_that_would_overwrite_another(findings, processors, path, codec, warns):
    found = findings(f"pipeline: {{processors: {processors}}}\noutput: {{file: {{path: '{path}', codec: {codec}}}}}")
    assert [(each["line"], "overwrite" in each["message"]) for each in found] == [(2, True)] * warns


@pytest.mark.parametrize(
    ("before", "name", "warns"),
    [
        ("", "out", True),
        ("", "{Order}", True),
        ("", "{HelixSplitIndex}", False),
        ("set-header: {name: Sku, starlang: body().sku}, ", "{Sku}", False),
    ],
)
def test_an_item_that_would_overwrite_another(findings, before, name, warns):
    found = findings(f"steps: [split: {{starlang: body(), steps: [{before}target: 'file://{name}?mode=overwrite']}}]")
    assert ["overwrites" in each["message"] for each in found] == [True] * warns
