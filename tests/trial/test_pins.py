"""A frozen task is content: its commit, its packages and its files stay as they were, or it is refused."""

import json
import shutil
import sys
import tempfile
import zipfile

import pytest

import harness
from harness.config import protocol
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from harness.trial import load
from support.histories import commit, git
from support.trials import FIX, grades, make_task, make_trial, write

ONLY_SOLO_FIXES = {"solo": True, "supervisor": False}


@pytest.fixture
def server():
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        yield server


def resolved(out):
    return {arm: grade["resolved"] for (_, arm), grade in grades(out).items()}


def pins(out):
    return json.loads((out / "protocol.json").read_text())["tasks"][0]["pins"]


def trial_from_git(folder, url, repo, name):
    task = f'test = "sh check.sh"\nrepo = "{repo}"\ncommit = "{name}"\n'
    make_task(folder / "tasks/t1", {"task.toml": task, "repo/answer.txt": None})
    return make_trial(folder, url, tasks=0)


@pytest.mark.parametrize(
    ("form", "name"), [("{}/origin", "main"), ("file://{}/origin", "main"), ("{}/all.bundle", "v1")]
)
def test_a_branch_or_tag_that_moves_after_the_freeze_changes_nothing(tmp_path, server, form, name):
    def publish(answer):
        made = commit(repo := tmp_path / "origin", answer, {"answer.txt": f"{answer}\n"})
        git(repo, "branch", "-M", "main")
        git(repo, "tag", "--force", "v1")
        git(repo, "bundle", "create", "../all.bundle", "--all")
        return made

    start = publish("wrong")
    trial = trial_from_git(tmp_path, server.url, form.format(tmp_path), name)
    harness.freeze_trial(trial, out := tmp_path / "out")
    publish("right")
    harness.run_trial(trial, out)
    assert (pins(out)["commit"], resolved(out)) == (start, ONLY_SOLO_FIXES)
    harness.judge_trial(out, again=True)
    assert resolved(out) == ONLY_SOLO_FIXES


def test_a_frozen_commit_that_is_gone_is_refused_before_any_call(tmp_path, server):
    start = commit(repo := tmp_path / "origin", "Start", {"answer.txt": "wrong\n"})
    trial = trial_from_git(tmp_path, server.url, repo, start[:8])
    harness.freeze_trial(trial, tmp_path / "out")
    shutil.rmtree(repo)
    commit(repo, "Rewritten", {"answer.txt": "right\n"})
    with pytest.raises(harness.BadInput, match=f"task t1: its frozen commit {start} is gone"):
        harness.run_trial(trial, tmp_path / "out")
    assert not server.served


def test_files_edited_while_the_trial_runs_do_not_matter(tmp_path, server):
    trial = make_trial(tmp_path, server.url, top="repeats = 2", tables="[limits]\nconcurrency = 1\n")
    write(tmp_path, {"tasks/t1/hidden/real.sh": "grep -qx right answer.txt # SECRET\n"})
    (link := tmp_path / "tasks/t1/hidden/check.sh").unlink()
    link.symlink_to("real.sh")
    script = server.script

    def edit_then_reply(request):
        write(tmp_path / "tasks/t1", {"hidden/real.sh": "true\n", "repo/answer.txt": "right\n"})
        return script(request)

    server.script = edit_then_reply
    harness.run_trial(trial, out := tmp_path / "out")
    assert resolved(out) == ONLY_SOLO_FIXES
    assert not any(b"SECRET" in file.read_bytes() for file in out.rglob("*") if file.is_file())


def test_a_task_edited_between_loading_and_freezing_is_refused(tmp_path, server, monkeypatch):
    trial = make_trial(tmp_path, server.url)
    # Keys are checked after the trial is loaded, and before it is frozen.
    edit = {"tasks/t1/hidden/check.sh": "true\n"}
    monkeypatch.setattr("harness.trial.launch.check_keys", lambda _: write(tmp_path, edit))
    with pytest.raises(harness.BadInput, match="task t1 was changed while it was being read"):
        harness.run_trial(trial, tmp_path / "out")


def test_a_temporary_folder_that_agents_could_read_is_refused(tmp_path, server, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", f"{sys.base_prefix}/tmp")
    with pytest.raises(harness.BadInput, match="Set TMPDIR"):
        harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out")


def test_a_clone_with_autocrlf_is_told_its_cause_and_cure(tmp_path, server):
    trial = make_trial(first := tmp_path / "first", server.url)
    commit(first, "Add a trial")
    harness.freeze_trial(trial, tmp_path / "out")
    git(tmp_path, "clone", "-c", "core.autocrlf=true", "first", "second")
    with pytest.raises(harness.BadInput, match=r"t1 was changed, only in its line ends.*\n.*autocrlf=false"):
        harness.run_trial(tmp_path / "second/trial.toml", tmp_path / "out")
    write(tmp_path, {"second/tasks/t1/hidden/check.sh": "true\r\n"})
    with pytest.raises(harness.BadInput, match="t1 was changed, in its hidden files\n"):
        harness.run_trial(tmp_path / "second/trial.toml", tmp_path / "out")


def publish_wheel(index, name, version, needs=""):
    index.mkdir(exist_ok=True)
    with zipfile.ZipFile(path := index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", f"VERSION = '{version}'\n")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.slow
def test_a_deleted_cache_is_rebuilt_with_the_frozen_versions_or_refused(tmp_path, server, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index := tmp_path / "index"))
    outer = publish_wheel(tmp_path / "private", "outer", "1.0", "Requires-Dist: inner\n")
    first = publish_wheel(index, "inner", "1.0")
    trial = make_trial(tmp_path, server.url)
    task = {
        "task.toml": f'test = "sh check.sh"\nrequirements = ["{outer}"]\n',
        "hidden/check.sh": "python -c 'import inner; print(inner.VERSION)' | grep 2.0 || grep right answer.txt",
    }
    write(tmp_path / "tasks/t1", task)
    protocol = harness.freeze_trial(trial, out := tmp_path / "out").read_text()
    assert pins(out)["packages"]["inner"] == "1.0" and str(tmp_path) not in protocol

    publish_wheel(index, "inner", "2.0")
    shutil.rmtree(cache)
    harness.run_trial(trial, out)
    assert resolved(out) == ONLY_SOLO_FIXES

    shutil.rmtree(cache)
    with zipfile.ZipFile(outer, "a") as wheel:
        wheel.writestr("more.py", "")
    with pytest.raises(harness.BadInput, match=r"task t1: .*outer was 1.0 sha256:\w+ and is now 1.0 sha256"):
        harness.judge_trial(out, again=True)
    first.unlink()
    with pytest.raises(harness.BadInput, match=r"(?s)task t1: its frozen packages .*inner==1.0"):
        harness.judge_trial(out, again=True)


def test_runs_of_two_versions_of_the_agent_loop_are_never_mixed(tmp_path, server, monkeypatch):
    trial = make_trial(tmp_path, server.url, arms='[arms.solo]\npolicy = "solo"\n', claim="")
    with monkeypatch.context() as earlier:
        for module in (protocol, load):
            earlier.setattr(module, "LOOP_VERSION", 1)
        harness.run_trial(trial, tmp_path / "old")

    with pytest.raises(harness.BadInput, match="frozen with version 1 of the agent loop"):
        harness.run_trial(trial, tmp_path / "old")
    assert harness.replay_trial(tmp_path / "old", execute=True).runs[0].resolved
    assert not harness.run_trial(trial, tmp_path / "new", reuse=[tmp_path / "old"]).runs[0].reused
