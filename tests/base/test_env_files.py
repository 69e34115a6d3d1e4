import pytest

from fanfold.base.diagnostics import FlowError
from fanfold.base.env_files import read_env_files


def test_a_file_as_people_write_it(tmp_path):
    lines = ["# Settings", "A=1", "export B = two words # why", "", 'C="x\\ny"', "D='$A ${A}'", "E=", "F=a#b=c", "A=9"]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    variables = read_env_files([str(tmp_path / ".env")])
    assert variables == {"A": "9", "B": "two words", "C": "x\ny", "D": "$A ${A}", "E": "", "F": "a#b=c"}


@pytest.mark.parametrize("line", ["hunter2", "TOKEN: hunter2", 'TOKEN="hunter2', "TOKEN=hunter2\0"])
def test_a_bad_line_is_named_and_not_shown(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(FlowError, match=r"\.env:3: this line sets no variable") as caught:
        read_env_files([str(tmp_path / ".env")])
    assert "hunter2" not in str(caught.value)
