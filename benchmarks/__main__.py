"""Run the benchmark suites. The exit code is 1 if a result is wrong or a target is missed."""

import argparse
import subprocess
import sys
from pathlib import Path
from time import perf_counter

from benchmarks.table import with_tables

SUITES = (
    "ratios",
    "peers",
    "branches",
    "threads",
    "growth",
    "storage",
    "searches",
    "waits",
    "traces",
    "analysis",
    "server",
)
ON_REQUEST = ("soak",)
DOCS = Path(__file__).parents[1] / "docs"


def run(suite: str, *arguments: str) -> tuple[int, str]:
    """Return a suite's exit code and output. In a process of its own, it inherits no heap."""
    command = [sys.executable, "-X", "utf8", "-m", f"benchmarks.{suite}", *arguments]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return process.returncode, "".join(lines)


def main() -> int:
    names = ", ".join([*SUITES, *ON_REQUEST])
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {names}")
    parser.add_argument("--publish", action="store_true", help="write the results into the manual")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, *ON_REQUEST}:
        parser.error(f"no suite named {', '.join(unknown)}; choose from {names}")
    failed = []
    for suite in options.suites or SUITES:
        print(f"\n## {suite}", flush=True)
        draws = options.publish and suite == "ratios"
        started = perf_counter()
        status, output = run(suite, *[f"--chart={DOCS / 'images' / 'ratios.svg'}"] * draws)
        print(f"\n{suite} took {perf_counter() - started:.0f} s")
        if status:
            failed.append(suite)
        if options.publish:
            page = DOCS / "performance.md"
            page.write_text(with_tables(page.read_text("utf-8"), output), "utf-8")
    if failed:
        print(f"\nFailed, or missed a target: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
