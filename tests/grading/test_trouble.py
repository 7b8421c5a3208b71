"""Time-outs, a lack of memory and a full disk, which may be the machine's doing."""

import pytest

from harness.config.protocol import Calibration
from harness.config.tables import Budget
from harness.grading.calibration import calibrate
from harness.sandbox.cgroups import capped
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.suite import check
from support.grading import grades_of
from support.trials import FIX, make_task, write
from support.workbench import as_plain_user, task_in

LISTED = Calibration(status="calibrated", targets=["exit code"])
CHECK = "grep -qx right answer.txt"


@pytest.mark.parametrize(
    ("trouble", "setting"),
    [("sleep 600", "timeout_seconds = 1 "), ("sh -c 'kill -9 $$'", "memory_mb = 8192")],
)
async def test_a_time_out_or_a_kill_fails_a_patch_only_if_gold_passes(tmp_path, trouble, setting):
    for test, resolved in ((f"{CHECK} || {trouble}", False), (trouble, None)):
        task = task_in(tmp_path, test=test, timeout_seconds=1)
        (grade,) = await grades_of(task, "echo odd >answer.txt", calibration=LISTED)
        assert grade.resolved is resolved and setting in grade.reason


async def test_a_time_out_that_does_not_recur_leaves_no_mark(tmp_path):
    test = f"if mkdir {tmp_path}/busy; then sleep 600; fi; {CHECK}"
    task = task_in(tmp_path / "t", test=test, timeout_seconds=1)
    (grade,) = await grades_of(task, FIX, calibration=LISTED, sandbox="none")
    assert (grade.resolved, grade.reason) == (True, None)


async def test_without_gold_the_starting_files_are_the_control(tmp_path):
    task = task_in(tmp_path, test="sh answer.txt", gold_patch=None)
    (grade,) = await grades_of(task, "echo 'kill -9 $$' >answer.txt")
    assert grade.resolved is False


def test_a_disk_that_was_filled_and_freed_while_the_tests_ran_fails_no_patch(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    squeeze = f"cat /dev/zero >{disk}/log; seq 9999 >out; status=$?; rm {disk}/log; exit $status"
    once = f"if mkdir {tmp_path}/once; then {squeeze}; fi"
    task_in(tmp_path / "t")
    program = f"""
        import anyio, tempfile
        from harness.config.protocol import Calibration
        from harness.grading.grade import grade_patch
        tempfile.tempdir, task = {str(disk)!r}, Task.from_folder(Path({str(tmp_path / "t")!r}))
        async def main():
            for test in {[once, f"grep -q also answer.txt || exit 0; {squeeze}"]!r}:
                with work_area_for(task, sandbox="none") as work_area:
                    patch = await patch_by(work_area, task, "echo also >answer.txt")
                    listed = Calibration(status="calibrated", targets=["exit code"])
                    squeezed = task.model_copy(update=dict(test=test))
                    print((await grade_patch(work_area, squeezed, listed, patch)).resolved)
        anyio.run(main)
    """
    assert as_plain_user(program, "--size", 8 * 2**20, "--tmpfs", disk).split() == ["True", "None"]


async def test_set_up_and_tests_get_the_trials_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    asked = []
    monkeypatch.setattr(
        "harness.sandbox.bubblewrap.capped", lambda budget: asked.append(budget.memory_mb) or capped(budget)
    )
    task = task_in(tmp_path / "t", setup="true")
    with open_work_area(
        choose_sandbox("bubblewrap", [task]), [Budget(), Budget(memory_mb=20_000)]
    ) as work_area:
        assert (await calibrate(work_area, task)).status == "calibrated"
    assert asked == [20_000] * 5  # one set-up, and four runs of the tests


def test_checking_a_trial_files_tasks_uses_its_caps_and_its_number_of_suites(tmp_path, monkeypatch):
    make_task(tmp_path / "tasks/t1")
    tables = "[budget]\nprocesses = 5000\n[limits]\ntest_suites = 7\n[arms.a]\nbudget.memory_mb = 20000\n"
    write(tmp_path, {"trial.toml": f'[tasks]\npath = "tasks"\n{tables}'})
    seen = []

    def watched(area, task):
        seen.append((area.budget.memory_mb, area.budget.processes, area.test_slots.value + 1))
        return calibrate(area, task)

    monkeypatch.setattr(check, "calibrate", watched)
    check.check_tasks(tmp_path / "trial.toml")
    assert seen == [(20_000, 5000, 7)]
