"""What the tests of sandboxes and of the judge share."""

import contextlib
import os
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from harness.checkout.checkout import check_out
from harness.checkout.starting_files import StartingFiles
from harness.config.task import Task
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from support.trials import make_task, write


def task_in(folder, files=None, **fields):
    return Task.from_folder(make_task(folder, files)).model_copy(update=fields)


def work_area_for(*tasks, sandbox="bubblewrap"):
    return open_work_area(choose_sandbox(sandbox, tasks))


async def output_of(work_area, task, command):
    async with work_area.shell(task, check_out(await work_area.starting_files(task)).path) as shell:
        return (await shell.run(command, 60)).output


def starting_files_of(folder, files, tracked=()):
    (folder / "files").mkdir(parents=True)
    return StartingFiles(write(folder / "files", files), folder, tracked)


def sh(folder, script):
    """Run a script on the host. It stands in for an agent in tests that are not about the sandbox."""
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@localhost"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def patch_by(work_area, task, script):
    """Return the patch of an agent that runs this script."""
    checkout = check_out(await work_area.starting_files(task))
    async with work_area.shell(task, checkout.path) as shell:
        result = await shell.run(f"set -e\n{script}", 60)
    assert result.ok, result.output
    return checkout.patch().content


def contents(folder):
    """Read every file and link outside `.git`, without using the code under test."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            found[str(name)] = "link", os.readlink(path)
        elif path.is_file():
            found[str(name)] = "program" if path.stat().st_mode & stat.S_IXUSR else "file", path.read_bytes()
    return found


def processes_with(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in file.read_bytes():
                found.append(file.parent.name)
    return found


def soon(condition, seconds=60):
    """Wait until the condition holds or time runs out, and return its last value."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def python(program):
    """Return the command line that runs a Python program with this module's names imported."""
    tests = str(Path(__file__).parents[1])
    preamble = f"import sys; sys.path.insert(0, {tests!r})\nfrom support.workbench import *\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(program)]


def as_plain_user(program, *flags):
    """Run a program without root's right to ignore file modes, and return what it prints."""
    confine = ["bwrap", "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/", *map(str, flags)]
    done = subprocess.run([*confine, *python(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
