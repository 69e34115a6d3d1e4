"""`fanfold blobl`."""

import pytest
from support.cli import fanfold


@pytest.mark.parametrize(
    ("arguments", "given", "printed"),
    [
        (["root.twice = this.n * 2"], '{"n": 1}\r\n{"n": 2}', '{"twice":2}\n{"twice":4}\n'),
        (["name.uppercase()"], '{"name": "a"}\n', "A\n"),
        (["root = content().length()"], "not JSON\n", "8\n"),
        (["--raw", "root = [this.uppercase(), content().string()]"], "a b\n", '["A B","a b"]\n'),
        (
            ["-p", "root.a = [this]"],
            "0.12345678901234567890123\n",
            '{\n  "a": [\n    0.12345678901234567890123\n  ]\n}\n',
        ),
        (["root = if this == 1 { deleted() }"], "1\n2\n", "2\n"),
        (["root = 1"], "", ""),
    ],
)
def test_each_line_is_mapped(arguments, given, printed):
    done = fanfold("blobl", *arguments, stdin=given)
    assert (done.returncode, done.stdout, done.stderr) == (0, printed, "")


def test_a_bad_line_costs_only_itself():
    done = fanfold("blobl", "this.n", stdin='{"n": 1}\n{"n":\n{"n": 3}\n')
    assert (done.returncode, done.stdout) == (3, "1\n3\n") and "record 1" in done.stderr


def test_files_for_the_mapping_the_input_and_the_variables(tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/main.blobl").write_text('import "./more.blobl"\nroot = this.apply("scale")+ ${PLUS}')
    (tmp_path / "maps/more.blobl").write_text("map scale { root = this * 10 }")
    (tmp_path / "in.txt").write_text("1\n2\n")
    (tmp_path / ".env").write_text("PLUS=5\n")
    arguments = ("blobl", "-f", "maps/main.blobl", "-i", "in.txt")
    assert fanfold(*arguments, "-e", ".env", cwd=tmp_path).stdout == "15\n25\n"
    assert "maps/main.blobl:2:29: the variable `PLUS` is not set" in fanfold(*arguments, cwd=tmp_path).stderr
