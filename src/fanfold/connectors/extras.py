"""Libraries that only some flows need, and that come with an extra."""

from __future__ import annotations

from importlib.util import find_spec

from fanfold.base.errors import UsageError


def require_extra(extra: str, module: str, what: str, error: type[BaseException] = UsageError) -> None:
    if find_spec(module) is None:
        raise error(f"this flow uses {what}, which needs an extra: pip install 'fanfold[{extra}]'")
