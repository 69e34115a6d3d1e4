"""The `fanfold` command."""

import gc
import os
import signal
import sys

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def _reserve_closed_streams() -> None:
    """Otherwise the next file to be opened gets a closed stream's descriptor, and with it what is meant for that."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if sys.stderr is None:  # `print` would use standard output in its place.
        sys.stderr = open(2, "w", errors="backslashreplace", closefd=False)  # noqa: SIM115


def main() -> None:
    _reserve_closed_streams()
    if hasattr(signal, "SIGHUP"):  # Log rotation and `systemctl reload` send it. Child processes ignore it too.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Neither imports nor items leave cycles, so at its usual pace the collector would only walk them again and again.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    from fanfold import cli
    from fanfold.base.descriptors import OUT_OF_DESCRIPTORS, is_out_of_descriptors

    try:
        cli.main(prog_name="fanfold")
    except OSError as error:
        if not is_out_of_descriptors(error):
            raise
        sys.exit(f"error: {OUT_OF_DESCRIPTORS}")


if __name__ == "__main__":
    main()
