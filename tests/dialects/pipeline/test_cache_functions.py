import pytest
from support.pipelines import SPLIT, config, process

import fanfold
from fanfold.base.diagnostics import FlowError


@pytest.fixture(params=["memory", "file"])
def caches(request, tmp_path):
    return [{"label": "c", request.param: {"directory": str(tmp_path)} if request.param == "file" else {}}]


def test_a_mapping_shares_a_cache_with_the_processor(caches):
    mapping = """
    root = [
      cache_add("c", "k", this), cache_add("c", "k", "x").catch("taken"), cache_get("c", "k").string(),
      cache_delete("c", "k"), cache_get("c", "k").catch("gone"), ["a", "b"].map_each(key -> cache_set("c", key, key))]
    """
    answers = process(["1", "2"], SPLIT, {"mapping": mapping}, cache_resources=caches)
    assert answers == [f'[null,"taken","{n}",null,"gone",[null,null]]' for n in "12"]
    get = {"cache": {"resource": "c", "operator": "get", "key": "k"}}
    assert process({}, {"mapping": 'let a = cache_set("c", "k", "v")'}, get, cache_resources=caches) == ["v"]


def test_only_a_cache_in_the_process_serves_a_named_map(caches):
    mapping = {"mapping": 'map m { root = cache_get("c", this).catch("none") }\nroot = "k".apply("m")'}
    if "memory" in caches[0]:
        assert process({}, mapping, cache_resources=caches) == ["none"]
    else:
        with pytest.raises(FlowError, match="cannot wait for a cache"):
            process({}, mapping, cache_resources=caches)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"output": {"file": {"path": '${! cache_get("c", "k") }'}}}, "only a processor"),
        ({"input": {"generate": {"mapping": 'cache_get("c", "k")'}}}, "only a processor"),
        ({"pipeline": {"processors": [{"mapping": 'cache_get("d", "k")'}]}}, "unknown cache resource"),
        ({"pipeline": {"processors": [{"mapping": 'cache_get(this.c, "k")'}]}}, "cannot be computed"),
    ],
)
def test_a_call_that_cannot_work_is_refused_at_load(caches, sections, message):
    with pytest.raises(FlowError, match=message):
        fanfold.loads(config(cache_resources=caches, **sections))
