import pytest

from harness.config.protocol import Calibration
from harness.grading.calibration import calibrate
from harness.grading.grade import grade_patch
from harness.sandbox.bubblewrap import Bubblewrap
from support.trials import FIX, GOLD, write
from support.workbench import as_plain_user, patch_by, task_in, work_area_for

SCRIPTED = """
import json
from harness import Findings, Judge

class Scripted(Judge):
    '''Gives the next findings in a file: those under "right" if the patch fixed answer.txt.'''

    def required(self, task):
        return task.details.get("required")

    async def test(self, task, shell):
        answer = (await shell.run("cat answer.txt", 60)).output.strip()
        with open(task.folder / "runs", "a+") as runs:
            runs.seek(0)
            turn = runs.read().split().count(answer)
            runs.write(answer + "\\n")
        script = task.details[answer]
        if (found := script[min(turn, len(script) - 1)]) == "fault":
            raise RuntimeError("out of order")
        if isinstance(found, str):
            await shell.run("sleep 60", 0.2)
            return Findings({} if found == "hang" else script[0])
        return Findings(found)
"""
T, F = True, False


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))


def scripted(folder, **details):
    return task_in(folder / "t", {"judge.py": SCRIPTED}, judge="judge.py:Scripted", details=details)


def runs(task):
    return (task.folder / "runs").read_text().split()


async def calibrated(task):
    with work_area_for(task) as work_area:
        return await calibrate(work_area, task)


async def test_targets_are_what_gold_turns_and_a_flaky_or_ever_failing_test_is_set_aside(tmp_path):
    gold = {"new": T, "old": T, "never": F, "skipped": None, "flaky": T}
    start = {"new": F, "old": T, "never": F, "flaky": T, "renamed": T}
    task = scripted(tmp_path, wrong=[start], right=[gold, gold, gold | {"flaky": F}])
    expected = Calibration(status="calibrated", targets=["new"], kept=["old"], flaky=["flaky"], id_version=2)
    assert await calibrated(task) == expected


@pytest.mark.parametrize(
    ("details", "reason"),
    [
        ({"wrong": [{"a": F}], "right": [{"a": F}]}, "no test passes with the gold patch"),
        ({"wrong": [{"a": T}], "right": [{"a": T}]}, "no test goes from failing to passing"),
        ({"wrong": [{"a": F}], "right": [{"a": T}, {"a": F}, {"a": T}]}, "it is flaky"),
        ({"wrong": [{"a": F, "b": T}], "right": [{"a": T, "b": F}]}, "breaks 1 test (b)"),
        ({"wrong": [{"a": F, "m::b": T}], "right": [{"a": T, "m": F}]}, "breaks 1 test (m::b)"),
        ({"wrong": [{"a": F}], "right": [{"a": T}], "required": [["a"], ["b"]]}, "fails 1 test (b)"),
        ({"wrong": [{"a": T}], "right": [{"a": T, "b": T}], "required": [["a"], []]}, "no test goes from"),
        ({"wrong": [{}], "right": ["fault"]}, "the judge failed: RuntimeError: out of order"),
    ],
)
async def test_a_task_that_cannot_tell_a_fix_from_none_is_ungradeable(tmp_path, details, reason):
    found = await calibrated(scripted(tmp_path, **details))
    assert found.status == "ungradeable" and reason in found.reason


async def test_only_the_tests_that_a_judge_requires_count_with_or_without_gold(tmp_path):
    start, gold = {"a": F, "b": T, "unlisted": T}, {"a": T, "b": T, "unlisted": F, "extra": T}
    task = scripted(tmp_path, wrong=[start], right=[gold], required=[["a"], ["b"]])
    assert await calibrated(task) == Calibration(status="calibrated", targets=["a"], kept=["b"], id_version=2)
    without = await calibrated(task.model_copy(update={"gold_patch": None}))
    assert without == Calibration(status="uncalibrated", targets=["a"], kept=["b"], id_version=2)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"gold_patch": GOLD.replace("wrong", "other").encode()}, "the gold patch does not apply"),
        ({"setup": "echo broken; false"}, "its setup command failed: broken"),
        ({"image": "mine", "gold_patch": None}, "it needs the image mine"),
        ({"protected": ["*.txt"]}, "its change to answer.txt is undone"),
    ],
)
async def test_a_task_that_cannot_be_set_up_is_ungradeable_with_the_cause(tmp_path, fields, reason):
    assert reason in (await calibrated(task_in(tmp_path / "t", **fields))).reason


async def test_a_task_whose_fix_lies_in_an_ignored_file_is_ungradeable_as_no_agent_could_deliver_it(tmp_path):
    gold = "--- /dev/null\n+++ b/build/fix\n@@ -0,0 +1 @@\n+x\n"
    files = {"repo/.gitignore": "build\n", "hidden/check.sh": "test -e build/fix", "gold.patch": gold}
    assert "no patch can hold build/fix" in (await calibrated(task_in(tmp_path / "t", files))).reason


async def test_a_solution_script_stands_in_for_gold_and_only_the_judge_sees_its_files(tmp_path):
    check = "test ! -e /solution && mkdir /logs/verifier && touch /tests/x && grep -qx right answer.txt"
    write(tmp_path, {"solution/solve.sh": f"test ! -e /tests && {FIX}", "tests/test.sh": check})
    parts = {"solution": tmp_path / "solution", "judge_files": tmp_path / "tests"}
    task = task_in(tmp_path / "t", test="sh /tests/test.sh", gold_patch=None, **parts)
    assert (await calibrated(task)).status == "calibrated"
    write(tmp_path, {"solution/solve.sh": "echo no; exit 1"})
    assert (await calibrated(task)).reason == "its solution script failed: no"


async def test_a_calibration_is_reused_until_the_task_its_judge_or_its_sandbox_changes(tmp_path, monkeypatch):
    task = scripted(tmp_path, wrong=[{"a": F}], right=[{"a": T}])
    first = await calibrated(task)
    assert await calibrated(task) == first and len(runs(task)) == 4
    changes = [
        lambda: write(task.folder, {"hidden/more": ""}),
        lambda: write(task.folder, {"judge.py": SCRIPTED + "# edited"}),
        lambda: monkeypatch.setattr(Bubblewrap, "fingerprint", lambda *_: "upgraded"),
        lambda: [file.write_text("{") for file in (tmp_path / "cache/calibrations").iterdir()],
    ]
    for count, change in enumerate(changes, 2):
        change()
        assert await calibrated(task) == first and len(runs(task)) == 4 * count


async def test_a_fault_that_passes_is_not_remembered(tmp_path):
    task = scripted(tmp_path, wrong=[{"a": F}], right=["fault", {"a": T}])
    assert [(await calibrated(task)).status for _ in range(2)] == ["ungradeable", "calibrated"]


@pytest.mark.parametrize(
    ("wrong", "right", "kept", "is_remembered"),
    [
        (["hang"], [{"a": T, "b": T}], [], True),
        (["hang", {"a": F, "b": T}], [{"a": T, "b": T}], ["b"], True),
        ([{"a": F, "b": T}], [{"a": T, "b": T}, "hang after passing"], ["b"], False),
    ],
    ids=["the bug hangs the tests", "a busy machine", "with gold"],
)
async def test_a_time_out_is_remembered_only_if_the_starting_files_cause_it(
    tmp_path, wrong, right, kept, is_remembered
):
    task = scripted(tmp_path, wrong=wrong, right=right)
    assert (await calibrated(task)).kept == kept
    assert (tmp_path / "cache/calibrations").exists() == is_remembered


@pytest.mark.parametrize(
    ("wrong", "right", "reason"),
    [
        (["hang", {"a": T}], [{"a": T}, "hang after passing"], "no test goes from failing to passing"),
        (["hang"], [{"a": T}, "hang after passing"], "perhaps by chance"),
    ],
)
async def test_a_busy_machine_never_makes_a_task_that_an_empty_patch_resolves(tmp_path, wrong, right, reason):
    calibration = await calibrated(scripted(tmp_path, wrong=wrong, right=right))
    assert calibration.status == "ungradeable" and reason in calibration.reason


async def test_tests_that_barely_fit_their_time_out_are_not_taken_to_fail_at_the_start(tmp_path):
    test = "grep -qx right answer.txt && sleep 1.6 || sleep 60"
    calibration = await calibrated(task_in(tmp_path / "t", test=test, timeout_seconds=3))
    assert calibration.status == "ungradeable" and "timeout_seconds = 3" in calibration.reason


async def test_a_suite_that_gives_no_results_is_not_said_to_fail_any_test(tmp_path):
    task = scripted(tmp_path, wrong=["hang"], right=[{"a": T, "b": T}], odd=[{"b": F}])
    with work_area_for(task) as work_area:
        calibration = await calibrate(work_area, task)
        hung = await grade_patch(work_area, task, calibration, b"")
        partial = await grade_patch(work_area, task, calibration, GOLD.replace("+right", "+odd").encode())
    assert (hung.resolved, hung.failed) == (False, []) and "time-out" in hung.reason
    assert partial.failed == ["b", "a"]


@pytest.mark.parametrize(
    ("on_patch", "on_gold", "resolved", "tried"),
    [
        (["fault"], [{"a": T}], False, ["odd", "right", "odd"]),
        (["fault", {"a": T}], [{"a": T}], True, ["odd", "right", "odd"]),
        (["fault"], ["fault"], None, ["odd", "right"]),
        (["fault", {"a": T}], [{"a": F}], None, ["odd", "right"]),
    ],
)
async def test_a_fault_is_the_arms_only_if_gold_passes_and_it_recurs(
    tmp_path, on_patch, on_gold, resolved, tried
):
    task = scripted(tmp_path, odd=on_patch, right=on_gold)
    with work_area_for(task) as work_area:
        patch = await patch_by(work_area, task, "echo odd >answer.txt")
        grade = await grade_patch(work_area, task, Calibration(status="calibrated", targets=["a"]), patch)
    assert (grade.resolved, grade.score, runs(task)) == (resolved, resolved, tried)
    assert resolved or "out of order" in grade.reason


async def test_a_sandbox_that_does_not_start_leaves_the_grade_missing(tmp_path, monkeypatch):
    task = task_in(tmp_path / "t")
    with work_area_for(task) as work_area:
        calibration = await calibrate(work_area, task)
        monkeypatch.setattr(Bubblewrap, "command", lambda *_: ["/bin/sh", "-c", "echo no namespaces; exit 1"])
        grade = await grade_patch(work_area, task, calibration, task.gold_patch)
    assert (grade.resolved, grade.score, grade.reason) == (
        None,
        None,
        "the sandbox did not start: no namespaces",
    )


def test_a_full_disk_is_an_error_at_whatever_step_it_strikes_and_never_a_verdict(tmp_path):
    files = {
        "repo/data": bytes(range(256)) * 800,
        "hidden/check.sh": "cp data copy && grep -qx right answer.txt",
    }
    task_in(tmp_path / "t", files)
    (disk := tmp_path / "disk").mkdir()
    program = f"""
        import anyio, errno, tempfile
        from harness.grading.calibration import calibrate
        from harness.grading.grade import grade_patch
        from harness.config.protocol import Calibration
        tempfile.tempdir, task = {str(disk)!r}, Task.from_folder(Path({str(tmp_path / "t")!r}))
        async def grade(work_area, task):
            listed = Calibration(status="calibrated", targets=["exit code"])
            return (await grade_patch(work_area, task, listed, task.gold_patch)).resolved
        async def main():
            for free_kb in (*range(20, 800, 70), 3000):
                Path(tempfile.tempdir, "ballast").write_bytes(bytes((4096 - free_kb) * 1024))
                for step in (grade, calibrate):
                    with work_area_for(task, sandbox="none") as work_area:
                        try:
                            print(getattr(found := await step(work_area, task), "status", found))
                        except OSError as error:
                            print(errno.errorcode[error.errno])
        anyio.run(main)
    """
    seen = as_plain_user(program, "--size", 4 * 2**20, "--tmpfs", disk).split()
    assert seen == ["ENOSPC"] * 24 + ["True", "calibrated"]
