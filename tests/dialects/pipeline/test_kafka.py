import signal

import pytest
from support.cli import wait_until
from support.kafka import kafka  # noqa: F401
from support.pipelines import GATHER, SPLIT, counts, flow_file, run

BROKERS = {"kafka": "addresses", "kafka_franz": "seed_brokers"}


@pytest.fixture
def cluster(kafka):  # noqa: F811
    return kafka


@pytest.mark.parametrize(
    ("kind", "metadata"), [("kafka", {"exclude_prefixes": ["own"]}), ("kafka_franz", {"include_prefixes": ["order"]})]
)
def test_items_become_records_with_their_orders_key(tmp_path, cluster, kind, metadata):
    store = {"mapping": "meta order = this.id\nmeta own = 1\nroot = this.items"}
    output = {kind: {BROKERS[kind]: [cluster.brokers], "topic": "items", "key": "${! @order }", "metadata": metadata}}
    done = run(tmp_path, store, SPLIT, stdin='{"id": 7, "items": [1, 2]}', output=output)
    records = [(record.key(), record.value(), record.headers()) for record in cluster.records("items")]
    assert (done.returncode, records) == (0, [(b"7", value, [("order", b"7")]) for value in (b"1", b"2")])


def test_a_record_that_can_never_be_sent_fails_alone(tmp_path, cluster):
    settings = {"topic": "t", "partitioner": "manual", "partition": "${! this.0 }", "max_msg_bytes": 1000}
    lines = f'[2]\n["x"]\n[2, "{"x" * 2000}"]\n'
    done = run(tmp_path, stdin=lines, output={"kafka": {"addresses": [cluster.brokers], **settings}})
    assert (counts(done), [record.partition() for record in cluster.records("t")]) == ((1, 2, 0, 0), [2])


@pytest.mark.parametrize("kind", BROKERS)
def test_records_are_consumed_in_batches_and_committed(tmp_path, cluster, started, kind):
    cluster.produce("in", [b"1", b"2"], key=b"k", headers={"h": "v"}, partition=0)
    source = {BROKERS[kind]: [cluster.brokers], "topics": ["in"], "consumer_group": "g", "batching": {"count": 2}}
    describe = {"mapping": "root = [this, @kafka_key, @kafka_offset, @h]"}
    process = started("run", flow_file(tmp_path, describe, GATHER, input={kind: source}))
    assert process.stdout.readline() == '[[1,"k",0,"v"],[2,"k",1,"v"]]\n'
    process.send_signal(signal.SIGTERM)
    assert (process.wait(60), cluster.committed("g", "in")[0]) == (0, 2)


def test_read_until_ends_a_consumer_which_commits_what_it_has_delivered(tmp_path, cluster):
    cluster.produce("in", [b"1", b"2", b"3"], partition=0)
    source = {"kafka": {"addresses": [cluster.brokers], "topics": ["in"], "consumer_group": "g"}}
    done = run(tmp_path, input={"read_until": {"input": source, "check": "this == 2"}})
    assert done.returncode == 0 and done.stdout in ("1\n2\n", "1\n2\n3\n")
    assert cluster.committed("g", "in")[0] == len(done.stdout.split())


def test_a_record_that_is_delivered_again_is_not_its_own_duplicate(kafka, started, tmp_path):  # noqa: F811
    kafka.produce("in", [b"1", b"1", b"2"], partition=0)
    flow = tmp_path / "flow.yaml"
    for group in ("before-the-crash", "after-it"):
        flow.write_text(f"""
input: {{kafka: {{addresses: ["{kafka.brokers}"], topics: [in], consumer_group: {group}}}}}
pipeline: {{processors: [dedupe: {{cache: seen, key: '${{! content() }}'}}]}}
cache_resources: [{{label: seen, file: {{directory: {tmp_path}/seen}}}}]
""")
        consumer = started("run", flow)
        assert [consumer.stdout.readline() for _ in range(2)] == ["1\n", "2\n"]
        consumer.kill()


@pytest.mark.parametrize(
    "flow",
    [
        "input: {kafka: {addresses: [HOST], topics: [in], consumer_group: g}}\n"
        "output: {kafka_franz: {seed_brokers: [HOST], topic: out, key: k}}",
        "workflows: [{id: g, trigger: 'kafka://in?brokers=HOST&from=earliest', "
        "steps: [target: 'kafka://out?brokers=HOST']}]",
    ],
    ids=["pipeline", "helix"],
)
def test_a_null_value_stays_null_and_an_empty_one_empty(tmp_path, cluster, started, flow):
    cluster.produce("in", [None, b"", b"null"], key=b"k", partition=0)
    (tmp_path / "flow.yaml").write_text(flow.replace("HOST", cluster.brokers))
    started("run", tmp_path / "flow.yaml")
    wait_until(lambda: len(cluster.records("out")) == 3)
    assert [record.value() for record in cluster.records("out")] == [None, b"", b"null"]
