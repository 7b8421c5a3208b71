"""Ordinary surroundings give neither a traceback nor a false alarm."""

import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import harness
from harness.config.task import has_digest
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, PAIRTRIAL, make_task, make_trial, pairtrial, write

NOWHERE = "http://127.0.0.1:9/v1"
APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        \xff"


def visit_with_a_mac(folder):
    """Leave a .DS_Store in every folder, and a "._" file beside everything."""
    for path in list(folder.rglob("*")):
        write(path.parent, {".DS_Store": APPLE_DOUBLE, f"._{path.name}": APPLE_DOUBLE})


def test_a_trial_runs_without_a_home_and_among_a_macs_files(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("PAIRTRIAL_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "/dev/null")  # Not even root can write there.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    folder = tmp_path / "work"
    with Simulator(by_role(solo=[bash(FIX)], supervisor=[])) as server:
        trial = make_trial(folder, server.url)
        write(folder, {"tasks/__MACOSX/repo/._answer.txt": APPLE_DOUBLE})
        visit_with_a_mac(folder)
        report = harness.run_trial(trial, folder / "out")

    assert [arm.resolved for arm in report.arms.values()] == [1, 0]
    cache = tmp_path / f"pairtrial-cache-{os.geteuid()}"
    assert caplog.text.count(f"cannot be written, so the cache is in {cache}.") == 1
    assert cache.stat().st_mode & 0o777 == 0o700
    visit_with_a_mac(folder / "out")
    assert harness.replay_trial(folder / "out") == report


def test_a_macs_files_neither_change_a_frozen_task_nor_reach_its_tests(tmp_path):
    check = 'grep -qx right answer.txt && test -z "$(find . -name ".DS_Store" -o -name "._*")"\n'
    with Simulator(by_role(solo=[bash(FIX)], supervisor=[])) as server:
        trial = make_trial(tmp_path, server.url)
        write(tmp_path, {"tasks/t1/hidden/check.sh": check})
        harness.freeze_trial(trial, tmp_path / "out")
        visit_with_a_mac(tmp_path)
        report = harness.run_trial(trial, tmp_path / "out")

    assert [arm.resolved for arm in report.arms.values()] == [1, 0]


def test_a_task_that_the_first_release_froze_with_a_macs_files_is_still_the_same(tmp_path):
    task = harness.Task.from_folder(make_task(tmp_path / "t1", {"repo/.DS_Store": "x"}))

    assert has_digest(task, "30697b0d7ba8bae2297bb903adf2b4ba1cd6e1123bd76d1676a1efa71e34e037")


def test_a_temporary_cache_that_others_can_write_is_not_used(tmp_path):
    make_trial(tmp_path, NOWHERE)
    shared = tmp_path / f"pairtrial-cache-{os.geteuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    variables = {"PATH": os.environ["PATH"], "XDG_CACHE_HOME": "/dev/null", "TMPDIR": str(tmp_path)}

    done = pairtrial("tasks", "check", cwd=tmp_path, env=variables)

    assert done.returncode == 0 and "so the cache is in" in done.stderr, done.stderr
    assert not any(shared.iterdir())


WAIT = "import time; print('waiting', flush=True); time.sleep(600)"
SOURCE = "from harness import TaskSource\n\nclass Slow(TaskSource):\n    def load(self, path):\n        {}\n"
MOMENTS = {
    "the first import": {"typer.py": WAIT},
    "a later import": {"pydantic.py": WAIT},
    "the work": {"slow.py": SOURCE.format(WAIT)},
    "a finaliser": {"slow.py": SOURCE.format(f'type("Held", (), {{"__del__": lambda _: exec("{WAIT}")}})()')},
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_at_any_moment_gives_one_line_and_the_status_of_a_halt(tmp_path, moment):
    write(tmp_path, {"trial.toml": '[tasks]\nsource = "slow.py:Slow"\n', **MOMENTS[moment]})
    with subprocess.Popen(
        [PAIRTRIAL, "tasks", "list"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, errors) == (3, "interrupted. Run the same command again to go on.\n")


def test_ctrl_c_while_python_exits_leaves_the_commands_status(tmp_path):
    held = (
        "import os\n\nclass Held:\n    def __del__(_, kill=os.kill, me=os.getpid()):\n        kill(me, 2)\n"
    )
    write(tmp_path, {"sitecustomize.py": f"{held}\nheld = Held()\n"})

    done = pairtrial(
        "--version",
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    assert (done.returncode, done.stderr) == (0, "")


def make_huge(path):
    with path.open("wb") as file:
        file.truncate(3 * 2**30)


def read(folder, name):
    """Give the file to the function that a user would give it to."""
    if name.startswith("results"):
        harness.import_results(folder / name, folder / "out")
    elif name.startswith("rows"):
        harness.list_tasks(folder / name, source="swebench")
    else:
        harness.dry_run(folder / "trial.toml")


TASK_FILES = ["tasks/t1/task.toml", "tasks/t1/prompt.md", "tasks/t1/gold.patch"]


@pytest.mark.parametrize("name", ["trial.toml", *TASK_FILES, "rows.jsonl", "rows.parquet", "results.csv"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (make_huge, "holds 3,221,225,472 bytes"),
        (os.mkfifo, "is a pipe or a device"),
        (lambda path: path.symlink_to(os.devnull), "is a pipe or a device"),
    ],
    ids=["huge", "pipe", "device"],
)
def test_a_huge_or_endless_file_is_refused_unread(tmp_path, name, make, cause):
    make_trial(tmp_path, NOWHERE)
    (tmp_path / name).unlink(missing_ok=True)
    make(tmp_path / name)
    with pytest.raises(harness.BadInput, match=cause):
        read(tmp_path, name)


@pytest.mark.parametrize(
    ("text", "cause"), [("```toml\nseed = 1\n```", "lines of Markdown"), ("seed =\u00a01", "no-break space")]
)
def test_toml_pasted_from_a_page_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(harness.BadInput, match=cause):
        read(write(tmp_path, {"trial.toml": text}), "trial.toml")


def nested(depth):
    return "[" * depth + "]" * depth


DEEP = {
    "trial.toml": f"a = {nested(100_000)}",
    "tasks/t1/task.toml": f"a = {nested(200)}",
    "rows.json": nested(100_000),
    "results.json": f'{{"a": {nested(100_000)}}}',
    "results.jsonl": f'{{}}\n{{"task": "a", "arm": "x", "resolved": {nested(500)}}}',
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deeply_nested_file_is_refused(tmp_path, name):
    make_trial(tmp_path, NOWHERE)
    write(tmp_path, {name: DEEP[name]})
    with pytest.raises(harness.BadInput, match=f"{name}: .*is nested"):
        read(tmp_path, name)


@pytest.mark.parametrize(("name", "cause"), [("trial.toml", "is nested"), ("rows.jsonl", "Out of memory")])
def test_a_file_within_its_limit_gives_no_traceback_under_a_memory_cap(tmp_path, name, cause):
    write(tmp_path, {"trial.toml": "a." * 100_000 + "a = 1", "rows.jsonl": ""})
    os.truncate(tmp_path / "rows.jsonl", 2**30)

    done = pairtrial(
        "tasks",
        "list",
        tmp_path / name,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )

    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["protocol.json", "trial.jsonl"])
@pytest.mark.parametrize("make", [make_huge, os.mkfifo])
def test_a_huge_or_endless_file_in_a_ledger_is_damage(tmp_path, name, make):
    folder = shutil.copytree(Path(__file__).parents[2] / "ledgers/swe-arena", tmp_path / "ledger")
    (folder / name).unlink()
    make(folder / name)
    with pytest.raises(harness.DamagedLedger, match=f"{name}: .*(is longer than|Not a regular file)"):
        harness.load_report(folder)
