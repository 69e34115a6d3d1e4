"""Keys of calls, and how finished calls are stored."""

import asyncio
import os
from uuid import UUID

import pytest
from msgspec import msgpack
from support.plans import plan_of

from fanfold.base import limits, secrets
from fanfold.base.errors import Abort, ItemError
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.journal import codec, encryption
from fanfold.journal.call_groups import FIELDS, RecordedCalls
from fanfold.journal.calls import CallLog, Replay
from fanfold.journal.database import Database
from fanfold.plan.build import NULL
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import BODY, Const, Effect, For, Invoke, Policy, Set, Slot, Split
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import EffectSite
from fanfold.runtime.lineage import RECORD, Site, copied
from fanfold.runtime.program import Form
from fanfold.runtime.session import RunOptions, Session

SPLIT, OTHER_SPLIT = Site("split", "a"), Site("split", "b")


def record(position):
    return (None, position, None, RECORD, {})


def lineages():
    for parent in map(record, range(3)):
        yield parent
        yield copied(parent, "copy", 1)
        for child in [(parent, index, None, site) for site in (SPLIT, OTHER_SPLIT) for index in (0, 1, 10, 2**36)]:
            yield child
            yield (child, 0, None, SPLIT)


def make_calls(calls, groups=(), seed="seed", respond=lambda call: call.idempotency_key):
    """Gives each call's outcome, and the groups that were committed."""
    taken, session = [], Session(RunOptions())
    log = attached_log(session, groups, seed, lambda: taken.extend(log.take_groups()))

    async def service(call, request):
        return respond(call)

    async def run():
        block, outcomes = BlockResult(session), []
        for (name, repeats), lineage in calls:
            try:
                outcomes.append(await block.effect(EffectSite(name, service, repeats), lineage, None))
            except ItemError as error:
                outcomes.append(error.message)
        return outcomes

    return asyncio.run(run()), [*taken, *log.take_groups()]


def attached_log(session, groups, seed, flush):
    log = CallLog(RecordedCalls(range(len(groups)), lambda at: groups[at]), Replay(), flush, replayable=True)
    session.recorder.seed, session.perform, session.key_for = seed, log.perform, log.keys.key
    return log


def step(name, repeats=False):
    return name, repeats


def test_each_call_has_a_uuid_of_its_own_whatever_the_order():
    calls = [(step(name), lineage) for lineage in lineages() for name in "xy"]
    keys, _ = make_calls(calls)
    assert len(set(keys)) == len(calls) and {(UUID(key).version, str(UUID(key))) for key in keys} == {
        (4, k) for k in keys
    }
    assert make_calls(calls[::-1])[0] == keys[::-1]
    assert not set(keys) & set(make_calls(calls, seed="another run")[0])


def test_a_resume_answers_from_the_record_and_a_failed_attempt_keeps_its_key():
    sent = []

    def respond(call):
        sent.append(call.idempotency_key)
        if len(sent) % 3 == 1:
            raise ItemError(f"attempt {len(sent)}")
        return len(sent)

    calls = [(step("x", repeats=True), lineage) for lineage in lineages() for _ in range(3)]
    outcomes, groups = make_calls(calls, respond=respond)
    assert sent[0] == sent[1] != sent[2]
    assert make_calls(calls, [encryption.load(group.data) for group in groups], respond=pytest.fail) == (outcomes, [])


def test_a_group_names_its_furthest_item():
    child = (record(4), 9, None, SPLIT)
    calls = [(step("x"), lineage) for lineage in ((record(4), 7, None, SPLIT), (child, 50, None, SPLIT), record(3))]
    assert [group.last for group in make_calls(calls)[1]] == [(4, 9)]
    assert make_calls([*calls, (step("x"), copied(record(4), "copy", 1))])[1][0].last > (4, 2**40)


def test_no_group_is_larger_than_a_crash_may_repeat():
    calls = [(step("x"), (record(0), index, None, SPLIT)) for index in range(500)]
    sizes = [
        len(finished) // FIELDS for group in make_calls(calls)[1] for finished in encryption.load(group.data).values()
    ]
    assert sum(sizes) == 500 and max(sizes) <= limits.CONCURRENCY


def test_replies_that_are_too_large_for_one_group_go_in_several(monkeypatch):
    monkeypatch.setattr("fanfold.journal.calls.MOST_GROUP_BYTES", 1000)
    calls = [(step("x"), (record(0), index, None, SPLIT)) for index in range(10)]
    outcomes, groups = make_calls(calls, respond=lambda call: os.urandom(1500 if call.lineage[1] == 9 else 400))
    assert max(len(group.data) for group in groups[:-1]) <= 1000 and groups[-1].last == (0, 9)
    assert make_calls(calls, [encryption.load(group.data) for group in groups], respond=pytest.fail)[0] == outcomes


def test_a_large_group_is_compressed_and_holds_no_secret():
    secrets.keep_secret("hidden-1")
    reply = {"body": b"the same words " * 50, "token": "hidden-1", "number": 2**70}
    calls = [(step("x"), (record(0), index, None, SPLIT)) for index in range(20)]
    (stored,) = [group.data for group in make_calls(calls, respond=lambda _: reply)[1]]
    assert len(stored) < 2 * len(reply["body"])
    assert make_calls(calls, [encryption.load(stored)], respond=pytest.fail)[0] == [reply] * 20
    assert b"hidden-1" not in stored


def test_a_compressed_group_that_is_cut_short_is_a_damaged_journal(tmp_path):
    whole = msgpack.decode(codec.compressed(codec.encode(list(range(2000)))))
    with Database(str(tmp_path / "run.db"), create=True) as database:
        for length in (0, 3, 4, 100, len(whole.data) - 1):
            with pytest.raises(Abort, match="is damaged"):
                database.decode(msgpack.encode(msgpack.Ext(whole.code, whole.data[:length])))


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("rounds", [1, 2], ids=["alone", "in a loop"])
def test_repeated_calls_have_keys_of_their_own_and_are_forgotten_with_their_item(concurrency, rounds):
    keys, session = [], Session(RunOptions())

    async def service(call, request):
        keys.append(call.idempotency_key)
        await asyncio.sleep(0)

    ask = Routine("ask", (), (Effect(None, service, NULL, "ask"),), NULL)
    thrice = For("turn", Const([1, 2, 3]), (Set(None, Invoke("ask", (), "caller")),))
    split = Split("each", Slot(BODY), "element", None, (thrice,), NULL, "all", Policy(concurrency=concurrency))
    plan = plan_of(split if rounds == 1 else For("round", Const([1, 2]), (split,)), routines=(ask,))
    attached_log(session, (), "seed", list)
    block, code = BlockResult(session), CompiledEntry(Compiler(plan), plan.entries[0]).code(Form())
    asyncio.run(code.function(block, [(0, [*range(20)], {})]))
    assert len(set(keys)) == len(keys) == 20 * 3 * rounds
    assert len(block.occurrences) == (0 if rounds == 1 else 20)
