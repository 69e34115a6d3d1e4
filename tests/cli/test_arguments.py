"""A command line that was written for Benthos."""

import pytest
from support.cli import fanfold

from fanfold.cli.arguments import with_command_first

FLOW = """
input: {generate: {count: 1, interval: '', mapping: root = 1}}
pipeline: {processors: [log: {level: DEBUG, message: a detail}]}
"""


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("-c a.yaml", "run -c a.yaml"),
        ("-q -c a.yaml", "run -q -c a.yaml"),
        ("-c=a.yaml -set=a.b=c -log.level debug", "run -c a.yaml --set=a.b=c --log.level debug"),
        ("-r lint -t t.yaml lint ./...", "lint -r lint -t t.yaml ./..."),
        ("--chilled -e .env template lint t.yaml", "template lint --chilled -e .env t.yaml"),
        ("run --resources=r.yaml a.yaml", "run --resources=r.yaml a.yaml"),
        ("blobl -- -t=1", "blobl -- -t=1"),
        ("--help", "--help"),
        ("", ""),
    ],
)
def test_the_command_comes_first(given, meant):
    assert with_command_first(given.split(), ("run", "lint", "template", "blobl")) == meant.split()


def test_the_options_of_a_unit_file(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW)
    done = fanfold("--chilled", "-w", "--log.level", "debug", "-c", "flow.yaml", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "a detail" in done.stderr and "--watcher has no effect" in done.stderr
    assert fanfold("--log.level", "OFF", "-c", "flow.yaml", cwd=tmp_path).stderr == ""


def test_overrides_alone_make_a_flow():
    assert fanfold("-s", "pipeline.processors.-.mapping=root = this + 1", stdin="1\n").stdout == "2\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [("run", "Missing argument"), ("run a.yaml -c b.yaml", "name one flow"), ("-c a.yaml -s a..b=1", "PATH=VALUE")],
)
def test_wrong_usage(arguments, complaint):
    done = fanfold(*arguments.split())
    assert done.returncode == 2 and complaint in done.stderr
