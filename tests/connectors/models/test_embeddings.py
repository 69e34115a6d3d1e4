import pytest
from support.models import Failed, Limit, answer_of, answers, embed, failure, pipeline, records, vector_of

import fanfold


def test_texts_go_in_batches_and_each_gets_its_own(models, space):
    assert space.run(pipeline(embed(models, dimensions=5)), records(500)).returncode == 0
    assert answers(space) == [vector_of(f"text {n}", 5) for n in range(500)]
    assert len(models.bodies) < 250 and space.shown()["tokens"]["read"] == models.read


@pytest.mark.parametrize("bad", ["", "poison", "x" * 50_000], ids=["empty", "refused", "too large"])
def test_a_bad_text_fails_alone(models, space, bad):
    models.limit = Limit("tokens", 10_000)
    models.refuse = lambda body: "poison" in body["input"] and failure(400, "invalid input")
    texts = [f"text {n}" for n in range(40)]
    assert space.run(pipeline(embed(models)), records([*texts[:17], bad, *texts[17:]])).returncode == 3
    assert answers(space) == list(map(vector_of, texts)) and set(models.bought.values()) == {1}


def test_a_service_with_small_batches_is_served(models, space):
    models.refuse = lambda body: len(body["input"]) > 8 and failure(413, "batch is too large")
    assert space.run(pipeline(embed(models)), records(100)).returncode == 0


def test_a_batch_that_is_asked_to_wait_is_no_outage(models, space):
    models.refuse = lambda body: len(models.bodies) < 4 and failure(429, "wait", headers={"retry-after-ms": 20})
    done = space.run(pipeline(embed(models)), records(200))
    assert done.returncode == 0 and "unavailable" not in done.stderr


def test_an_outage_fails_no_item(models, space):
    models.refuse = lambda body: len(models.bodies) < 4 and failure(503, "down")
    assert space.run(pipeline(embed(models)), records(200)).returncode == 0
    assert answers(space) == [vector_of(f"text {n}") for n in range(200)]


def test_a_reply_that_lacks_an_embedding_is_no_result(models):
    models.refuse = lambda body: (200, {"data": []})
    with (
        fanfold.loads(pipeline(embed(models))) as flow,
        pytest.raises(Failed, match="one embedding for each"),
    ):
        answer_of(flow, "a")


def test_fixing_a_later_step_buys_none_again(models, space):
    assert space.run(pipeline(embed(models), {"mutation": "root.n = this.text / 2"}), records(30)).returncode == 3
    space.edit(" / 2", "")
    assert space.retry().returncode == 0
    assert len(answers(space)) == 30 and set(models.bought.values()) == {1}
