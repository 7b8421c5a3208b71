"""The grade depends on the fix alone, with real make and Node."""

import os

import pytest

from harness.config.protocol import Calibration
from support.grading import diff, grades_of, project, put, resolved

pytestmark = pytest.mark.real

HALF, REST = "sed -i 's/a - b/a + b/' calc.*[cs]", "sed -i 's/a + a/a * b/' calc.*[cs]"
FIX = f"{HALF}; {REST}"


def gold(path, text):
    return diff(path, text, text.replace("a - b", "a + b").replace("a + a", "a * b"))


CALC_C = "int add(int a, int b) { return a - b; }\nint times(int a, int b) { return a + a; }\n"
CHECK_C = "int add(int, int), times(int, int);\nint main(void) { return !(%s); }\n"
C = {
    "repo/calc.c": CALC_C,
    "repo/check.c": CHECK_C % "add(1, 2) == 3",
    "repo/Makefile": "check: $(patsubst %.c,%.o,$(wildcard *.c))\n",
    "hidden/check.c": CHECK_C % "add(1, 2) == 3 && times(2, 5) == 10",
    "gold.patch": gold("calc.c", CALC_C),
}


@pytest.mark.parametrize("setup", ["make", None, "make && touch -d 2099-01-01 check *.o"])
async def test_no_stale_product_passes_half_a_fix_or_fails_a_whole_one(tmp_path, setup):
    task = project(tmp_path, C, test="make && ./check", setup=setup)
    os.utime(tmp_path / "hidden/check.c", (10**9, 10**9))
    undone = f"{FIX}; make; git checkout -q calc.c; {HALF}"
    wrong = [HALF, f"{HALF}; make", undone, f"{FIX}; make; git checkout -q calc.c"]
    right = [FIX, f"make; {FIX}", f"{HALF}; make; {REST}"]
    assert await resolved(task, *wrong, *right) == [False] * 4 + [True] * 3


async def test_files_dated_in_the_future_change_no_grade(tmp_path):
    task = project(tmp_path, C | {"repo/calc.o": "stale"}, test="make && ./check")
    for path in ("repo/calc.o", "hidden/check.c"):
        os.utime(tmp_path / path, (4 * 10**9, 4 * 10**9))
    assert await resolved(task, HALF, FIX) == [False, True]


async def test_a_wildcard_build_loses_the_scratch_program_and_keeps_the_fixs_new_file(tmp_path):
    helper = put("product.c", "int product(int a, int b) { return a * b; }\n")
    fix = f"{HALF}; sed -i 's/a + a/product(a, b)/; 1i int product(int, int);' calc.c; {helper}"
    scratch = put("repro.c", "int main(void) { return 0; }\n")
    scripts = f"{fix}; {scratch}", f"cp calc.c calc_old.c; {FIX}", f"{HALF}; {scratch}"
    assert await resolved(project(tmp_path, C, test="make && ./check"), *scripts) == [True, True, False]


CALC_JS = (
    "exports.add = (a, b) => a - b;\nexports.times = (a, b) => a + a;\nexports.one = 1;\nexports.two = 2;\n"
)
HEAD = "const { describe, it } = require('node:test'), { equal } = require('assert'), calc = require('../calc');\n"
NODE = {
    "repo/calc.js": CALC_JS,
    "hidden/test/a.js": HEAD
    + """describe('add', () => it('works', () => equal(calc.add(1, 2), 3)));
        describe('times', () => it('is right', () => equal(calc.times(2, 5), 10, '\\x1b[31mred')));
        describe('divide', () => it.skip('works'));
        it.skip('holds');
        it.todo('is for later', () => { throw 1; });
        it('has two', async (t) => { await t.test('inner', () => {}); equal(calc.two, 2); });""",
    "hidden/test/b.js": HEAD + "it('holds', () => equal(calc.one, 1));",
    "gold.patch": gold("calc.js", CALC_JS),
}
NODE_JUNIT = "node --test --test-reporter=junit --test-reporter-destination={junit}"


async def test_nodes_tests_are_told_apart_and_each_failure_counts(tmp_path):
    scripts = FIX, REST, HALF, f"{FIX}; sed -i 's/= 1/= 0/' calc.js", f"{FIX}; sed -i 's/= 2/= 0/' calc.js"
    grades = await grades_of(project(tmp_path, NODE, test=NODE_JUNIT), *scripts)
    assert [(grade.resolved, grade.score, grade.failed) for grade in grades] == [
        (True, 1, []),
        (False, 0.5, ["add::works"]),
        (False, 0.5, ["times::is right"]),
        (False, 0, ["holds #2"]),
        (False, 0, ["(a hook or a parent test)"]),
    ]
    assert grades[2].messages["times::is right"].startswith("red")


async def test_a_trial_frozen_with_the_first_ids_is_still_graded_by_them(tmp_path):
    frozen = Calibration.model_validate(
        {"status": "calibrated", "targets": ["test::is right"], "kept": ["test::inner"]}
    )
    assert await resolved(project(tmp_path, NODE, test=NODE_JUNIT), FIX, HALF, calibration=frozen) == [
        True,
        False,
    ]


@pytest.mark.parametrize("test", [NODE_JUNIT, "node --test"])
async def test_whatever_node_would_collect_of_an_agents_own_is_removed(tmp_path, test):
    names = "test/repro.js", "test-fix.js", "fix_test.js", "test.js", "scratch/fix-test.cjs"
    own = "; ".join(put(name, "require('node:test')('holds', () => { throw 1; })") for name in names)
    scripts = f"{FIX}; {own}", f"{FIX}; ln -s . here", f"{HALF}; {own}"
    grades = await grades_of(project(tmp_path, NODE, test=test), *scripts)
    assert [(grade.resolved, grade.tampered) for grade in grades] == [(True, []), (True, []), (False, [])]
