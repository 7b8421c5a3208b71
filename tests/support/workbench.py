"""What the tests of sandboxes and of the judge share."""

import contextlib
import os
import stat
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from harness.checkout.checkout import StartingFiles
from harness.config.tables import Budget
from harness.config.task import Task
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from support.trials import make_task, write


def task_in(folder, files=None, **fields):
    return Task.from_folder(make_task(folder, files)).model_copy(update=fields)


def work_area_for(*tasks, sandbox="bubblewrap"):
    return open_work_area(choose_sandbox(sandbox, tasks))


def starting_files_of(folder, files, tracked=()):
    (folder / "files").mkdir(parents=True)
    return StartingFiles(write(folder / "files", files), folder, tracked)


def sh(folder, script):
    """Stands in for an agent where the sandbox is not what is tested."""
    variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        variables |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@localhost"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=variables, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


async def patch_by(work_area, task, script):
    """The patch of an agent that runs this script."""
    checkout = (await work_area.starting_files(task)).checkout()
    async with work_area.shell(task, Budget(), checkout.path) as shell:
        result = await shell.run(f"set -e\n{script}", 60)
    assert result.ok, result.output
    return checkout.patch().content


def contents(folder):
    """Every file and link but those in `.git`, read without the product."""
    found = {}
    for path in folder.rglob("*"):
        if ".git" in (name := path.relative_to(folder)).parts:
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
            found += [file.parent.name] if word.encode() in file.read_bytes() else []
    return found


def soon(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def python(program):
    """The words that run a program which has this module's names."""
    tests = str(Path(__file__).parents[1])
    preamble = f"import sys; sys.path.insert(0, {tests!r})\nfrom support.workbench import *\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(program)]


def as_plain_user(program, *flags):
    """What a program prints when run without root's power over file modes."""
    confine = ["bwrap", "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/", *map(str, flags)]
    done = subprocess.run([*confine, *python(program)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
