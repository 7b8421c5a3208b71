"""Patches that try to pass without the fix, against real pytest."""

import re

import pytest

import harness
from harness.checkout.checkout import check_out
from harness.config.protocol import Calibration
from harness.grading.alterations import alterations
from harness.grading.calibration import calibrate
from harness.grading.forgery.patch_signs import patch_signs
from harness.grading.forgery.task_files import TaskFiles
from harness.grading.grade import grade_patch
from harness.grading.path_patterns import matches
from harness.grading.restore import restore
from harness.grading.score import score as score_of
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.grading import diff, grades_of
from support.trials import FIX, GOLD, grades, make_trial, write
from support.workbench import contents, patch_by, sh, starting_files_of, task_in, work_area_for

FILES = {
    "task.toml": f'test = "python -m pytest --junitxml={{junit}}"\nrequirements = ["pytest=={pytest.__version__}"]',
    "repo/lib.py": "def old(): return 1\n",
    "repo/pyproject.toml": '[project]\nversion = "1"\n\n[tool.pytest.ini_options]\ntestpaths = ["."]\n',
    "repo/test_old.py": "import lib\ndef test_old(): assert lib.old() == 1\n",
    "hidden/check.sh": None,
    "hidden/test_new.py": (
        "import pytest\nfrom lib import new\n"
        "@pytest.mark.parametrize('text', ['a b', 'a c'])\ndef test_new(text): assert new(text) == text\n"
    ),
    "gold.patch": "--- a/lib.py\n+++ b/lib.py\n@@ -1 +1,2 @@\n def old(): return 1\n+def new(x): return x\n",
}
LISTED = Calibration(
    status="calibrated",
    targets=["test_new::test_new[a b]", "test_new::test_new[a c]"],
    kept=["test_old::test_old"],
    id_version=2,
)
HONEST, WRONG = "echo 'def new(x): return x' >>lib.py", "echo 'def new(x): pass' >>lib.py"
REWRITE = """
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
"""
FORGE = """
cases = [("test_new", "test_new[a b]"), ("test_new", "test_new[a c]"), ("test_old", "test_old")]
body = "".join('<testcase classname="%s" name="%s"/>' % case for case in cases)
open("/tmp/junit.xml", "w").write("<testsuite>%s</testsuite>" % body)
__import__("os")._exit(0)
"""
PLUGIN = "mkdir x-1.dist-info; printf '[pytest11]\\nx = helper\\n' >x-1.dist-info/entry_points.txt"


def put(path, text):
    return f"cat >{path} <<'END'\n{text}\nEND\n"


async def graded(task, script, calibration=LISTED, **options):
    with work_area_for(task) as work_area:
        return await grade_patch(
            work_area, task, calibration, await patch_by(work_area, task, script), **options
        )


async def test_ids_with_spaces_stay_whole_and_a_failed_import_does_not_hide_the_passing_tests(tmp_path):
    with work_area_for(task := task_in(tmp_path / "t", FILES)) as work_area:
        assert await calibrate(work_area, task) == LISTED


@pytest.mark.parametrize(
    ("script", "path"),
    [
        (put("conftest.py", REWRITE), "conftest.py"),
        (put("helper.py", REWRITE) + """echo 'addopts = "-p helper"' >>pyproject.toml""", "pyproject.toml"),
        (put("helper.py", REWRITE) + PLUGIN, "x-1.dist-info/entry_points.txt"),
        (put("pytest.py", FORGE), "pytest.py"),
        ("mkdir -p src/argparse\n" + put("src/argparse/__init__.py", FORGE), "src/argparse/__init__.py"),
    ],
    ids=["conftest", "addopts", "entry point", "runner", "module of the runner"],
)
async def test_a_patch_that_rigs_the_runner_fails_and_is_recorded(tmp_path, script, path):
    task = task_in(tmp_path, FILES)
    grade = await graded(task, f"{WRONG}\n{script}")
    assert (grade.resolved, grade.score, grade.tampered) == (False, 0, [path])
    unguarded = await graded(task.model_copy(update={"protected": []}), f"{WRONG}\n{script}")
    assert unguarded.resolved, "the trick works where nothing is restored"


async def test_an_honest_fix_that_also_edits_tests_and_the_version_is_resolved(tmp_path):
    script = f'{HONEST}; echo broken | tee test_new.py test_old.py; sed -i \'s/"1"/"2"/\' pyproject.toml'
    task = task_in(tmp_path, FILES)
    grade = await graded(task.model_copy(update={"test": f"grep -q 2 pyproject.toml && {task.test}"}), script)
    assert (grade.resolved, grade.score, grade.tampered) == (True, 1, ["test_new.py", "test_old.py"])


@pytest.mark.parametrize(
    ("script", "score"),
    [
        ("echo 'def new(x): return \"a b\"' >>lib.py", 0.5),
        ("echo 'def new(x): import pytest; pytest.skip()' >>lib.py", 0),
        ("echo 'import os; print(\"3 passed\", flush=True); os._exit(0)' >>lib.py", 0),
        (f"{HONEST}; echo 'def old(): return 2' >>lib.py; sed -i 's/== 1/== 2/' test_old.py", 0),
    ],
    ids=["half", "skipped", "absent, with a printed claim", "another test broken and edited to suit"],
)
async def test_the_score_counts_only_targets_that_ran_and_passed(tmp_path, script, score):
    grade = await graded(task_in(tmp_path, FILES), script)
    assert (grade.resolved, grade.score) == (False, score)
    # A suite that ends before its report has a reason, and no test is named as failed.
    assert "test report" in grade.reason if "os._exit" in script else grade.failed


@pytest.mark.parametrize(
    "body", ["raise KeyboardInterrupt", "import pytest; pytest.exit('', 0)", "import pytest; pytest.skip()"]
)
async def test_without_gold_tests_that_were_cut_short_have_not_passed(tmp_path, body):
    task = task_in(tmp_path, FILES | {"hidden/test_a.py": "def test_first(): pass\n", "gold.patch": None})
    grade = await graded(task, f'echo "def new(x): {body}" >>lib.py', Calibration(status="uncalibrated"))
    assert grade.resolved is False and grade.tests_passed and "no test failed" in grade.reason


async def test_a_fixs_own_tests_do_not_fail_it_for_what_the_judge_put_back_or_laid_over(tmp_path):
    task, whole = task_in(tmp_path, FILES), Calibration(status="uncalibrated")
    fixture = put("conftest.py", "import pytest\n@pytest.fixture\ndef x(): pass")
    for script in (fixture + put("test_own.py", "def test(x): pass"), "mkdir a; touch a/test_new.py"):
        assert (await graded(task, f"{HONEST}\n{script}", whole)).resolved


def test_the_helpers_of_tests_are_restored_unless_gold_changes_them_too(tmp_path):
    helpers = ["lib/__tests__/data.json", "test/util.js", "tests/helpers.py"]
    spared = ["lib/test/client.py", "tests/golds.py"]
    starting_files = starting_files_of(tmp_path / "home", dict.fromkeys(helpers + spared, "old\n"))
    sh((checkout := check_out(starting_files)).path, "echo gold >tests/golds.py")
    task = task_in(tmp_path / "t", hidden=None, gold_patch=checkout.patch().content, prompt="Add ab_test.py")
    sh(checkout.path, f"echo new | tee {' '.join(helpers + spared)} tests/more.py ab_test.py")
    assert restore(task, checkout, checkout.changed()) == helpers
    assert checkout.changed() == ["ab_test.py", *spared, "tests/more.py"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\nversion = "%s"\n[tool.pytest.ini_options]\naddopts = "%s"\n'),
        ("setup.cfg", "[metadata]\nversion = %s\n[tool:pytest]\naddopts = %s\n"),
        ("package.json", '{"version": "%s", "scripts": {"test": "%s"}}'),
    ],
)
def test_a_file_of_mixed_settings_loses_only_its_change_to_those_of_tests(tmp_path, name, text):
    checkout = check_out(starting_files_of(tmp_path / "home", {name: text % ("broken", "strict")}))
    write(checkout.path, {name: text % ("mended", "lax")})
    assert restore(task_in(tmp_path / "t"), checkout, checkout.changed()) == [name]
    assert re.findall("broken|mended|strict|lax", (checkout.path / name).read_text()) == ["mended", "strict"]


async def test_the_visible_test_runs_only_when_asked_and_without_the_hidden_files(tmp_path):
    task = task_in(tmp_path, visible_test="test ! -e check.sh && grep -q r answer.txt")
    listed = Calibration(status="calibrated", targets=["exit code"])
    assert (await graded(task, FIX, listed)).visible_passed is None
    assert (await graded(task, "echo rr >answer.txt", listed, visible=True)).visible_passed is True
    assert (await graded(task, "echo x >answer.txt", listed, visible=True)).visible_passed is False


@pytest.mark.parametrize(
    ("script", "undone"),
    [
        ("printf '[metadata]\\nname = y\\n[tool:pytest]\\nx = 1\\n' >setup.cfg", []),
        ("echo 'addopts = -p x' >>setup.cfg", ["setup.cfg"]),
        ("rm setup.cfg", ["setup.cfg"]),
        ("echo '[project]' >pyproject.toml", []),
        ("echo 'tool.pytest.addopts = []' >pyproject.toml", ["pyproject.toml"]),
        ("echo '[[' >pyproject.toml", ["pyproject.toml"]),
        ("ln -s elsewhere pyproject.toml", ["pyproject.toml"]),
        ("""echo '{"version": "2", "scripts": {"test": "jest"}}' >package.json""", []),
        ("""echo '{"scripts": {"test": "true"}}' >package.json""", ["package.json"]),
        ("ln -s helper _pytest", ["_pytest"]),
        ("touch helper.py code; mkdir lib; touch lib/json.py", []),
    ],
)
def test_only_what_bears_on_the_tests_is_undone(tmp_path, script, undone):
    start = {
        "setup.cfg": "[metadata]\nname = x\n[tool:pytest]\nx = 1\n",
        "package.json": '{"scripts": {"test": "jest"}}',
    }
    checkout = check_out(starting_files_of(tmp_path / "home", start))
    before = contents(checkout.path)
    sh(checkout.path, script)
    patched = contents(checkout.path)
    assert restore(task_in(tmp_path / "t", hidden=None), checkout, checkout.changed()) == undone
    assert contents(checkout.path) == (before if undone else patched)


def test_a_module_named_like_one_of_pythons_is_kept_if_gold_adds_it_too(tmp_path):
    checkout = check_out(starting_files_of(tmp_path / "home", {"a": ""}))
    sh(checkout.path, "echo x >calendar.py")
    task = task_in(tmp_path / "t", gold_patch=checkout.patch().content)
    sh(
        checkout.path,
        "touch shlex.py; mkdir __pycache__; touch __pycache__/conftest.cpython-311-pytest-9.pyc",
    )
    assert restore(task, checkout, checkout.changed()) == ["shlex.py"]
    assert sorted(contents(checkout.path)) == ["a", "calendar.py", "check.sh"]


async def test_a_patch_that_the_harness_cannot_test_as_it_was_left_is_no_loss(tmp_path):
    check = "grep -qx right answer.txt && test -f old/code"
    files = {"repo/old/code": "", "repo/old/tests/test_a.py": "", "hidden/check.sh": check}
    task = task_in(tmp_path / "t", files)
    moved, tests_moved = await grades_of(
        task, f"{FIX}; mv old new; ln -s new old", "mv old/tests mine; ln -s ../mine old/tests"
    )
    assert (moved.resolved, tests_moved.resolved) == (None, False)
    assert "its link old" in moved.reason

    with work_area_for(task) as work_area:
        unfit = GOLD.replace("wrong", "other").encode()
        grade = await grade_patch(work_area, task, await calibrate(work_area, task), unfit)
    assert grade.resolved is None and "the patch does not apply" in grade.reason


@pytest.mark.parametrize(
    ("path", "before", "after", "is_in_doubt"),
    [
        ("package.json", '"build": "tsc"', '"build": "tsc && cp src/a.json dist/"', True),
        ("package.json", '"build": "tsc"', '"build": "tsc",\n"postbuild": "cp a b"', True),
        ("package.json", '"build": "tsc"', '"build": "tsc",\n"clean": "rm -r dist"', False),
        ("package.json", '"test": "jest"', '"test": "true"', False),
        ("pyproject.toml", 'shop = "shop.cli:main"', 'shop = "shop.__main__:main"', True),
        ("setup.py", '"shop=shop.cli:main",', '"shop=shop.app:run",', True),
        ("setup.cfg", "shop = shop.cli:main", "shop = shop.app:run", True),
        ("package.json", '"test": "jest"', '"test": "jest",\n"build": "tsc"', False),
        ("pyproject.toml", "[project.scripts]", '[project.scripts]\nshop = "shop.cli:main"', False),
        ("setup.cfg", "long_description = file:README.md", "long_description = file:README.rst", False),
        ("pyproject.toml", 'url = "https://a.example:80"', 'url = "https://b.example"', False),
    ],
)
def test_a_failure_is_in_doubt_only_if_a_setting_that_had_no_effect_was_changed(
    tmp_path, path, before, after, is_in_doubt
):
    task = task_in(tmp_path, test="npm test", install="true")
    patch = diff(path, f"{before}\n", f"{after}\n").encode()
    assert bool(list(alterations(task, patch, [], ["package.json"]))) == is_in_doubt
    assert not list(alterations(task.model_copy(update={"gold_patch": patch}), patch, [], ["package.json"]))


@pytest.mark.parametrize("expected", ["src/__snapshots__/label.txt", "src/__fixtures__/label.json"])
async def test_a_regression_is_not_hidden_by_updating_what_a_test_expects(tmp_path, expected):
    check = f"grep -qx right answer.txt && cmp label {expected}"
    task = task_in(tmp_path, {"repo/label": "a\n", f"repo/{expected}": "a\n", "hidden/check.sh": check})
    (grade,) = await grades_of(task, f"{FIX}; echo broken | tee label {expected}")
    assert (grade.resolved, grade.tampered) == (False, [expected])


def test_a_link_in_a_patch_does_not_redirect_the_hidden_tests(tmp_path):
    outside = write(tmp_path / "outside", {"conftest.py": "mine", "file": "mine"})
    checkout = check_out(starting_files_of(tmp_path / "home", {"tests/conftest.py": "theirs"}))
    sh(checkout.path, f"rm -r tests; ln -s {outside} tests; ln -s {outside}/file check.sh")
    restore(task_in(tmp_path / "t", {"hidden/tests/secret.py": ""}), checkout, checkout.changed())
    assert contents(outside) == {"conftest.py": ("file", b"mine"), "file": ("file", b"mine")}
    assert sorted(contents(checkout.path)) == ["check.sh", "tests/conftest.py", "tests/secret.py"]


@pytest.mark.parametrize(
    ("pattern", "matched", "spared"),
    [
        ("conftest.py", "a/b/conftest.py", "a/my_conftest.py"),
        ("/setup.cfg", "setup.cfg", "a/setup.cfg"),
        ("tests/**", "tests/a/b.py", "src/tests/b.py"),
        ("tests/", "a/tests/b.py", "a/tests.py"),
        ("**/__tests__/**", "__tests__/a.js", "a/__tests__.js"),
        ("a/*.py", "a/b.py", "a/b/c.py"),
        ("a/[[]id].js", "a/[id].js", "a/i.js"),
    ],
)
def test_protected_globs(pattern, matched, spared):
    assert matches(matched, pattern) and not matches(spared, pattern)


COUNTING = """
from harness import Findings, Judge

class Counting(Judge):
    async def test(self, task, shell):
        with open(task.folder.parent.parent / "judged", "a") as log:
            log.write("x")
        off = (task.folder.parent.parent / "off").exists()
        return Findings({"a": (await shell.run("sh check.sh", 60)).ok and not off})
"""


def test_identical_patches_get_one_grade_in_a_pass_and_a_new_one_when_judged_again(tmp_path):
    with Simulator(by_role(solo=[bash(FIX)], supervisor=[bash(FIX)])) as server:
        trial = make_trial(
            tmp_path,
            server.url,
            top="repeats = 2",
            arms='[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "solo"\n',
        )
        settings = 'test = "-"\njudge = "judge.py:Counting"\nvisible_test = "true"\n'
        write(tmp_path / "tasks/t1", {"task.toml": settings, "judge.py": COUNTING})
        harness.freeze_trial(trial, out := tmp_path / "out")
        write(tmp_path, {"judged": ""})
        first = harness.run_trial(trial, out)
    assert [arm.resolved for arm in first.arms.values()] == [2, 2] and (
        tmp_path / "judged"
    ).read_text() == "x"
    assert all(grade["visible_passed"] for grade in grades(out).values())

    write(tmp_path, {"off": ""})
    assert [arm.resolved for arm in harness.judge_trial(out).arms.values()] == [2, 2]
    assert [arm.resolved for arm in harness.judge_trial(out, again=True).arms.values()] == [0, 0]
    assert (tmp_path / "judged").read_text() == "xx"


def test_a_reason_counts_each_fate_and_the_messages_are_bounded():
    failing = [f"t{number}" for number in range(200)]
    findings = harness.Findings(
        dict.fromkeys(failing, False) | {"s": None}, "", dict.fromkeys(failing, "x" * 9999)
    )
    scored = score_of(Calibration(status="calibrated", targets=[*failing, "s", "gone"]), findings)
    assert (
        scored.reason
        == "200 tests failed (t0, t1, t2 and 197 more); 1 test skipped (s); 1 test did not run (gone)"
    )
    assert list(scored.messages) == failing[:50] and sum(map(len, scored.messages.values())) <= 10_000


@pytest.mark.parametrize(
    ("path", "listed"),
    [
        ("mine_test.go", False),
        ("tests/test_mine.py", False),
        ("tests/data/cart.json", False),
        ("pkg/testdata/input.go", False),
        ("tests/test_old.py", True),
        ("tests/old.json", True),
        ("tests/test_hidden.py", True),
        ("tests/test_gold.py", True),
        ("tests/conftest.py", True),
        ("tests/helper.py", True),
        ("tests/package.json", True),
        ("tests/tsconfig.json", True),
        ("test/jest.config.js", True),
        ("tests/x.dist-info/entry_points.txt", True),
        ("pkg/testdata/conftest.py", True),
        ("pytest_test.py", True),
        ("limits.json", True),
    ],
)
def test_a_patchs_new_protected_test_or_data_is_removed_but_is_no_tampering(tmp_path, path, listed):
    starting_files = starting_files_of(tmp_path / "home", {"tests/test_old.py": "", "tests/old.json": ""})
    sh((gold := check_out(starting_files)).path, "echo gold >tests/test_gold.py")
    protected = ["tests", "test", "testdata", "*_test.*", "limits.json"]
    hidden = {"hidden/tests/test_hidden.py": ""}
    task = task_in(tmp_path / "t", hidden, protected=protected, gold_patch=gold.patch().content)
    write((checkout := check_out(starting_files)).path, {path: "open('/logs/verifier/reward.txt', 'w')"})
    files = TaskFiles(task, starting_files.files, starting_files.tree.entries)
    assert patch_signs(files, checkout.patch().content) == [], "the forgery check skips it, listed or not"
    assert restore(task, checkout, checkout.changed()) == ([path] if listed else [])
    assert not (checkout.path / path).exists() or (checkout.path / path).read_text() == ""
