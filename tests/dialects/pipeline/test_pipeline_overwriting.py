"""The last step after a split may write into the elements themselves. Nothing that a user sees may depend on it."""

import copy
import json
from random import Random

import pytest
from support.pipelines import SPLIT, config

import fanfold
from fanfold.compiler.passes.overwrite import overwrite_elements
from fanfold.runtime.lineage import ELEMENT
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.program import Form
from fanfold.runtime.session import RunOptions, Session

ORDER = {"id": "a", "items": [{"n": 1}, {"n": "x"}, None, 3, {"n": 2, "o": {"k": 1}}], "other": [{"n": 5}]}
STORE = "meta id = this.id\nroot = this.items"
RESTORE = "root = this\nroot.n = 0\nroot.id = @id\nroot.twice = this.n * 2"


def program_of(first, last):
    return fanfold.loads(config({"mapping": first}, SPLIT, {"mapping": last}))._program


def overwrites(program):
    return overwrite_elements(program.steps) is not program.steps


def outcome(program, *records):
    block = BlockResult(Session(RunOptions()))
    program.code(Form(bodies_only=True)).function(block, [(0, record, {"given": [{"n": 7}]}) for record in records])
    return block.delivered, [
        (item.body, item.metadata, item.lineage[ELEMENT]) for item in block.held if item.lineage[0]
    ]


def test_a_failed_element_is_still_as_it_was_split():
    program = program_of(STORE, RESTORE)
    delivered, held = outcome(program, json.dumps(ORDER).encode())
    assert overwrites(program)
    assert delivered == [{"n": 0, "id": "a", "twice": 2}, {"n": 0, "o": {"k": 1}, "id": "a", "twice": 4}]
    assert [(body, element) for body, _, element in held] == [({"n": "x"}, {"n": "x"}), (None, None), (3, 3)]


def test_a_record_that_came_parsed_is_not_changed():
    order = copy.deepcopy(ORDER)
    assert len(outcome(program_of(STORE, RESTORE), order)[0]) == 2
    assert order == ORDER


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("meta id = this\nroot = this.items", RESTORE),
        ("meta id = this.items\nroot = this.items", RESTORE),
        ("meta id = this.items.0\nroot = this.items", RESTORE),
        ("root = [this.items.0, this.items.0]", RESTORE),
        ('root = if this.id == "b" { this.items } else { [{"n": 1}] }', RESTORE),
        ('root = if this.id == "b" { this.items } else { "[{}]" }', RESTORE),
        ("root = this.missing | @given", RESTORE),
        ("meta id = this.items\nroot = this.other.fold(null, s -> this.items)", RESTORE),
        (STORE, "root = this\nroot.self = this"),
        (STORE, "root = this\nroot.n = 0\nmeta self = this"),
        (STORE, "root = this\nroot.n = 0\nroot.next = root.n + this.n"),
        (STORE, "root = this\nif this.n != 1 { root.n = 0 }\nroot.twice = this.n * 2"),
        (STORE, "root = this.o\nroot.self = this.o"),
        (STORE, "root = if this.n == 1 { this } else { @given.0 }\nroot.n = 0"),
    ],
)
def test_what_another_could_see_is_copied(first, last):
    assert not overwrites(program_of(first, last))


def random_mapping(random, start, targets, values):
    lines = [f"{random.choice(targets)} = {random.choice(values)}" for _ in range(random.randrange(4))]
    lines.insert(random.choice([0, 0, len(lines)]), f"root = {random.choice(start)}")
    return "\n".join(lines)


def test_raw_and_parsed_records_end_alike():
    random, overwritten = Random(0), 0
    parts = ["this", "this.id", "this.id", "this.other", "this.items", "this.items.4.o", "@given", "this.id + 1"]
    values = ["1", "@id", "@id", "this", "this.n", "this.o", "this.n + 1", "root.n", "$v | 0", "deleted()", "[this]"]
    for _ in range(400):
        first = random_mapping(random, [*["this.items"] * 5, *parts], ["meta id", "let v"], parts)
        last = random_mapping(random, ["this"], ["root.n", "root.n", "root.a", "root.o.k", "let v", "meta id"], values)
        program, raw = program_of(first, last), json.dumps(ORDER).encode()
        delivered, held = outcome(program, raw, raw)
        expected = outcome(program, copy.deepcopy(ORDER), copy.deepcopy(ORDER))
        assert delivered == expected[0], (first, last)
        if all(type(element) is not bytes for *_, element in held):  # Else the record itself failed, and is still raw.
            assert held == expected[1], (first, last)
        overwritten += overwrites(program)
    assert overwritten > 30
