"""The placebo suite. Two arms make the same change, and one also has harmless habits or bad luck.

Their grades must be equal, or the report must name the loss as not the arm's. The agents are scripted; the
sandboxes, the test runners and the `pairtrial` command are real. It exits with 1 at any silent difference or flag.

    python benchmarks/placebo --pairs 2000 --seed 1
    python benchmarks/placebo --tasks my-tasks --pairs 100
"""

import argparse
import itertools
import json
import math
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from batch import Batch, Findings, Mishap
from projects import PROJECTS, Case, suite_case, write_case

PAIRS_PER_TRIAL = 100
MISHAPS: tuple[Mishap, ...] = ("suspension", "full disk", "none")


def built_in_cases(tasks: Path) -> list[list[Case]]:
    """Return the cases of each kind of trial: the whole fix for every project, or half of it."""
    return [[write_case(name, bugs_fixed, tasks) for name in PROJECTS] for bugs_fixed in (2, 1)]


def suite_cases(tasks: Path) -> list[list[Case]]:
    """Return the cases of each kind of trial: the gold patch for every task, or no change."""
    folders = sorted(patch.parent for patch in tasks.glob("*/gold.patch"))
    return [[suite_case(folder, gold) for folder in folders] for gold in (True, False)]


def plan_batches(kinds: list[list[Case]], pairs: int, seed: int) -> list[Batch]:
    """Return trials that have at least `pairs` pairs in all, with the kinds and the mishaps in turn."""
    trials = max(len(kinds), math.ceil(pairs / PAIRS_PER_TRIAL))
    repeats = math.ceil(pairs / trials / len(kinds[0]))
    turns = zip(range(trials), itertools.cycle(kinds), itertools.cycle(MISHAPS))
    return [Batch(f"{seed}/{number}", cases, repeats, mishap) for number, cases, mishap in turns]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pairs", type=int, default=2000, help="the least number of pairs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--tasks", type=Path, help="a folder of tasks with gold patches, instead of the built-in ones"
    )
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the ledgers")
    options = parser.parse_args()

    total = Findings()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(2) as pool:
        home = (options.keep or Path(temporary)).resolve()
        tasks = (options.tasks or home / "tasks").resolve()
        kinds = suite_cases(tasks) if options.tasks else built_in_cases(tasks)
        batches = plan_batches(kinds, options.pairs, options.seed)
        jobs = [pool.submit(batch.run, tasks, home / f"trial-{n}") for n, batch in enumerate(batches)]
        for job in jobs:
            total.add(job.result())
            print(f"{total.pairs} pairs, {len(total.silent)} silent differences", file=sys.stderr)
    print(json.dumps({"simulated": True, **vars(total)}, indent=1))
    return 1 if total.silent or total.flagged else 0


if __name__ == "__main__":
    sys.exit(main())
