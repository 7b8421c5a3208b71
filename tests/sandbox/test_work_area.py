import os
import shutil
import threading
from pathlib import Path

import anyio
import pytest

from harness.checkout.checkout import check_out
from harness.config.tables import Budget
from harness.errors import BadInput
from harness.sandbox import cgroups
from harness.sandbox.base import SandboxFault
from harness.sandbox.bubblewrap import Bubblewrap
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from support.conformance import wheel_in
from support.trials import write
from support.workbench import contents, output_of, patch_by, sh, task_in, work_area_for

HISTORY = """
git init -q; echo '*.lock' >.gitignore; echo '* text eol=crlf' >.gitattributes
echo wrong >answer.txt; echo 1 >pinned.lock; git add -f .; git commit -qm start; git branch start
echo FUTURE >answer.txt; git commit -qam 'the FUTURE fix'; git tag later; git bundle create -q ../all.bundle --all
"""


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    (repo := tmp_path / "origin").mkdir()
    sh(repo, HISTORY)
    return repo, sh(repo, "git rev-parse start").strip()


@pytest.mark.parametrize("form", ["{}/origin", "file://{}/origin", "{}/all.bundle"])
async def test_an_agent_gets_one_fresh_commit_and_no_later_one(tmp_path, history, form):
    task = task_in(tmp_path / "t").model_copy(
        update={"files": None, "repo": form.format(tmp_path), "commit": history[1]}
    )
    with work_area_for(task) as work_area:
        everything = (
            "git cat-file --batch-all-objects --batch; git reflog; git tag; git remote -v; cat .git/config"
        )
        seen = await output_of(work_area, task, everything)
        assert "wrong" in seen and "FUTURE" not in seen and "origin" not in seen
        assert await output_of(work_area, task, "git rev-list --all --count; cat answer.txt") == "1\nwrong\n"
        assert b"+2" in await patch_by(work_area, task, "echo 2 >pinned.lock")


async def test_a_remote_repository_is_fetched_with_the_users_configuration_and_only_once(
    tmp_path, history, monkeypatch
):
    repo, commit = history
    settings = write(tmp_path, {"gitconfig": f'[url "file://{repo}"]\ninsteadOf = private:project\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings / "gitconfig"))
    task = task_in(tmp_path / "t").model_copy(
        update={"files": None, "repo": "private:project", "commit": commit}
    )
    with work_area_for(task) as work_area:
        await work_area.starting_files(task)
        newer = sh(repo, "echo newer >answer.txt; git commit -qam newer; git rev-parse HEAD").strip()
        second = await work_area.starting_files(task.model_copy(update={"id": "second", "commit": newer}))
        assert contents(second.files)["answer.txt"] == ("file", b"newer\n")
        with pytest.raises(SandboxFault, match='no commit "0000000"'):
            await work_area.starting_files(task.model_copy(update={"id": "absent", "commit": "0000000"}))
        shutil.rmtree(repo)
        assert (await work_area.starting_files(task.model_copy(update={"id": "offline"}))).files.is_dir()


async def test_what_set_up_makes_is_there_for_the_agent_but_in_no_patch(tmp_path):
    files = {"repo/.gitignore": "build/\n"}
    task = task_in(tmp_path, files, setup="mkdir build; echo a >build/a; echo b >generated")
    with work_area_for(task) as work_area:
        assert await patch_by(work_area, task, "cat build/a generated; echo changed >build/a") == b""


async def test_a_task_folder_inside_the_allow_list_is_masked(tmp_path):
    inside, task = Path(os.__file__).with_name("json"), task_in(tmp_path)
    command = f"ls {inside}/decoder.py {os.__file__} 2>/dev/null"
    for secrets, expected in (([], 2), ([inside], 1)):
        with open_work_area(Bubblewrap(secrets)) as work_area:
            assert len((await output_of(work_area, task, command)).split()) == expected


async def test_requirements_are_installed_once_and_the_checkout_is_imported_before_them(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    task = task_in(tmp_path / "t", requirements=[str(wheel := wheel_in(tmp_path))])
    show = "cd /; python -c 'import tiny; print(tiny.WHERE)'"
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, show) == "installed\n"
    wheel.unlink()
    with work_area_for(task) as work_area:
        assert await output_of(work_area, task, f"mkdir src; echo WHERE=1 >src/tiny.py; {show}") == "1\n"
        assert "No module" in await output_of(work_area, task, "python -c 'import harness'")


async def test_a_shell_outlives_the_threads_that_prepared_it(tmp_path):
    task, before = task_in(tmp_path), set(threading.enumerate())
    with work_area_for(task) as work_area:
        async with work_area.shell(task, check_out(await work_area.starting_files(task)).path) as shell:
            parent = int((await shell.run("sleep 600 & echo $!", 60)).output)
            workers = set(threading.enumerate()) - before
            assert workers
            for worker in workers:
                worker.stop()
                worker.join()
            await anyio.sleep(0.05)
            assert (await shell.run(f"kill -0 {parent}", 60)).ok


async def test_a_sandbox_that_cannot_start_is_a_fault_and_not_a_failing_command(tmp_path):
    task = task_in(tmp_path)
    with work_area_for(task) as work_area:
        checkout = check_out(await work_area.starting_files(task)).path
        async with work_area.shell(task, checkout, {"/opt/x": tmp_path / "absent"}) as shell:
            with pytest.raises(SandboxFault, match=r"did not start.*absent"):
                await shell.run("true", 60)


async def test_an_agent_that_locks_itself_out_gets_a_shell_again(tmp_path):
    task = task_in(tmp_path)
    with work_area_for(task) as work_area:
        async with work_area.shell(task, check_out(await work_area.starting_files(task)).path) as shell:
            await shell.run("chmod 0 . /tmp; kill -9 $$", 60)
            assert (await shell.run("cat answer.txt", 60)).output == "wrong\n"


def test_with_no_sandbox_installed_the_cure_is_named_and_nothing_runs_unconfined(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInput, match=r'install bubblewrap; podman is not.*sandbox = "none"'):
        choose_sandbox("auto", [task_in(tmp_path / "t")])
    with pytest.raises(BadInput, match="task t runs in an image, but podman is not installed; docker is not"):
        choose_sandbox("auto", [task_in(tmp_path / "t", image="mine")])


@pytest.mark.parametrize(("handed_down", "held"), [("memory pids", 2), ("cpu pids", 1), ("", 0)])
def test_under_cgroup_v2_only_the_controllers_handed_down_are_claimed(
    tmp_path, monkeypatch, handed_down, held
):
    """The hierarchy is a mock, with the files and values of the kernel's cgroup-v2 guide."""
    for group, controllers in (("app.slice", handed_down), ("app.slice/own.scope", "")):
        write(tmp_path / group, {"cgroup.procs": "", "cgroup.subtree_control": controllers})
    monkeypatch.setattr(cgroups, "_unified", lambda: True)
    monkeypatch.setattr(cgroups, "_own_groups", lambda: {"": tmp_path / "app.slice/own.scope"})
    monkeypatch.setattr(cgroups, "_parents", cgroups._parents.__wrapped__)
    group = cgroups.Cgroup.create(Budget(memory_mb=2, processes=9))
    written = {file.name: file.read_text() for file in (tmp_path / "app.slice" / group.name).glob("*")}
    assert written == dict([("pids.max", "9"), ("memory.max", "2097152")][:held])
    assert len(group.folders) == held
