"""Test IDs that depend on chance or on the fix's text, against real pytest."""

from harness.grading.calibration import calibrate
from harness.grading.grade import grade_patch
from support.grading import diff, pytest_project
from support.workbench import patch_by, work_area_for

START = "def add(a, b): return a - b\n"
GOLD = 'def add(a, b):\n    """\n    >>> add(1, 1)\n    2\n    """\n    return a + b\n'
TESTS = """
import glob, uuid, pytest
from calc import add

@pytest.mark.parametrize("label", [repr(object())])
def test_address(label): assert add(1, 2) == 3

@pytest.mark.parametrize(("label", "a"), [(uuid.uuid4().hex, 5), (uuid.uuid4().hex, 6)])
def test_chance(label, a): assert add(a, 1) == a + 1

@pytest.mark.parametrize("file", sorted(glob.glob("*.py")))
def test_has_no_tabs(file): assert "\\t" not in open(file).read()
"""


async def test_a_right_fix_needs_neither_golds_luck_nor_its_doctests_nor_its_files(tmp_path):
    gold = diff("calc.py", START, GOLD) + diff("extra.py", "", "x = 1\n")
    files = {"repo/calc.py": START, "hidden/tests/test_it.py": TESTS, "gold.patch": gold}
    task = pytest_project(tmp_path, files, "--doctest-modules --junitxml={junit}")
    with work_area_for(task) as work_area:
        calibration = await calibrate(work_area, task)
        assert calibration.targets == [
            "tests.test_it::test_address[<object object at 0x…>]",
            "tests.test_it::test_chance[…] #1",
            "tests.test_it::test_chance[…] #2",
        ]
        assert (calibration.kept, calibration.flaky) == (["tests.test_it::test_has_no_tabs[calc.py]"], [])
        for body, score in (("b + a", 1), ("(a + b) % 7", 2 / 3)):
            patch = await patch_by(work_area, task, f"sed -i 's/a - b/{body}/' calc.py")
            assert (await grade_patch(work_area, task, calibration, patch)).score == score
