"""Looks in installed packages for a component that is neither built in nor given by the user.

They are looked at no sooner, since that would slow down every start. Only what was missed is taken from
them, so installing a package never changes a flow that loads without it.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import Distribution, entry_points
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostic, FlowError, suggestion
from fanfold.base.sources import current_reads
from fanfold.plugins.registry import Plugins

if TYPE_CHECKING:
    from fanfold.plugins.plugin import Plugin

T = TypeVar("T")
ENTRY_POINTS = "fanfold.plugins"
_ROLES = {
    **dict.fromkeys(("processor", "step", "action"), "step"),
    **dict.fromkeys(("function", "name"), "function"),
    **dict.fromkeys(("input", "trigger scheme"), "input"),
    **dict.fromkeys(("output", "target scheme"), "output"),
}
"""By what the dialects and languages call them."""


def lower_with_installed(lower: Callable[[Plugins], T], plugins: Plugins, error: FlowError) -> T:
    """Lowers again after `error`, for as long as a package has something that was missed."""
    if not any(map(_missed, error.diagnostics)):
        raise error
    installed, broken = _installed()
    while found := [
        installed[key] for key in set(map(_missed, error.diagnostics)) - {*plugins.all} if key in installed
    ]:
        plugins = Plugins([*plugins.all.values(), *(plugin for plugin, _ in found)])
        current_reads().packages |= {package.name: package.version for _, package in found if package}
        try:
            return lower(plugins)
        except FlowError as again:
            error = again
    known = [*plugins.all, *installed]
    raise FlowError(*(_with_hint(diagnostic, known) for diagnostic in error.diagnostics), *broken) from None


def _missed(diagnostic: Diagnostic) -> tuple[str, str] | None:
    kind, name = diagnostic.unknown or ("", "")
    return (_ROLES[kind], name) if kind in _ROLES else None


def _installed() -> tuple[dict[tuple[str, str], tuple[Plugin, Distribution | None]], list[Diagnostic]]:
    """A package that cannot be loaded is reported only if something is still missing."""
    installed: dict[tuple[str, str], tuple[Plugin, Distribution | None]] = {}
    broken = []
    for entry in entry_points(group=ENTRY_POINTS):
        from fanfold.connectors.python_errors import described
        from fanfold.plugins.finding import plugins_in

        try:
            for found in plugins_in(entry.load(), entry.name):
                installed[found.role, found.name] = found, entry.dist
        except Exception as error:
            broken.append(Diagnostic(f"the installed plug-in `{entry.name}` cannot be loaded: {described(error)}"))
    return installed, broken


def _with_hint(diagnostic: Diagnostic, known: list[tuple[str, str]]) -> Diagnostic:
    if (missed := _missed(diagnostic)) is None:
        return diagnostic
    role, name = missed
    if nearest := suggestion(name, [other for its_role, other in known if its_role == role]):
        return replace(diagnostic, hint=nearest)
    if role == "function" and (diagnostic.hint or diagnostic.unknown != missed):
        return diagnostic
    note = f"to supply your own, decorate a Python function with @fanfold.{role} and name its file with --plugin"
    return replace(diagnostic, note=note)
