import pytest

PLUGIN = """
import itertools, fanfold
numbers = itertools.count()

@fanfold.function
def ticket() -> int:
    return next(numbers)
"""


@pytest.mark.parametrize(
    "flow",
    [
        "pipeline: {processors: [mapping: root = ticket()]}",
        "steps: [set-body: {starlang: ticket()}]",
        "{actions: [{ref: a, action: core.transform.reshape, args: {value: 1}}], returns: '${{ FN.ticket() }}'}",
    ],
)
def test_a_plugin_function_with_state_keeps_the_run_in_one_process(space, flow):
    (space.folder / "mine.py").write_text(PLUGIN)
    done = space.run(flow, ["x" * 500] * 5000, "--plugin", space.folder / "mine.py", "--workers", 2)
    assert "keeps state from one item to the next" in done.stderr
    assert space.results() == list(range(5000))
