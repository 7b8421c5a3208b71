"""What it costs to record each step's changes for a resume: CPU on a step that runs `true`, and ledger bytes.

usage: python benchmarks/recording.py [FILES]     Exits with 1 if a target is missed.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path

import anyio
from fork import source_tree
from large import TRIAL

import harness
from harness.agents.workspace import MAIN
from harness.checkout.checkout import check_out
from harness.config.task import Task
from harness.ledger.run_events import RunEvent
from harness.runtime.checkouts import Checkouts
from harness.runtime.clock import Clock
from harness.runtime.disk.run_disk import RunDisk
from harness.runtime.disk.watch import DiskWatch
from harness.runtime.file_history import FileHistory
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.simulator.script import Reply, Request, bash
from harness.simulator.server import Simulator

SMALL_FILES = 50
STEPS = 25
LONG_STEPS = 200


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def step_seconds(files: Path) -> tuple[float, float, float]:
    """Return the median CPU of recording a step that runs `true`, of recording an edit, and of `git status`."""
    task = Task(id="task", prompt="-", test="true", files=files)
    recorded: list[RunEvent] = []
    with open_work_area(choose_sandbox("bubblewrap", [task])) as work_area:
        new_main = partial(check_out, await work_area.starting_files(task), for_agents=True)
        async with work_area.run_sandbox(task, work_area.budget) as sandbox:
            disk = RunDisk(None, alone=True)
            checkouts = Checkouts(sandbox, new_main, work_area.new_folder, disk, DiskWatch(work_area.folder))
            async with aclosing(checkouts):
                await checkouts.start_afresh()
                history = FileHistory(checkouts, Clock(), recorded.append)

                async def record(command: str) -> float:
                    assert (await checkouts.shell(MAIN, "").run(command, 60)).ok
                    began = cpu_seconds()
                    await history.record_changes(MAIN)
                    return cpu_seconds() - began

                def status() -> float:
                    began = cpu_seconds()
                    subprocess.run(
                        ["git", "status"], cwd=checkouts[MAIN].path, check=True, capture_output=True
                    )
                    return cpu_seconds() - began

                edits = [await record(f"echo {step} >>package0/part0/module0.py") for step in range(5)]
                idle, statuses = zip(*[(await record("true"), status()) for _ in range(STEPS)], strict=True)
    assert len(recorded) == len(edits)
    return statistics.median(idle), statistics.median(edits), statistics.median(statuses)


def bytes_per_step(folder: Path) -> tuple[float, float]:
    """Return the ledger's bytes a step, early and late in a run whose every step adds a line to one file."""

    def script(request: Request) -> Reply:
        if request.role != "solo" or request.step == LONG_STEPS:
            return Reply("Done.")
        return bash(f"echo 'line {request.step:04} of a file that grows' >>package0/part0/module0.py")

    task = source_tree(folder / "tasks/task/repo", 3).parent
    (task / "task.toml").write_text('test = "true"\n')
    (task / "prompt.md").write_text("Add lines.\n")
    with Simulator(script) as server:
        trial = TRIAL.format(repeats=1, url=server.url)
        (folder / "trial.toml").write_text(
            f"{trial}[budget]\nmax_steps = {2 * LONG_STEPS}\ntokens = 100_000_000\n"
        )
        report = harness.run_trial(folder / "trial.toml", folder / "out")
    ledger = (folder / "out" / next(run.file for run in report.runs if run.arm == "solo")).read_bytes()
    steps = list(map(len, ledger.split(b'"event":"files_changed"')))[1:-1]
    assert len(steps) == LONG_STEPS - 1
    return statistics.mean(steps[:STEPS]), statistics.mean(steps[-STEPS:])


def main(home: Path, files: int) -> bool:
    small, small_edit, _ = anyio.run(step_seconds, source_tree(home / "small", SMALL_FILES))
    print(
        f"{SMALL_FILES} files: {small * 1000:.2f} ms for `true` (at most 0.5); "
        f"{small_edit * 1000:.1f} ms for an edit"
    )
    large, large_edit, status = anyio.run(step_seconds, source_tree(home / "large", files))
    print(
        f"{files:,} files: {large * 1000:.0f} ms for `true`, {large / status:.2f}× `git status` (at most 1.5); "
        f"{large_edit * 1000:.0f} ms for an edit"
    )
    early, late = bytes_per_step(home / "long")
    print(
        f"ledger bytes a step: {early:,.0f} in the first {STEPS} of {LONG_STEPS} and {late:,.0f} in the last, "
        f"{late / early:.2f}× (at most 1.05)"
    )
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    return small <= 0.0005 and large <= 1.5 * status and late <= 1.05 * early


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        holds = main(Path(temporary).resolve(), int(sys.argv[1]) if sys.argv[1:] else 20_000)
    sys.exit(0 if holds else 1)
