"""Any nesting of processors compiles, and gives what it gives when nothing is fused."""

from hypothesis import given, settings
from hypothesis import strategies as st
from support.pipelines import GATHER, SPLIT, config

import fanfold

BARRIER = {"split": {"size": 0}}
ODD = "content().length() % 2 == 1"
LEAVES = [
    SPLIT,
    GATHER,
    {"mapping": "root = this * 10"},
    {"mapping": "root = [this, batch_index()]"},
    {"mapping": "root = if this == 2 { deleted() }"},
    {"mapping": 'meta k = (@k | "") + "x"'},
    {"split": {"size": 2}},
    {"select_parts": {"parts": [-1, 0, 0]}},
    {"insert_part": {"content": "${! batch_size() }"}},
    {"cache": {"resource": "c", "operator": "set", "key": "k", "value": "${! content() }"}},
    {"cache": {"resource": "c", "operator": "get", "key": "k"}},
]
HOLDERS = [
    lambda inner: {"try": inner},
    lambda inner: {"catch": inner},
    lambda inner: {"for_each": inner},
    lambda inner: {"try_catch": {"processors": inner, "catch": inner}},
    lambda inner: {"switch": [{"check": ODD, "processors": inner, "continue": True}, {"check": "this > 2"}]},
    lambda inner: {"group_by": [{"check": ODD, "processors": inner}]},
    lambda inner: {"while": {"check": ODD, "max_loops": 2, "processors": inner}},
    lambda inner: {"retry": {"max_retries": 1, "processors": inner}},
    lambda inner: {"cached": {"cache": "c", "key": "${! content() }", "processors": inner}},
    lambda inner: {"branch": {"processors": inner, "result_map": "root = [this, meta()]"}},
    lambda inner: {
        "workflow": {"meta_path": "", "branches": {"a": {"processors": inner, "result_map": "root = this"}}}
    },
]


def trees(depth):
    leaves = st.sampled_from(LEAVES)
    return st.lists(leaves | st.tuples(st.sampled_from(HOLDERS), trees(depth - 1)) if depth else leaves, max_size=3)


def written(tree, between):
    return [
        part
        for node in tree
        for part in (*between, node if isinstance(node, dict) else node[0](written(node[1], between)))
    ]


def outcome(tree, between):
    text = config(SPLIT, *written(tree, between), cache_resources=[{"label": "c", "memory": {}}])
    with fanfold.loads(text) as flow:
        messages = flow.run([1, [2, 30], 2, "a", 44]).messages
    return [(message.text(), message.metadata, message.error is None) for message in messages]


@settings(max_examples=60)
@given(trees(2))
def test_fusing_changes_nothing(tree):
    assert outcome(tree, [{"noop": {}}]) == outcome(tree, [BARRIER])
