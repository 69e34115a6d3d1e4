"""Runs simulated histories, and prints a reproduction of each that breaks a guarantee."""

from __future__ import annotations

import argparse
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pool

from simulation.components import STEP_KINDS
from simulation.search import case_of, cases_of, try_case

_HISTORIES_IN_A_SECOND = 2000
"""More than a worker can play."""


def main() -> int:
    parser = argparse.ArgumentParser("simulate", description=__doc__)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--seconds", type=int)
    length.add_argument("--histories", type=int)
    parser.add_argument("--seed", type=int, default=0, help="that of the first history")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--no-shrink", action="store_true", help="print what fails as it was drawn")
    parser.add_argument("--dialect", choices=sorted(STEP_KINDS), help="pass over the seeds of the other dialects")
    options = parser.parse_args()
    most = options.histories or options.seconds * options.workers * _HISTORIES_IN_A_SECOND
    began, played, broken = time.perf_counter(), 0, Counter[str]()
    with ExitStack() as stack:
        each = stack.enter_context(Pool(options.workers)).imap if options.workers > 1 else map
        cases = cases_of(range(options.seed, options.seed + most))
        if options.dialect:
            cases = (seeds for seeds in cases if case_of(seeds).flow.dialect == options.dialect)
        for histories, finding in each(partial(try_case, shrinks=not options.no_shrink), cases):
            played += histories
            if finding is not None:
                broken[finding.rule] += 1
                print(finding.reproduction, flush=True)
            if options.seconds and time.perf_counter() - began > options.seconds:
                break
    for rule, times in broken.most_common():
        print(f"{times:6,}  {rule}")
    print(f"{played:,} histories in {time.perf_counter() - began:.0f} s, of which {broken.total():,} broke a rule")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
