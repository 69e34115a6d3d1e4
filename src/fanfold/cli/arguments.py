"""Takes a command line as Benthos does: its options may come before the command, and with none it means `run`."""

from __future__ import annotations

from collections.abc import Collection

_WITH_VALUES = {
    *("c", "config", "r", "resources", "s", "set", "e", "env-file", "t", "templates"),
    *("o", "observability", "f", "file", "log.level"),
}
_FLAGS = {"chilled", "w", "watcher", "verbose"}
_OWN_OPTIONS = ("-h", "--help", "-v", "--version", "--")


def with_command_first(arguments: list[str], commands: Collection[str]) -> list[str]:
    options, rest = list[str](), _respelled(arguments)
    while rest and (name := _name(rest[0])) in _WITH_VALUES | _FLAGS:
        count = 2 if name in _WITH_VALUES and "=" not in rest[0] else 1
        options, rest = options + rest[:count], rest[count:]
    if not options and (not rest or rest[0] in _OWN_OPTIONS or not rest[0].startswith("-")):
        return rest
    if not rest or rest[0] not in commands:
        return ["run", *options, *rest]
    words = 2 if rest[:2] == ["template", "lint"] else 1
    return [*rest[:words], *options, *rest[words:]]


def _name(argument: str) -> str | None:
    return argument.lstrip("-").partition("=")[0] if argument.startswith("-") else None


def _respelled(arguments: list[str]) -> list[str]:
    """Go programs take one dash or two before any name, and `-c=FILE`."""
    respelled: list[str] = []
    for at, argument in enumerate(arguments):
        if argument == "--":
            return respelled + arguments[at:]
        name, value = _name(argument), argument.split("=", 1)[1:]
        if name is None or name not in _WITH_VALUES | _FLAGS:
            respelled.append(argument)
        else:
            respelled += [f"-{name}", *value] if len(name) == 1 else ["=".join([f"--{name}", *value])]
    return respelled
