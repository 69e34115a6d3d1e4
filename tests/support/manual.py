"""Reads the pages of the manual, and does what their fenced blocks say. CONTRIBUTING.md has the conventions."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click

from fanfold.cli import main
from support.cli import free_port

ROOT = Path(__file__).parents[2]
_PATTERNS = ("*.md", "docs/*.md", "docs/recipes/*.md", "examples/*/*.md", "benchmarks/*.md")
PAGES = sorted(path for pattern in _PATTERNS for path in ROOT.glob(pattern))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
_END = "<end of the command>"


class Block(NamedTuple):
    language: str
    text: str
    printed: str | None
    """The `text` block straight after it."""


def blocks_of(page):
    text = page.read_text("utf-8")
    for found in FENCE.finditer(text):
        after = FENCE.match(text, found.end() + 1)
        yield Block(found[1], found[2], after[2] if after and after[1] == "text" else None)


def assert_as_shown(actual, shown):
    """`...` stands for any text, and one run id or duration for another."""

    def steady(text):
        return re.sub(r"\b[0-9a-f]{8}$|(?<= in )[\d.]+(?= s: )", "_", text, flags=re.MULTILINE).strip()

    pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", steady(shown))))
    assert re.fullmatch(pattern, steady(actual), re.DOTALL), f"the page shows:\n{shown}\nbut it printed:\n{actual}"


def assert_is_command(words):
    command = main
    while isinstance(command, click.Group):
        name, *words = words
        command = command.get_command(None, name)
        assert command is not None, f"fanfold has no command {name}"
    command.make_parser(click.Context(command)).parse_args(words)


class Reader:
    """Follows one page, in an empty folder or in one that stands for a clone whose `.venv` is this environment."""

    def __init__(self, folder, *, is_empty=False):
        self._top = folder
        programs = Path(sys.executable).parent
        if not is_empty:
            shutil.copytree(ROOT / "examples", folder / "examples")
            shutil.copytree(ROOT / "scripts", folder / "scripts")
            (folder / "scripts/setup").write_text("#!/bin/sh\n")
            (folder / ".venv").mkdir()
            (folder / ".venv/bin").symlink_to(programs)
        variables = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(folder / "src"),
            "PORT": str(free_port()),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.shell = subprocess.Popen(["bash"], cwd=folder, env=os.environ | variables, encoding="utf-8", **pipes)
        self._run("trap 'kill $(jobs -p) 2>/dev/null' EXIT")  # A page that fails may leave a server running.

    def follow(self, block):
        if named := re.match(r"# (\S+\.\w+)\n", block.text):
            self._write(named[1], block.text[named.end() :])
        elif block.language not in ("text", "json", "toml"):
            getattr(self, f"_{block.language}")(block)

    def _run(self, command):
        """Gives the exit code and the output. The next command sees that code as `$?`."""
        script = f'{{ {command}\n}} </dev/null; code=$?; printf "\\n{_END} %s\\n" $code; (exit $code)\n'
        print(script, file=self.shell.stdin, flush=True)
        lines = []
        while not (line := self.shell.stdout.readline()).startswith(_END):
            assert line, f"the shell ended at: {command}"
            lines.append(line)
        return int(line.split()[-1]), "".join(lines)

    def _succeed(self, *words):
        code, output = self._run(shlex.join(words))
        assert code == 0, output
        return output

    def _here(self, name):
        return Path(self._succeed("pwd").strip(), name)

    def _write(self, name, text):
        path = self._here(name)
        if name.startswith("src/"):
            if not (self._top / "src").exists():
                shutil.copytree(ROOT / "src", self._top / "src")
            text = f"{path.read_text('utf-8')}\n\n{text}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    def _console(self, block):
        for exchange in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            command, _, shown = exchange.partition("\n")
            assert_as_shown(self._run(command)[1], shown)

    def _sh(self, block):
        for words in re.findall(r"(?:^|\| |\$\()fanfold ([^|>)\n]+)", block.text, re.MULTILINE):
            assert_is_command(shlex.split(words, comments=True))
        for path in re.findall(r"(?:examples|scripts|benchmarks)/[\w./-]+", block.text):
            assert (ROOT / path).exists(), path

    def _dockerfile(self, block):
        """Its last line gives fanfold's arguments."""
        assert_is_command(json.loads(block.text.rpartition("\nCMD ")[2]))

    def _ini(self, block):
        assert_is_command(shlex.split(re.search(r"^ExecStart=\S*fanfold (.*)", block.text, re.MULTILINE)[1]))

    def _python(self, block):
        tests = re.findall(r"^def (test_\w+\(\))", block.text, re.MULTILINE)
        self._write("block.py", "\n".join([block.text, *tests]))
        assert_as_shown(self._succeed("python", "block.py"), block.printed or "")

    def _yaml(self, block):
        self._write("block.yaml", block.text)
        self._succeed("fanfold", "check", "block.yaml")

    def _coffee(self, block):
        self._compile("bloblang", block.text)

    def _starlang(self, block):
        self._compile("starlang", block.text)

    def _compile(self, language, text):
        code, output = self._run(shlex.join(["fanfold", "eval", "--lang", language, text, "--data", "{}"]))
        assert code != 2 and "Traceback" not in output, output

    def _diff(self, block):
        head, *lines = block.text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
        path = self._here(head.removeprefix("--- ").strip())
        assert path.read_text("utf-8").count(old) == 1, old
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
