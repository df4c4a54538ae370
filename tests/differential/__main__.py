"""Long runs: `python -m tests.differential compare --seeds 20000 --log compare.jsonl`."""

import argparse
import gc
import json
import logging
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

from tests.differential.ahead import generate_ahead
from tests.differential.checks import CHECKS
from tests.differential.generate import generate
from tests.differential.shrink import shrink
from tests.differential.widen import generate_wide

BATCH = 100


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("check", choices=CHECKS)
    parser.add_argument("--wide", action="store_true", help="add messages, tools, caches and more")
    parser.add_argument("--run-ahead", action="store_true", help="let branches run ahead")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds")
    parser.add_argument("--log", type=Path, help="keeps each batch's counts, so a run can go on")
    parser.add_argument("--shrink", action="store_true", help="print a small case for each fault")
    options = parser.parse_args(arguments)

    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else ()
    done = {_key(each): each for each in map(json.loads, lines)}
    total, failed, end = Counter(), [], options.first + options.seeds
    for first in range(options.first, end, BATCH):
        span = first, min(first + BATCH, end)
        batch = {"check": options.check, "wide": options.wide, "seeds": span, "counts": {}}
        batch["run_ahead"] = options.run_ahead
        batch = done.get(_key(batch), batch)
        if seeds := batch.get("failed", range(*span)):
            batch = run(batch, seeds, options.shrink)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(batch), file=log)
        total.update(batch["counts"])
        failed += batch["failed"]
    for name, number in total.most_common():
        print(f"{number:8}  {name}")
    print(f"Failed seeds: {failed or 'none'}")
    return 1 if failed else 0


def _key(batch):
    return batch["check"], batch.get("wide", False), batch.get("run_ahead", False), *batch["seeds"]


def run(batch, seeds, shrinks):
    """Add `seeds` to a batch. One that fails is not counted, and the next run tries it again."""
    counts, failed = Counter(batch["counts"]), []

    def check(case, seed):
        try:
            return CHECKS[batch["check"]](case, seed)
        except Exception:
            return {}, traceback.format_exc()

    for seed in seeds:
        if batch.get("run_ahead"):
            case = generate_ahead(seed, wide=batch["wide"])
        else:
            case = (generate_wide if batch.get("wide") else generate)(seed)
        found, fault = check(case, seed)
        if not fault:
            counts.update(found)
            continue
        failed.append(seed)
        if shrinks:
            case = shrink(case, lambda each, seed=seed: check(each, seed)[1])
            fault = f"{case}\n{check(case, seed)[1]}"
        print(f"Seed {seed}: {fault}", flush=True)
    return {**batch, "counts": counts, "failed": failed}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    gc.set_threshold(50_000)
    sys.exit(main())
