"""What is refused or shown before any connection is made."""

import json

import pytest
from support.cli import fanfold as command

import fanfold
from fanfold.base.errors import UsageError

NATS, MQTT = {"urls": ["127.0.0.1:1"]}, {"urls": ["tcp://127.0.0.1:1"]}
AMQP, REDIS = {"urls": ["amqp://127.0.0.1:1"]}, {"url": "redis://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"nats": NATS | {"subject": "a..b"}}, "`a..b` is not a subject"),
        ({"nats": NATS | {"subject": "a.>.b"}}, "is not a subject"),
        ({"nats": {"urls": [], "subject": "a"}}, "give at least one"),
        ({"nats": {"urls": ["http://h"], "subject": "a"}}, "must be one of nats, tls"),
        ({"nats": NATS | {"subject": "a", "auth": {"user_jwt": "eyJhbGci"}}}, "needs `user_nkey_seed`"),
        ({"nats_jetstream": NATS}, "give a `subject` or a `stream`"),
        ({"nats_jetstream": NATS | {"subject": "a", "durable": "a.b"}}, "cannot have spaces"),
        ({"mqtt": MQTT | {"topics": ["a/#/b"]}}, "is not a topic filter"),
        ({"mqtt": MQTT | {"topics": ["a+"]}}, "is not a topic filter"),
        ({"mqtt": MQTT | {"topics": ["a"], "clean_session": False}}, "needs a `client_id`"),
        ({"mqtt": MQTT | {"topics": ["a"], "will": {"enabled": True}}}, "a will needs a topic"),
        ({"amqp_0_9": AMQP | {"queue": ""}}, "give a queue"),
        ({"amqp_0_9": {"urls": ["amqp://me:top/secret@h"], "queue": "q"}}, "in a password, write / ? #"),
        ({"redis_list": REDIS | {"key": "k", "kind": "cluster"}}, "not one of simple, failover"),
        ({"redis_list": REDIS | {"key": "k", "kind": "failover"}}, "needs the name of the `master`"),
        ({"redis_streams": REDIS | {"streams": []}}, "`streams` cannot be empty"),
    ],
)
def test_fields_that_cannot_work_are_refused_at_load(source, message):
    with pytest.raises(fanfold.FlowError) as caught:
        fanfold.loads(json.dumps({"input": source}))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "output",
    [
        {"nats": {"urls": ["nats://t0ken-of-mine@127.0.0.1:1"], "subject": "to.${! this.id }"}},
        {
            "mqtt": {
                "urls": ["tcp://127.0.0.1:1"],
                "user": "me",
                "password": "t0ken-of-mine",
                "topic": "to.${! this.id }",
            }
        },
        {"amqp_0_9": {"urls": ["amqp://me:t0ken-of-mine@127.0.0.1:1"], "key": "to.${! this.id }"}},
        {"redis_list": {"url": "redis://:t0ken-of-mine@127.0.0.1:1", "key": "to.${! this.id }"}},
    ],
    ids=lambda output: next(iter(output)),
)
def test_a_dry_run_shows_the_message_and_nothing_shows_the_password(space, output):
    space.flow.write_text(json.dumps({"output": output}))
    shown = command("run", space.flow, "--dry-run", "--data", '{"id": 7}')
    explained = command("explain", space.flow)
    assert "to.7" in shown.stdout + shown.stderr
    assert "t0ken" not in shown.stdout + shown.stderr + explained.stdout


def test_a_missing_library_names_its_extra(flows, monkeypatch):
    monkeypatch.setattr("fanfold.connectors.extras.find_spec", lambda _: None)
    with pytest.raises(UsageError, match="this flow uses MQTT, which needs the extra `mqtt`"):
        flows.run({"input": {"mqtt": MQTT | {"topics": ["a"]}}})


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2#x", "hunter2 x/y"])
def test_the_line_that_is_quoted_for_a_malformed_url_has_no_password(flows, password):
    done = command("check", flows.write({"output": {"redis_list": {"url": f"redis://:{password}@h:1", "key": "k"}}}))
    assert (done.returncode, "hunter2" in done.stdout + done.stderr) == (2, False)
