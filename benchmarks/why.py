"""Measures how often `why` confirms a planted cause and a sham, and what it costs. Every trial is simulated.

Each trial runs one flawed arm through the product, and then tries two changes on the runs that it lost:
the one that takes the flaw away, and a sham that alters requests but nothing that the simulated agents do.
"""

import argparse
import difflib
import json
import logging
import statistics
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import pairtrial
from harness.analysis.mechanism.changes import TESTING_REVIEWER, suggested_changes
from harness.ledger.reader import read_ledger
from harness.why.losses import lost_runs


@dataclass(frozen=True)
class Cause:
    tasks: int
    simulation: str
    arm: str
    cure: str
    sham: str = 'roles.coder.instructions="Be careful."'


CAUSES = {
    "dropped requirements": Cause(15, "skill = 0.9\nbrief_loss = 0.6", 'policy = "split"', "share_task=true"),
    "a lax reviewer": Cause(
        36,
        "skill = 0.65\nreview_skill = 0.0",
        'policy = "team"\nfix_rounds = 2',
        f"roles.reviewer.instructions={json.dumps(TESTING_REVIEWER)}",
    ),
    "too few fix rounds": Cause(
        34, "skill = 0.65\nreview_skill = 1.0", 'policy = "team"\nfix_rounds = 0', "fix_rounds=2"
    ),
    "a low limit": Cause(
        9,
        "skill = 0.9",
        'policy = "split"\nshare_task = true\nroles.coder.max_steps = 1',
        "roles.coder.max_steps=2",
    ),
}

TRIAL = """\
seed = {seed}
sandbox = "{sandbox}"

[simulation]
latency_seconds = 0.0
shared_luck = 0.0
{cause.simulation}

[tasks]
path = "{tasks}"
sample = {cause.tasks}

[arms.flawed]
{cause.arm}
"""


@dataclass(frozen=True)
class Result:
    cause: str
    seed: int
    lost_pairs: int
    suggested: bool
    cure: str
    sham: str
    new_tokens: int
    inherited_tokens: int


def write_tasks(folder: Path, count: int) -> None:
    """Write tasks with two requirements each, whose tests need only a shell."""
    padding = [f"# line {number}\n" for number in range(8)]
    before = ["colour = red\n", *padding, "size = small\n"]
    after = ["colour = blue\n", *padding, "size = large\n"]
    files = {
        "task.toml": 'test = "sh check.sh"\n',
        "prompt.md": "Change the settings.\n\n- Set `colour` to blue.\n- Set `size` to large.\n",
        "repo/settings.ini": "".join(before),
        "hidden/check.sh": "grep -q blue settings.ini && grep -q large settings.ini\n",
        "gold.patch": "".join(difflib.unified_diff(before, after, "a/settings.ini", "b/settings.ini")),
    }
    for number in range(count):
        for name, text in files.items():
            path = folder / f"t{number}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def one_trial(name: str, seed: int, tasks: Path, sandbox: str) -> Result:
    cause = CAUSES[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        trial = folder / "trial.toml"
        trial.write_text(TRIAL.format(cause=cause, seed=seed, tasks=tasks, sandbox=sandbox))
        pairtrial.run_trial(trial, folder / "source")
        source = read_ledger(folder / "source")
        suggested = suggested_changes(source.protocol.arms["flawed"], lost_runs(source, "flawed")[1])
        report = pairtrial.explain_losses(
            folder / "source", folder / "why", arm="flawed", changes=[cause.cure, cause.sham]
        )
    cure, sham = report.experiments
    return Result(
        cause=name,
        seed=seed,
        lost_pairs=cure.pairs,
        suggested=cause.cure in suggested,
        cure=cure.verdict,
        sham=sham.verdict,
        new_tokens=int(cure.new_tokens.known),
        inherited_tokens=int(cure.inherited_tokens.known),
    )


def print_table(results: list[Result]) -> None:
    print(
        "| planted cause | trials | lost pairs | suggested | confirmed | sham confirmed | tokens, of whole runs |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in CAUSES:
        own = [each for each in results if each.cause == name]
        if not own:
            continue
        lost = [each.lost_pairs for each in own]
        new = sum(each.new_tokens for each in own)
        inherited = sum(each.inherited_tokens for each in own)
        print(
            f"| {name} | {len(own)} | {statistics.median(lost):g} ({min(lost)} to {max(lost)}) "
            f"| {statistics.mean(each.suggested for each in own):.0%} "
            f"| {statistics.mean(each.cure == 'confirmed' for each in own):.0%} "
            f"| {statistics.mean(each.sham == 'confirmed' for each in own):.0%} | {new / (new + inherited):.0%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file of results, which is added to, so a run can go on")
    parser.add_argument("--trials", type=int, default=100, help="for each cause")
    parser.add_argument("--first-seed", type=int, default=2001)
    parser.add_argument("--sandbox", default="none", help="the agents are scripts, so none is needed")
    arguments = parser.parse_args()
    logging.getLogger("pairtrial").setLevel(logging.ERROR)

    arguments.results.touch()
    results = [Result(**json.loads(line)) for line in arguments.results.read_text().splitlines()]
    done = {(each.cause, each.seed) for each in results}
    with tempfile.TemporaryDirectory() as tasks, arguments.results.open("a", buffering=1) as file:
        write_tasks(Path(tasks), max(cause.tasks for cause in CAUSES.values()))
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.trials):
            for name in CAUSES:
                if (name, seed) not in done:
                    results.append(one_trial(name, seed, Path(tasks), arguments.sandbox))
                    print(json.dumps(asdict(results[-1])), file=file)
    print_table(results)


if __name__ == "__main__":
    main()
