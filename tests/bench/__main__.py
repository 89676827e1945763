"""Measure the speed table, or the named parts of it. Linux only: python -m tests.bench [NAME…]"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.bench.table import print_table, rows_of

MODULES = (
    "proxy",
    "streams",
    "hook",
    "recorder",
    "two_recorders",
    "pages",
    "freshness",
    "scale",
    "disk",
    "har_import",
    "access_log",
    "diagnosis",
)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODULES))
    names = parser.parse_args().names or MODULES
    if unknown := [name for name in names if name not in MODULES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(MODULES)}")
    rows = []
    for name in names:
        print(f"Measuring {name}, at a load of {os.getloadavg()[0]:.1f}", file=sys.stderr)
        # A process each, so that none inherits another's memory, cores or Django settings.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            rows += pool.submit(rows_of, name).result()
    print_table(rows)
    return 0 if all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
