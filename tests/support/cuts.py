"""Makes the ledger that a kill would have left, from a finished one, so that every moment can be tried."""

import base64
import hashlib
import json
import shutil

from support.trials import make_trial, write

IDLE = "import harness\n\nclass Idle(harness.Arm):\n    async def solve(self, run):\n        pass\n"


def run_file(out, arm):
    """The last attempt of an arm, in a trial of one task."""
    return sorted(out.glob(f"runs/*.{arm}.1.jsonl"))[-1]


def events_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def rewrite(path, events):
    """Write these events to a file of a ledger, with hashes that hold."""
    digest, written = "", []
    for event in events:
        rest = json.dumps({key: value for key, value in event.items() if key != "hash"})[1:]
        digest = hashlib.sha256((digest + rest).encode()).hexdigest()
        written.append(f'{{"hash":"{digest}",{rest}\n')
    path.write_text("".join(written))
    return digest


def killed_copy(out, copy, arm, lines):
    """Copy a trial as if the harness had died once `arm` had written so many lines of its last attempt."""
    shutil.copytree(out, copy)
    path = run_file(copy, arm)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))
    trial = (copy / "trial.jsonl").read_bytes().splitlines(keepends=True)
    seal = next(
        place for place, line in enumerate(trial) if b"attempt_sealed" in line and path.name.encode() in line
    )
    (copy / "trial.jsonl").write_bytes(b"".join(trial[:seal]))
    return copy


def trial_of(folder, url, arm, *, code=None, model="", tables=""):
    """A trial of one task, whose arm "a" is the one under test."""
    write(folder, {"idle.py": IDLE} | ({"mine.py": code} if code else {}))
    arms = f'[arms.a]\n{arm}\n[arms.idle]\npolicy = "idle.py:Idle"\n'
    return make_trial(folder, url, arms=arms, claim="", model=model, tables=tables)


def run_of(report):
    return next(run for run in report.runs if run.arm == "a")


def line_after(out, is_wanted, nth=1):
    """The number of lines up to and including the nth event that is wanted."""
    return [place for place, event in enumerate(events_in(run_file(out, "a")), 1) if is_wanted(event)][
        nth - 1
    ]


def patch_of(out):
    return base64.b64decode(events_in(run_file(out, "a"))[-1].get("patch", ""))
