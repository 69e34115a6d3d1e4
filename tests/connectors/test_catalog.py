"""A connector's one declaration, as the dialects that have no spelling of their own for it derive it."""

import json
from urllib.parse import quote

import pytest
from support.cli import fanfold, json_lines
from support.kafka import kafka  # noqa: F401

import fanfold as api
from fanfold.base.settings import fields_of
from fanfold.connectors.catalog import CALLS, SINKS, SOURCES, form_of, parameters_of

TABLE = "CREATE TABLE t (id bigint PRIMARY KEY, name text NOT NULL)"


def tracecat(action, returns="${{ ACTIONS.a.result }}", **args):
    return json.dumps({"title": "t", "actions": [{"ref": "a", "action": action, "args": args}], "returns": returns})


def helix(*targets, trigger=None):
    return json.dumps({"workflows": [{"id": "w", "trigger": trigger, "steps": [{"target": uri} for uri in targets]}]})


def refusal(flow):
    with pytest.raises(api.FlowError) as caught:
        api.loads(flow)
    return str(caught.value)


def test_each_declaration_takes_exactly_the_fields_that_are_computed():
    for catalog, method in ((SOURCES, "source"), (SINKS, "request"), (CALLS, "request")):
        for declared in catalog:
            computed = {key for key, field in fields_of(declared.target).items() if form_of(field)} - {"headers"}
            taken = set(parameters_of(getattr(declared.target, method))) - {
                "content",
                "is_null",
                "headers",
                "metadata",
                "accept",
                "scanner",
            }
            assert taken == computed, declared.name


def test_tracecat_inserts_and_selects_with_a_dsn_from_a_secret(database):
    database.rows(TABLE)
    table = {"driver": database.driver, "dsn": "${{ SECRETS.db.DSN }}", "table": "t", "columns": ["id", "name"]}
    secrets = {"db": {"DSN": database.dsn}}
    insert = tracecat("fanfold.sql_insert", **table, args_mapping=["${{ TRIGGER.id }}", "x'); --"])
    with api.loads(insert, secrets=secrets) as flow:
        assert [flow.run({"id": number}).value for number in (1, 2)] == [None, None]
    select = tracecat("fanfold.sql_select", **table, where="id > ?", args_mapping="${{ [TRIGGER.id] }}")
    with api.loads(select, secrets=secrets) as flow:
        assert flow.run({"id": 1}).value == [{"id": 2, "name": "x'); --"}]
    with api.loads(select) as flow, pytest.raises(BaseException, match=r"the secret db\.DSN is missing"):
        flow.run({"id": 1})


def test_tracecat_produces_a_record(kafka):  # noqa: F811
    record = {"topic": "out-${{ TRIGGER.shop }}", "key": "k${{ TRIGGER.n }}", "headers": {"n": "${{ TRIGGER.n }}"}}
    flow = tracecat("fanfold.kafka", addresses="${{ VARS.bus.brokers }}", body={"n": "${{ TRIGGER.n }}"}, **record)
    with api.loads(flow, variables={"bus": {"brokers": kafka.brokers}}) as loaded:
        loaded.run({"shop": "a", "n": 7})
    (found,) = kafka.records("out-a")
    assert (found.key(), found.value(), found.headers()) == (b"k7", b'{"n":7}', [("n", b"7")])


def test_tracecat_uploads_an_object(bucket):
    with api.loads(tracecat("fanfold.aws_s3", bucket=bucket.name, path="in/${{ TRIGGER }}.txt", body="text")) as flow:
        flow.run("a")
        with pytest.raises(api.RunError, match="cannot be placed"):
            flow.run("../b")
    assert (bucket.keys(), bucket.get("in/a.txt")) == (["in/a.txt"], b"text")


def test_helix_reads_a_table_and_writes_another(space, database):
    database.rows(TABLE)
    database.rows("CREATE TABLE copy (id bigint)")
    database.rows("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    on = f"driver={database.driver}&dsn={quote(database.dsn, safe='')}"
    insert = f"sql_insert://copy?{on}&columns=id&args-mapping=[body().id * 10]&transacted=true"
    count = f"sql_raw://?{on}&query=SELECT count(*) AS n FROM copy"
    space.flow.write_text(helix(insert, count, "stdout://", trigger=f"sql_select://t?{on}&columns=id,name"))
    done = fanfold("run", space.flow)
    assert json_lines(done.stdout) == [[{"n": 0}], [{"n": 1}]], done.stderr
    assert database.rows("SELECT id FROM copy ORDER BY id") == [(10,), (20,)]


def test_helix_copies_objects_under_computed_names(space, bucket):
    bucket.put("in/a", b'{"n": 1}', Metadata={"helixnote": "x", "note": "y"})
    target = f"aws_s3://{bucket.name}/out/{{s3_bucket}}.json?content-type=application/json&tags.from={{s3_key}}"
    space.flow.write_text(helix(target, trigger=f"aws_s3://{bucket.name}/in/"))
    done = fanfold("run", space.flow)
    key = f"out/{bucket.name}.json"
    assert (done.returncode, bucket.get(key)) == (0, b'{"n":1}')
    names = bucket.client.head_object(Bucket=bucket.name, Key=key)["Metadata"]
    assert "note" in names and "helixnote" not in names
    tags = bucket.client.get_object_tagging(Bucket=bucket.name, Key=key)["TagSet"]
    assert tags == [{"Key": "from", "Value": "in/a"}]


def test_helix_passes_the_options_of_a_connection_on_to_kafka():
    seen = []
    flow = helix("kafka://out?brokers=a:1,b:2&tls.enabled=true&sasl.mechanism=PLAIN&sasl.user=007&client-id=me")
    with api.loads(flow, mocks={"w": seen.append}) as loaded:
        loaded.run(1)
    cluster = seen[0].options.cluster
    assert (cluster.brokers, cluster.client_id, cluster.tls.verify, cluster.sasl.username) == (
        "a:1,b:2",
        "me",
        True,
        "007",
    )


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (tracecat("fanfold.sql_raw", driver="sqlite", dsn=":memory:", query="${{ TRIGGER.q }}"), "depend on data"),
        (tracecat("fanfold.aws_s3", bucket="${{ TRIGGER.b }}", path="p", body=1), "`bucket` cannot depend on data"),
        (tracecat("fanfold.kafka", addresses=["a:1"], topic="t"), "`body` is required"),
        (tracecat("fanfold.kafka", addresses=["a:1"], topik="t", body=1), "did you mean `topic`"),
        (tracecat("fanfold.kafak"), "did you mean `fanfold.kafka`"),
        (helix("aws_s3://{bucket}/key"), "a placeholder cannot be a part of `bucket`"),
        (helix("aws_s3://b/k?credentials.id={who}"), "a placeholder cannot be a part of `credentials.id`"),
        (helix("aws_s3://b/k?region=a&region=b"), "`region` is given twice"),
        (helix("aws_s3://b/k?region=a&region.x=b"), "`region.x` is given twice"),
        (helix("aws_s3://b/k?force-path-style-urls=yes"), "expected true or false"),
        (helix("kafka://t?tls.enable=true"), "did you mean `enabled`"),
        (helix("kafka://t?sasl.user={who}"), "a placeholder cannot be a part of `sasl.user`"),
        (helix("stdout://", trigger="sql_raw://?driver=sqlite&dsn=x&query=q&args_mapping=[1]"), "no exchange yet"),
    ],
)
def test_fields_that_cannot_work_are_refused_at_load(flow, message):
    assert message in refusal(flow)
