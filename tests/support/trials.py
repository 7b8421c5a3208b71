"""What many tests share: a tiny task, a trial file, and the command as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

from support import forked

PAIRTRIAL = str(Path(sys.executable).with_name("pairtrial"))

FIX = "echo right > answer.txt"
GOLD = "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-wrong\n+right\n"
TWO_ARMS = '[arms.solo]\npolicy = "solo"\n\n[arms.supervisor]\npolicy = "supervisor"\n'
CLAIM = '[claim]\nbaseline = "solo"\ncandidate = "supervisor"\nmin_effect = 0.1\nmax_cost_ratio = 1.5\n'


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def make_task(folder, files=None):
    """A task that FIX resolves. It needs only a shell, so it is graded in milliseconds."""
    parts = {
        "task.toml": 'test = "sh check.sh"\n',
        "prompt.md": "Make answer.txt right.\n",
        "repo/answer.txt": "wrong\n",
        "hidden/check.sh": "grep -qx right answer.txt\n",
        "gold.patch": GOLD,
    }
    return write(folder, {name: text for name, text in (parts | (files or {})).items() if text is not None})


def make_trial(
    folder, url, *, tasks=1, arms=TWO_ARMS, claim=CLAIM, top="", model="", tables="", remind=False
):
    """A trial file in `folder`, with `tasks` tiny tasks beside it. Most scripts do not expect a reminder."""
    if not remind:
        model = f"remind_to_edit = false\n{model}"
    for number in range(1, tasks + 1):
        make_task(folder / "tasks" / f"t{number}")
    head = f'{top}\n{claim}\n[model]\nbase_url = "{url}"\nname = "scripted"\n{model}\n'
    return write(folder, {"trial.toml": f'{head}[tasks]\npath = "tasks"\n\n{tables}\n{arms}'}) / "trial.toml"


def pairtrial(*arguments, **options):
    """Run the command in a process of its own. It starts from scratch only if its surroundings are unusual."""
    command = [PAIRTRIAL, *map(str, arguments)]
    if options.keys() <= {"cwd"} and forked.has_usual_variables():
        return forked.run(command, **options)
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def lines(out, arm=None, event=None):
    """The lines of a ledger's run files, read without the product's own reader."""
    files = [[json.loads(line) for line in path.open()] for path in sorted(out.glob("runs/*.jsonl"))]
    chosen = [line for file in files if file and arm in (None, file[0]["arm"]) for line in file]
    return [line for line in chosen if event in (None, line["event"])]


def grades(out):
    trial = map(json.loads, (out / "trial.jsonl").open())
    return {(line["task"], line["arm"]): line for line in trial if line["event"] == "graded"}
