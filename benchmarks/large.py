"""The CPU that a pair of solo and supervisor costs on a large repository, grading included, over `git clone`'s.

usage: python benchmarks/large.py [FILES]     Exits with 1 if a target is missed.

The model is scripted, and is served by this process, whose CPU is not counted. Solo reads a file, edits it and
checks the edit. The supervisor has one worker do the same. No two patches are alike, so each is graded.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from fork import source_tree
from speed.measuring import measure

from harness.host import cache_folder
from harness.simulator.script import Reply, Request, bash
from harness.simulator.server import Simulator

ROUNDS = 3
FURTHER_PAIRS = 10
FURTHER_COMMITS = 4
FIRST_PAIR_TARGET = 6
FURTHER_PAIR_TARGET = 1
EDITED = "package0/part0/answer.txt"
GOLD = f"--- a/{EDITED}\n+++ b/{EDITED}\n@@ -1 +1 @@\n-wrong\n+right\n"
TRIAL = """\
repeats = {repeats}
[model]
base_url = "{url}"
name = "scripted"
[tasks]
path = "tasks"
[limits]
concurrency = 1
[arms.solo]
policy = "solo"
[arms.supervisor]
policy = "supervisor"
"""


def script(request: Request) -> Reply:
    edit = f"printf 'right\\n{request.run}\\n' >{EDITED}"
    steps = [bash(f"cat {EDITED}"), bash(edit), bash(f"grep right {EDITED}")]
    if request.role == "supervisor":
        steps = [Reply(calls=[("spawn_worker", {"brief": "Make the answer right."})])]
    return steps[request.step] if request.step < len(steps) else Reply("Done.")


def make_repository(folder: Path, files: int, commits: int) -> list[str]:
    """Make a packed repository whose commits differ by a hundredth of their files, and return their IDs."""

    def git(*arguments: str) -> str:
        settings = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost", "-c", "gc.auto=0"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=folder, text=True).strip()

    modules = sorted(source_tree(folder, files).glob("*/*/*.py"))
    (folder / EDITED).write_text("wrong\n")
    git("init", "--quiet")
    ids = []
    for number in range(commits):
        for module in modules[number::100]:
            module.write_text(f"{module.read_text()}\n# {number}\n")
        git("add", "--all")
        git("commit", "--quiet", "--message=Change")
        ids.append(git("rev-parse", "HEAD"))
    git("repack", "-adq", "--window=0")
    return ids


def cpu_seconds(folder: Path, *command: object) -> float:
    os.sync()  # Otherwise one measurement would pay for writing the files of the one before it.
    variables = {"PAIRTRIAL_CACHE": str(cache_folder()), "TMPDIR": tempfile.gettempdir()}
    used = measure(command, folder, variables)
    return used.all_cpu_seconds or sys.exit("This needs a cgroup, to count the CPU of sandboxes.")


def trial_seconds(folder: Path, url: str, commits: list[str], repeats: int) -> tuple[float, float]:
    """Return the CPU of `freeze`, which calibrates the tasks, and of `run`, which also grades and reports."""
    for number, commit in enumerate(commits):
        task = folder / f"tasks/t{number}"
        (task / "hidden").mkdir(parents=True)
        (task / "hidden/check.sh").write_text(f"grep -qx right {EDITED}  # {folder}\n")
        (task / "prompt.md").write_text("Make the answer right.\n")
        (task / "gold.patch").write_text(GOLD)
        source = f'repo = "{folder.parent / "repository"}"\ncommit = "{commit}"\n'
        (task / "task.toml").write_text(f'{source}test = "sh check.sh"\n')
    (folder / "trial.toml").write_text(TRIAL.format(repeats=repeats, url=url))
    pairtrial = Path(sys.executable).with_name("pairtrial")
    freeze, run = (
        cpu_seconds(folder, pairtrial, command, "trial.toml", "--out", "out") for command in ("freeze", "run")
    )
    lines = map(json.loads, (folder / "out/trial.jsonl").read_text().splitlines())
    if sum(line.get("resolved", False) for line in lines) != 2 * len(commits) * repeats:
        sys.exit("Some runs were not resolved.")
    return freeze, run


def main(home: Path, files: int) -> bool:
    commits = make_repository(home / "repository", files, 1 + FURTHER_COMMITS)
    clones = []

    def clone() -> None:
        clones.append(cpu_seconds(home, "git", "clone", "--quiet", "repository", f"clone{len(clones)}"))

    with Simulator(script) as server:
        # The first trial on a machine builds the sandbox's Python environment.
        tiny = make_repository(home / "tiny/repository", 3, 1)
        trial_seconds(home / "tiny/cold", server.url, tiny, 1)
        _, on_tiny = trial_seconds(home / "tiny/warm", server.url, tiny, 1)
        firsts = []
        for number in range(ROUNDS):
            clone()
            firsts.append(trial_seconds(home / f"first{number}", server.url, commits[:1], 1))
        clone()
        _, repeats = trial_seconds(home / "repeats", server.url, commits[:1], 1 + FURTHER_PAIRS)
        clone()
        tasks_freeze, tasks = trial_seconds(home / "tasks", server.url, commits, 1)
    unit = statistics.median(clones)
    first_freeze, first = map(statistics.median, zip(*firsts, strict=True))
    rows = [
        ("the first pair, with start-up and the report", first, FIRST_PAIR_TARGET),
        ("  of which the same trial takes on three files", on_tiny, None),
        ("each further pair on that task", (repeats - first) / FURTHER_PAIRS, FURTHER_PAIR_TARGET),
        ("the first pair of each further commit", (tasks - first) / FURTHER_COMMITS, FIRST_PAIR_TARGET),
        ("freezing the first task", first_freeze, None),
        ("freezing each further task", (tasks_freeze - first_freeze) / FURTHER_COMMITS, None),
    ]
    print(f"{files:,} files, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    print(f"git clone: {', '.join(f'{seconds:.2f}' for seconds in clones)} s of CPU")
    for name, seconds, target in rows:
        print(
            f"{name}: {seconds:.2f} s, {seconds / unit:.2f} clones"
            + (f" (at most {target})" if target else "")
        )
    return all(seconds <= target * unit for _, seconds, target in rows if target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PAIRTRIAL_CACHE"] = f"{temporary}/cache"
        holds = main(Path(temporary).resolve(), int(sys.argv[1]) if sys.argv[1:] else 20_000)
    sys.exit(0 if holds else 1)
