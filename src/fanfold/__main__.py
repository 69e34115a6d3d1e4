"""The `fanfold` command. The process is its own, so it can take liberties that the library cannot."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # Neither imports nor items leave cycles, so at its usual pace the collector would only walk them again and again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    _import_yaml()
    from fanfold import cli

    cli.main(prog_name="fanfold")


def _import_yaml() -> None:
    """Half of PyYAML's import compiles patterns that a flow seldom or never needs, so they wait for their first use."""
    import re

    compile_now = re.compile

    class LazyPattern:
        def __init__(self, pattern: str, flags: int = 0) -> None:
            self._pattern, self._flags = pattern, flags

        def __getattr__(self, name: str) -> object:
            return vars(self).setdefault(name, getattr(compile_now(self._pattern, self._flags), name))

    re.compile = LazyPattern  # type: ignore[assignment]
    try:
        import yaml  # noqa: F401
    finally:
        re.compile = compile_now


if __name__ == "__main__":
    main()
