"""Run the benchmark suites. The exit code is 1 if a result is wrong or a target is missed."""

import argparse
import sys
from importlib import import_module

SUITES = (
    "ratios",
    "growth",
    "peers",
    "storage",
    "threads",
    "searches",
    "waits",
    "analysis",
    "server",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    statuses = []
    for suite in suites:
        print(f"\n{suite}", flush=True)
        statuses.append(import_module(f"benchmarks.{suite}").main())
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main())
