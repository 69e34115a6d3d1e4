"""What the journal asks of a request: whether it only reads, and what the service would see of it."""

import pytest

from fanfold.connectors.files.objects import S3Access
from fanfold.connectors.files.uploads import ObjectWrite
from fanfold.connectors.http.multipart import MultipartPart, encode_multipart
from fanfold.connectors.http.requests import HttpOptions, HttpRequest
from fanfold.connectors.kafka import KafkaCluster, KafkaMessage, KafkaSend, ProducerOptions, Sasl
from fanfold.connectors.scripts import ScriptRequest
from fanfold.connectors.sql import SqlDatabase, Statement, Transaction


def http(secret, data):
    url = f"http://user:{secret}@localhost/a?api_key={secret}&b=1"
    headers = {"Authorization": secret, "X-Api-Key": secret, "X-Routing-Key": data}
    return HttpRequest(
        "POST", url, headers, encode_multipart([MultipartPart(b"x")])[1], HttpOptions(timeout=len(secret))
    )


def kafka(secret, data):
    cluster = KafkaCluster("localhost:1", sasl=Sasl("PLAIN", "user", secret))
    return KafkaSend(ProducerOptions(cluster=cluster, timeout=len(secret)), KafkaMessage("t", data.encode()))


@pytest.mark.parametrize(
    "request_of",
    [
        http,
        kafka,
        lambda secret, data: Statement(SqlDatabase("postgres", f"postgres://u:{secret}@localhost/d"), "x", [data]),
        lambda secret, data: Transaction(SqlDatabase("postgres", f"password={secret} dbname={data}"), [("x", [])]),
        lambda secret, data: ObjectWrite("s3://b/k", data.encode(), S3Access(secret=secret)),
        lambda secret, data: ScriptRequest(source="", environment={"TOKEN": secret, "A": data}, timeout=len(secret)),
    ],
)
def test_the_identity_changes_with_the_data_and_not_with_credentials_or_settings(request_of):
    identity = request_of("old", "a").identity
    assert identity == request_of("rotated", "a").identity != request_of("old", "b").identity
    assert "old" not in repr(identity)


@pytest.mark.parametrize(
    ("text", "is_read"),
    [
        ("select * from t where a = 'delete' -- update", True),
        ("WITH n AS (SELECT 1) SELECT * FROM n FOR UPDATE;", True),
        ("WITH n AS (DELETE FROM t RETURNING *) SELECT * FROM n", False),
        ("INSERT INTO t SELECT 1 RETURNING id", False),
        ("SELECT 1 INTO t", False),
        ("SELECT 1; DROP TABLE t", False),
    ],
)
def test_a_statement_is_a_read_if_it_only_selects(text, is_read):
    database = SqlDatabase("sqlite", ":memory:")
    assert Statement(database, text).is_read == Transaction(database, [("SELECT 1", []), (text, [])]).is_read == is_read


def test_get_and_head_are_reads():
    assert [method for method in ("GET", "HEAD", "POST", "DELETE") if HttpRequest(method, "").is_read] == [
        "GET",
        "HEAD",
    ]
