import subprocess
import sys

from support.cli import fanfold, json_lines, last_run

FLOW = """
import dataclasses, sys
import fanfold

@dataclasses.dataclass
class Line:
    n: int

async def price(line, order):
    assert line.n != 7
    return Line(line.n * order["by"])

flow = (
    fanfold.read([{"orders": [{"by": by, "lines": [Line(n) for n in range(by, by + 30)]} for by in (1, 10)]}])
    .split("orders").split("lines").call(price).gather(lambda lines: sum(line.n for line in lines))
    .write("out.jsonl")
)

if __name__ == "__main__":
    flow.run(temporal=sys.argv[1])
"""


def test_a_script_runs_on_workers_that_have_only_its_text_and_is_retried_there(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", cluster[-1])
    (tmp_path / "flow.py").write_text(FLOW)
    done = subprocess.run([sys.executable, "flow.py", cluster[1]], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "assert line.n != 7" in done.stderr) == (0, True), done.stderr
    (tmp_path / "flow.py").write_text(FLOW.replace("!= 7", ">= 0"))
    assert fanfold("runs", "retry", "last").returncode == 0
    assert (json_lines((tmp_path / "out.jsonl").read_text()), last_run()["succeeded"]) == ([7350, 465], 60)

    assert fanfold("run", "flow.py", *cluster).returncode == 0
    assert json_lines((tmp_path / "out.jsonl").read_text()) == [465, 7350]
