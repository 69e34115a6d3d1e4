import asyncio
import json
import uuid

import pytest
import redis
from support.cli import free_port, json_lines

import fanfold
from fanfold.connectors.caches import CacheRequest
from fanfold.connectors.redis_cache import RedisCache, RedisKeys
from fanfold.runtime.session import RunOptions, Session

DEDUPE = {"dedupe": {"cache": "shared", "key": "${! this.id }"}}


@pytest.fixture
def cache(redis_url):
    return {"url": redis_url, "prefix": f"{uuid.uuid4()}:"}


def flow(cache, *processors):
    return json.dumps(
        {"pipeline": {"processors": processors}, "cache_resources": [{"label": "shared", "redis": cache}]}
    )


def test_two_processes_let_each_key_through_once(space, cache, started):
    command = space.prepare(flow(cache, DEDUPE), [{"id": n // 2} for n in range(3000)])[:4]
    processes = [started(*command), started(*command)]
    outputs = [[line["id"] for line in json_lines(process.communicate(timeout=60)[0])] for process in processes]
    assert sorted(outputs[0] + outputs[1]) == list(range(1500))


def test_the_first_of_equal_keys_is_the_one_kept(space, cache):
    assert space.run(flow(cache, DEDUPE), [{"id": n % 5, "n": n} for n in range(500)]).returncode == 0
    assert [result["n"] for result in space.results()] == [0, 1, 2, 3, 4]


def test_a_result_is_found_again_by_another_process(space, cache):
    cached = {"cache": "shared", "key": "${! this.id }", "processors": [{"mapping": "root = this.v"}]}
    space.run(flow(cache, {"cached": cached}), [{"id": 1, "v": [1]}])
    space.run(flow(cache, {"cached": cached}), [{"id": 1, "v": [2]}, {"id": 2, "v": [3]}])
    assert space.results() == [[1], [3]]


def test_each_operation(cache):
    def operate(operator, **fields):
        step = {"cache": {"resource": "shared", "operator": operator, "key": "k", **fields}}
        with fanfold.loads(flow(cache | {"default_ttl": "100s"}, step)) as loaded:
            (message,) = loaded.run("body").messages
        return str(message.error).partition("processors.0: ")[2] if message.error else message.text()

    with redis.Redis.from_url(cache["url"]) as client:
        assert (operate("exists"), operate("get")) == ("false", "operator failed for key 'k': key does not exist")
        assert (operate("add", value="1"), operate("add", value="2")) == ("body", "key already exists: k")
        assert (operate("get"), operate("exists")) == ("1", "true") and 0 < client.ttl(cache["prefix"] + "k") <= 100
        operate("set", value="3", ttl="1h")
        assert operate("get") == "3" and client.ttl(cache["prefix"] + "k") > 100
        operate("delete")
        assert operate("exists") == "false"


def test_a_call_that_is_repeated_after_a_crash_knows_its_own_claim(cache):
    async def claims(*owners):
        session, keys = Session(RunOptions()), RedisKeys("shared", RedisCache(**cache))
        try:
            return [await keys.ask(session, CacheRequest("add", "k", b"t", owner=owner)) for owner in owners]
        finally:
            await session.aclose()

    assert asyncio.run(claims("seed0/step", "seed1/step", "other0/step", "seed0/step")) == [
        True,
        False,
        False,
        "taken over",
    ]


@pytest.mark.parametrize("fault", ["port", "password"])
def test_a_cache_that_is_down_fails_items_and_drops_none(space, redis_url, fault):
    url = (
        f"redis://:hunter22@127.0.0.1:{free_port()}"
        if fault == "port"
        else redis_url.replace("redis-s3cret", "hunter22")
    )
    retries = {"initial_interval": "10ms", "max_elapsed_time": "50ms"}
    done = space.run(flow({"url": url, "retries": retries}, DEDUPE), [{"id": 1}, {"id": 2}])
    assert (done.returncode, space.counts()) == (3, (0, 2, 0, 0))
    assert "cannot use Redis" in done.stderr and "hunter22" not in done.stderr


@pytest.mark.parametrize("fields", [{"kind": "cluster"}, {"url": "redis://a,redis://b"}, {"url": "localhost"}])
def test_several_servers_are_refused_at_load(fields):
    with pytest.raises(fanfold.FlowError, match=r"simple|one URL"):
        fanfold.loads(flow({"url": "redis://127.0.0.1"} | fields, DEDUPE))
