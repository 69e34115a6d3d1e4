"""Explains which extra to install when a flow needs an optional library that is missing."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec

from fanfold.base.errors import UsageError


def require_extra(extra: str, module: str, what: str, error: Callable[[str], BaseException] = UsageError) -> None:
    if find_spec(module) is None:
        raise error(f"this flow uses {what}, which {needs_extra(extra)}")


def needs_extra(extra: str) -> str:
    """Names the extra's own packages. fanfold is not on PyPI, where its name could be anybody's."""
    import shlex
    from importlib.metadata import requires

    marker = f"; extra == '{extra}'"
    packages = [each.removesuffix(marker) for each in requires("fanfold") or () if each.endswith(marker)]
    return f"needs the extra `{extra}`: pip install {shlex.join(packages)}"
