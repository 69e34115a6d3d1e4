"""The `fanfold` command."""

import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # Neither imports nor items leave cycles, so at its usual pace the collector would only walk them again and again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from fanfold import cli

    cli.main(prog_name="fanfold")


if __name__ == "__main__":
    main()
