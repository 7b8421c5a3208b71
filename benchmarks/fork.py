"""Time a fork of a 5,000-file checkout against `git clone`, and measure the fixed cost of a tiny run.

usage: python benchmarks/fork.py     Exits with 1 if the fork is slower, or if it can change its parent.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from harness.checkout.checkout import check_out
from harness.checkout.starting_files import StartingFiles
from harness.config.task import Task
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area

FILES, ROUNDS, AGENTS = 5000, 5, 256


def source_tree(folder: Path, count: int) -> Path:
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    for number in range(count):
        path = folder / f"package{number // 250}/part{number // 25}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(chance.choices(words, k=chance.randrange(100, 1500))))
    (folder / ".gitignore").write_text("build/\n*.pyc\n")
    return folder


def fork_against_clone(home: Path) -> bool:
    parent = check_out(StartingFiles(source_tree(home / "files", FILES), home))
    edited = parent.path / "package0/part0/module0.py"
    forks, clones = [], []
    for round in range(ROUNDS):
        edited.write_text(f"the supervisor's edit {round}")
        began = time.perf_counter()
        fork = parent.fork()
        forks.append(time.perf_counter() - began)
        began = time.perf_counter()
        subprocess.run(["git", "clone", "--quiet", parent.path, home / f"clone{round}"], check=True)
        clones.append(time.perf_counter() - began)
    before = parent.patch()
    for path in (changed := list(fork.path.glob("package0/*/*.py"))):
        with path.open("a") as file:
            file.write("the worker's edit")
    separate = parent.patch() == before and len(fork.changed()) == len(changed) > 0
    ratio = statistics.median(ours / theirs for ours, theirs in zip(forks, clones, strict=True))
    print(f"fork {statistics.median(forks):.3f} s, git clone {statistics.median(clones):.3f} s: {ratio:.2f}×")
    print(f"after edits to the fork's files, its parent is {'unchanged' if separate else 'CHANGED'}")
    return ratio <= 1 and separate


async def tiny_runs(home: Path, command: str) -> None:
    task = Task(id="tiny", prompt="-", test="true", files=source_tree(home, 3))
    with open_work_area(choose_sandbox("bubblewrap", [task])) as work_area:
        starting_files = await work_area.starting_files(task)

        async def run() -> None:
            checkout = await run_sync(check_out, starting_files)
            async with work_area.shell(task, checkout.path) as shell:
                assert (await shell.run(command, 60)).ok
            await run_sync(checkout.patch)
            await run_sync(checkout.remove)

        began, own = time.perf_counter(), time.process_time()
        async with anyio.create_task_group() as group:
            for _ in range(AGENTS):
                group.start_soon(run)
        seconds, each = time.perf_counter() - began, (time.process_time() - own) / AGENTS
    print(f"{AGENTS} runs of `{command}` at once: {seconds:.1f} s, {each * 1000:.1f} ms of harness CPU each")


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; medians of {ROUNDS} rounds")
    with tempfile.TemporaryDirectory() as folder:
        holds = fork_against_clone(Path(folder, "large").resolve())
        for number, command in enumerate(("true", "echo x >new")):
            anyio.run(tiny_runs, Path(folder, f"tiny{number}"), command)
    sys.exit(0 if holds else 1)
