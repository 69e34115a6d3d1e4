"""Specialised code must give exactly what the general code gives: the same bytes, counts and failure records."""

import json
from random import Random

import pytest
from support import random_flows

import fanfold
from fanfold.base import limits
from fanfold.compiler import specialising
from fanfold.formats.json import shown_json
from fanfold.jobs import starting
from fanfold.jobs.request import Request

SPLIT = [{"mapping": "meta id = this.id\nroot = this.items"}, {"unarchive": {"format": "json_array"}}]
PASS_ON = {"pipeline": {"processors": [*SPLIT, {"mapping": "root = this\nroot.id = @id"}]}}
READ_ONE = {"pipeline": {"processors": [{"mapping": "root.twice = this.n * 2"}]}}
ORDER = b'{"id":"a","items":[{"n":1,"f":1.5},{"n":2,"f":2.5}]}\n'


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """Runs a flow both ways and compares them. Gives the output, and how many records the specialised code took."""
    taken, run_block = [], specialising.Specialiser.run

    def counting(self, block, records, numbered):
        taken.append(len(records.bodies))
        for record in run_block(self, block, records, numbered):
            taken.append(-1)
            yield record

    def run(flow, data, raw, specialised_bytes):
        monkeypatch.setattr(limits, "SPECIALISED_BYTES", specialised_bytes)
        path, source, output = (tmp_path / name for name in ("flow.yaml", "in.jsonl", "out.jsonl"))
        ports = {"input": {"file": {"paths": [str(source)]}}, "output": {"file": {"path": str(output)}}}
        path.write_text(json.dumps(flow | ports if raw else flow))
        source.write_bytes(data)
        output.write_bytes(b"")
        redirection = {} if raw else {"input": str(source), "output": str(output)}
        summary = starting.start(Request(flow=str(path), **redirection), journal=True).run()
        failures = [
            (each.path, each.step, str(each.error), shown_json(each.item))
            for each in fanfold.runs.failures(summary.run)
        ]
        return output.read_bytes().splitlines(), summary.status, summary.counts, failures

    def compare(flow, data, *, raw):
        general = run(flow, data, raw, 2**40)
        assert not taken
        assert run(flow, data, raw, -1) == general, json.dumps(flow)
        return general[0], sum(taken)

    monkeypatch.setattr(specialising.Specialiser, "run", counting)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 2000)
    return compare


@pytest.fixture
def streaming(both_ways, monkeypatch):
    monkeypatch.setattr(limits, "STREAMED_BYTES", 2000)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 6000)  # In a smaller one, the reader takes the elements singly.


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["raw pipeline", "pipeline", "helix", "tracecat"])
def test_random_flows_agree(both_ways, kind, seed):
    random = Random(f"{kind}{seed}")
    flow = getattr(random_flows, kind.removeprefix("raw "))(random)
    both_ways(flow, random_flows.records(random, 80), raw=kind.startswith("raw"))


@pytest.mark.parametrize("seed", range(15))
def test_random_flows_agree_on_a_streamed_array(both_ways, streaming, seed):
    random = Random(f"streamed{seed}")
    flow = {"pipeline": {"processors": SPLIT + random_flows.pipeline(random)["pipeline"]["processors"]}}
    items = b",".join(random_flows.records(random, 200, oddness=[0, 0.0005, 0.002]).splitlines())
    both_ways(flow, b'{"id":"a","items":[%s]}\n' % items, raw=bool(seed % 2))


def test_a_streamed_array_is_specialised_chunk_by_chunk(both_ways, streaming):
    usual = b'{"n":1,"f":1.5},' * 3000
    lines, chunks = both_ways(PASS_ON, b'{"id":"a","items":[%s{"new":1},%s{}]}\n' % (usual, usual), raw=True)
    assert (len(lines), lines[3000], chunks > 5) == (6002, b'{"id":"a","new":1}', True)


@pytest.mark.parametrize("raw", [True, False])
def test_only_the_records_that_do_not_fit_take_the_general_code(both_ways, raw):
    odd = [
        b'{"id":"b","items":[{"n":1,"f":1.5},{"n":2,"f":7,"new":true}]}\n',
        b'{"id":5,"items":[{"n":1,"f":1.5}]}\n',
    ]
    lines, taken = both_ways(PASS_ON, ORDER * 200 + b"".join(odd) + ORDER * 10, raw=raw)
    assert taken == 210
    assert lines[401:403] == [b'{"f":7,"id":"b","n":2,"new":true}', b'{"f":1.5,"id":5,"n":1}']


@pytest.mark.parametrize("raw", [True, False])
def test_numbers_keep_their_digits(both_ways, raw):
    exact = b'{"id":"a","items":[{"n":123456789012345678901234567890,"f":0.1234567890123456789012}]}\n'
    lines, taken = both_ways(PASS_ON, ORDER * 200 + exact, raw=raw)
    assert (lines[-1], taken) == (b'{"f":0.1234567890123456789012,"id":"a","n":123456789012345678901234567890}', 201)


@pytest.mark.parametrize("raw", [True, False])
def test_a_flaw_in_an_unread_field_still_fails_its_record(both_ways, raw):
    odd = b"".join(b'{"n":1,"unread":%s}\n' % value for value in random_flows.ODD_VALUES)
    lines, taken = both_ways(READ_ONE, b'{"n":1,"unread":"text"}\n' * 200 + odd, raw=raw)
    assert 200 < taken <= len(lines) < 200 + len(random_flows.ODD_VALUES) - 10


def test_a_new_shape_is_learned(both_ways):
    _, taken = both_ways(PASS_ON, ORDER * 100 + ORDER.replace(b'"n"', b'"m"') * 1000, raw=True)
    assert taken > 1000


def test_many_optional_fields_do_not_multiply_the_code(both_ways):
    mapping = "\n".join(f"root.f{at} = if this.n > {at} {{ {at} }}" for at in range(40))
    data = b"".join(b'{"n":%d}\n' % number for number in range(1, 50))
    assert both_ways({"pipeline": {"processors": [{"mapping": mapping}]}}, data, raw=True)[1] == 49
