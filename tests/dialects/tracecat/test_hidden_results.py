"""`mask_output`."""

import json

from support.cli import fanfold, json_lines
from support.tracecat import gather, get, scatter, value, workflow, write

HIDDEN = "[REDACTED]"


def failing(tmp_path, *actions, **fields):
    """Gives what the run printed, and its one failure as it is listed."""
    done = fanfold("run", write(tmp_path / "flow.yaml", workflow(*actions, **fields)))
    (failure,) = json_lines(fanfold("runs", "failures", "last").stdout)
    return done, failure


def test_the_items_of_a_long_result_are_hidden_also_in_a_url_and_in_a_retry(tmp_path, service):
    people = [{"mail": f"zoë.{n}@lab.example", "pin": 7000 + n, "note": None} for n in range(1000)]
    service.respond = lambda request: (200, people) if request.path == "/" else (404, {})
    url = f"{service.url}/<<ACTIONS.person.result.mail>>"
    done, failure = failing(
        tmp_path,
        get("people", service.url, mask_output=True),
        scatter("person", "<<ACTIONS.people.result.data>>", "people"),
        get("call", url, "person", run_if="<<ACTIONS.person.result.pin == 7001>>"),
        gather("all", "<<ACTIONS.call.result>>", "call"),
        returns="<<ACTIONS.people.result.data[1]>>",
    )
    assert json.loads(done.stdout) == people[1]
    assert failure["item"] == dict.fromkeys(people[1], HIDDEN)
    assert f"{service.url}/{HIDDEN} answered 404" in failure["error"]
    shown = done.stderr + json.dumps(failure) + fanfold("runs", "retry", "last").stderr
    assert ("lab.example" in shown, '"pin":7001' in shown) == (False, False)
    assert json_lines(fanfold("runs", "failures", "last", "--reveal").stdout)[0]["item"] == people[1]


def test_a_gather_a_scatter_and_a_result_that_is_zero_are_hidden(tmp_path):
    _, failure = failing(
        tmp_path,
        value("zero", 0, mask_output=True),
        scatter("first", [1, 2], "zero"),
        gather("all", "<<ACTIONS.first.result>>", "first", mask_output=True),
        scatter("second", [3], "all", mask_output=True),
        value("fails", "<<FN.sum(ACTIONS.all.result) / ACTIONS.zero.result>>", "second"),
    )
    assert (failure["item"], failure["context"]["zero.result"]) == (HIDDEN, HIDDEN)
    assert failure["context"]["all.result"] == [HIDDEN, HIDDEN]


def test_the_elements_of_a_for_each_over_it_are_hidden(tmp_path):
    each = value("fails", "<<1 / (var.n - 4711)>>", "pins", for_each="<<for var.n in ACTIONS.pins.result>>")
    done, failure = failing(tmp_path, value("pins", "<<[4710 + 1]>>", mask_output=True), each)
    assert (failure["item"], ": 4711" in done.stderr) == (HIDDEN, False)
