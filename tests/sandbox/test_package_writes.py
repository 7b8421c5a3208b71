"""Writes inside installed packages: they work, stay with their checkout and count towards the run's cap."""

import pytest

import harness
from harness.grading.calibration import calibrate
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.package_writes import check_writes_stay_with_their_checkout, installing_task
from support.trials import FIX, grades, lines, make_task, make_trial, write
from support.workbench import work_area_for

FILE = "node_modules/dep/index.js"
SOLO = '[arms.solo]\npolicy = "solo"\n'


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PAIRTRIAL_CACHE", str(tmp_path_factory.mktemp("cache,with-a-comma")))
        yield


def task_that_tests(folder, check=":"):
    install = f"mkdir -p node_modules/dep && echo installed >{FILE}"
    settings = f'test = "sh check.sh"\ninstall = "{install}"\n'
    return make_task(
        folder, {"task.toml": settings, "hidden/check.sh": f"grep -qx right answer.txt && {check}"}
    )


def forbid_mounts(folder, monkeypatch, program="mount"):
    """Act as a machine whose kernel refuses what the program asks for."""
    (write(folder / "bin", {program: "#!/bin/sh\necho permission denied; exit 32\n"}) / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=":")


async def test_all_shells_on_a_checkout_share_its_writes_and_nothing_else_gets_them(tmp_path):
    task = installing_task(tmp_path / "t")
    with work_area_for(task) as work_area:
        await check_writes_stay_with_their_checkout(work_area, task)


def test_a_fork_inherits_them_and_grading_does_not(tmp_path):
    task_that_tests(
        tmp_path / "tasks/t1", f'echo tests >>{FILE} && [ "$(xargs <{FILE})" = "installed tests" ]'
    )

    def script(request):
        if request.role == "worker":
            return Reply("Done.") if request.step else bash(f"echo worker >>{FILE}; xargs <{FILE}; {FIX}")
        steps = [
            bash(f"echo lead >>{FILE}"),
            Reply(calls=[("spawn_worker", {"brief": "Fix it."})]),
            bash(f"xargs <{FILE}"),
            Reply("Done."),
        ]
        return steps[request.step]

    with Simulator(script) as server:
        arms = '[arms.team]\npolicy = "supervisor"\n'
        harness.run_trial(make_trial(tmp_path, server.url, tasks=0, arms=arms, claim=""), tmp_path / "out")
    recorded = str(lines(tmp_path / "out"))
    assert r"'installed lead worker\n" in recorded and r"'installed lead\n" in recorded
    assert grades(tmp_path / "out")["t1", "team"]["resolved"]


@pytest.mark.parametrize("hiding", [":", "rm big"], ids=["named", "deleted but open"])
def test_they_count_towards_the_disk_cap(tmp_path, hiding):
    task_that_tests(tmp_path / "tasks/t1")
    fill = f"cd node_modules/dep; exec 3>big; {hiding}; head -c 20000000 /dev/zero >&3; sleep 20"
    with Simulator(by_role(solo=[bash(fill)])) as server:
        trial = make_trial(
            tmp_path, server.url, tasks=0, arms=SOLO, claim="", tables="[budget]\ndisk_mb = 5\n"
        )
        harness.run_trial(trial, tmp_path / "out")
    assert "ended all processes, as the run passed its cap of disk_mb = 5" in str(lines(tmp_path / "out"))


@pytest.mark.parametrize("refused", ["mount", "nsenter"])
async def test_a_calibration_is_not_taken_to_a_machine_that_keeps_them_read_only(
    tmp_path, monkeypatch, caplog, refused
):
    task = harness.Task.from_folder(task_that_tests(tmp_path / "t", f"echo >>{FILE}"))
    with work_area_for(task) as work_area:
        assert (await calibrate(work_area, task)).status == "calibrated"
    forbid_mounts(tmp_path, monkeypatch, refused)
    with work_area_for(task) as work_area:
        assert "Read-only file system" in (await calibrate(work_area, task)).reason
    assert "installed packages are read-only" in caplog.text and "permission denied" in caplog.text


def test_a_trial_keeps_to_what_it_froze(tmp_path, monkeypatch):
    task_that_tests(tmp_path / "tasks/t1")
    with Simulator(by_role(solo=[bash(f"echo >>{FILE}")])) as server:
        trial = make_trial(tmp_path, server.url, tasks=0, arms=SOLO, claim="")
        harness.freeze_trial(trial, tmp_path / "writable")
        with monkeypatch.context() as other_machine:
            forbid_mounts(tmp_path, other_machine)
            with pytest.raises(harness.BadInput, match=r"frozen with writable packages.*permission denied"):
                harness.run_trial(trial, tmp_path / "writable")
            harness.freeze_trial(trial, tmp_path / "read-only")
        harness.run_trial(trial, tmp_path / "read-only")
    assert "Read-only file system" in str(lines(tmp_path / "read-only"))
