from support.models import Limit, answers, chat, pipeline, records


def test_workers_ask_a_model_and_the_run_has_their_tokens(cluster, models, space):
    models.limit = Limit("tokens", 1_200_000, head_start=1)
    done = space.run(pipeline(chat(models, max_tokens=100)), records(300), *cluster)
    assert answers(space) == [f"TEXT {n}" for n in range(300)], done.stderr
    assert space.shown()["tokens"] == {"read": models.read, "written": models.written, "unconfirmed": 0}
