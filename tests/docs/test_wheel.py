import re
import shutil
import site
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

from support.cli import json_lines
from support.manual import ROOT

from fanfold.dialects import DIALECTS


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install_wheel(folder):
    """Into a new environment that borrows this one's packages, but not its .pth files, which lead to the checkout."""
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    home = folder / "venv"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", *folder.glob("*.whl"), cwd=folder)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return home / "bin"


def test_the_wheel_works_outside_the_checkout(tmp_path):
    programs = install_wheel(tmp_path)
    command = programs / "fanfold"
    package = Path(run(programs / "python", "-c", "import fanfold; print(fanfold.__path__[0])", cwd=tmp_path).strip())
    assert package.is_relative_to(tmp_path) and (package / "py.typed").exists()

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = json_lines(run(command, "run", "examples/pipeline/split-orders.yaml", cwd=tmp_path))
    assert [line["total_cents"] for line in lines] == [3450, 2500, 4398]

    for dialect in DIALECTS:
        run(command, "init", dialect, dialect, cwd=tmp_path)
    run(command, "test", *DIALECTS, cwd=tmp_path)

    with subprocess.Popen([command, "ui", "--port", "0"], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as inspector:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", inspector.stderr.readline())[0]
            for asset in (ROOT / "src/fanfold/ui/static").iterdir():
                with urllib.request.urlopen(f"{url}/{asset.name}", timeout=30) as reply:
                    assert reply.read() == asset.read_bytes()
        finally:
            inspector.kill()
