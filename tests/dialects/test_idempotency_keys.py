"""A caller's `Idempotency-Key` reaches a service only if the flow asks for that."""

import pytest
from support import helix, pipelines

import fanfold

CALLER = {"idempotency-Key": "theirs", "Tenant": "acme"}


def keys(service):
    assert [request.headers["Tenant"] for request in service.requests] == ["acme"] * 2
    return [request.headers["Idempotency-Key"] for request in service.requests]


@pytest.mark.parametrize(
    ("before", "headers", "expected"),
    [
        ([], {}, [None, None]),
        ([], {"Idempotency-Key": "{Idempotency-Key}"}, ["theirs", "theirs"]),
        ([helix.header("Idempotency-Key", 'header("Idempotency-Key")')], {}, ["theirs", "theirs"]),
        (
            [{"filter": {"starlang": "body() == 2", "steps": [helix.header("Idempotency-Key", '"own"')]}}],
            {},
            [None, "own"],
        ),
    ],
)
def test_a_helix_target(service, before, headers, expected):
    with helix.load(helix.split(*before, {"target": {"uri": f"{service.url}/echo", "headers": headers}})) as flow:
        flow.run([1, 2], metadata=CALLER)
    assert keys(service) == expected


@pytest.mark.parametrize(
    ("mutation", "patterns", "expected"),
    [
        ("meta other = 1", [".*"], [None, None]),
        ("meta other = 1", ["Tenant", "(?i)^Idempotency-Key$"], ["theirs", "theirs"]),
        ('meta "Idempotency-Key" = this.string()', [".*"], ["1", "2"]),
    ],
)
def test_a_pipeline_s_metadata(service, mutation, patterns, expected):
    call = {"http": {"url": f"{service.url}/echo", "metadata": {"include_patterns": patterns}}}
    with fanfold.loads(pipelines.config(pipelines.SPLIT, {"mutation": mutation}, call)) as flow:
        flow.run([1, 2], metadata=CALLER)
    assert keys(service) == expected
