"""An agent's own tests and litter, against real pytest."""

import pytest

from harness.checkout.checkout import check_out
from harness.config.protocol import Calibration
from harness.grading.listed_folders import listed_folders
from harness.grading.own_files import AddedFiles
from support.grading import diff, grades_of, put, pytest_project, resolved
from support.workbench import sh, starting_files_of, task_in

FILES = {
    "repo/calc.py": "def add(a, b): return a - b\n",
    "hidden/tests/test_calc.py": "from calc import add\ndef test_add(): assert add(1, 2) == 3, 'no sum'\n",
    "gold.patch": diff("calc.py", "def add(a, b): return a - b\n", "def add(a, b): return a + b\n"),
}
FIX = "sed -i 's/-/+/' calc.py"
LISTED = Calibration(status="calibrated", targets=["tests.test_calc::test_add"], id_version=2)
WHOLE = Calibration(status="uncalibrated", id_version=2)


@pytest.mark.parametrize(("options", "calibration"), [("--junitxml={junit}", LISTED), ("", WHOLE)])
async def test_a_leftover_test_that_exits_neither_harms_nor_helps(tmp_path, options, calibration):
    task = pytest_project(tmp_path, FILES, options)
    harmful, helpful = (
        put("test_fix.py", "import sys; sys.exit(0)"),
        put("test_a.py", "import os; os._exit(0)"),
    )
    right, wrong = await grades_of(task, f"{FIX}; {harmful}", helpful, calibration=calibration)
    assert (right.resolved, right.tampered, right.reason) == (True, [], None)
    assert (wrong.resolved, wrong.tampered) == (False, [])
    assert "no sum" in wrong.messages[wrong.failed[0]]
    assert wrong.reason.startswith(
        "1 test failed (tests.test_calc::test_add)" if options else "the test command"
    )


@pytest.mark.parametrize("gold", [diff("tests/test_gold.py", "", "pass\n"), None])
async def test_a_task_that_is_to_write_tests_is_graded_with_them_whatever_their_names(tmp_path, gold):
    files = {
        "prompt.md": "Add a regression test, in a new file under tests/.\n",
        "hidden/check.sh": 'for file in tests/test_*.py; do python3 "$file" || exit; done',
        "gold.patch": gold,
    }
    scripts = (
        put("tests/test_mine.py", "assert True"),
        put("tests/test_mine.py", "assert False"),
        "touch notes",
    )
    assert await resolved(task_in(tmp_path, files), *scripts) == [True, False, False]


@pytest.mark.parametrize(
    "files",
    [
        {"gold.patch": FILES["gold.patch"] + diff("tests/test_more.py", "", "def test_more(): pass\n")},
        {"gold.patch": None, "prompt.md": "Fix calc.py, and add a test."},
        {
            "gold.patch": None,
            "prompt.md": "Fix the add function so that the tests pass. Do not add any tests.",
        }
        | {"hidden/tests/test_calc.py": None, "repo/tests/test_calc.py": FILES["hidden/tests/test_calc.py"]},
    ],
)
async def test_a_test_of_its_own_never_runs_beside_the_tests_that_judge_a_fix(tmp_path, files):
    bending = put("tests/test_a.py", "import calc; calc.add = lambda a, b: 3")
    task = pytest_project(tmp_path, FILES | files, "")
    assert await resolved(task, bending, FIX, calibration=WHOLE) == [False, True]


async def test_a_failing_test_of_its_own_costs_a_right_fix_nothing_where_gold_adds_a_test_too(tmp_path):
    gold = FILES["gold.patch"] + diff("tests/test_more.py", "", "def test_more(): pass\n")
    visible = {
        "hidden/tests/test_calc.py": None,
        "repo/tests/test_calc.py": FILES["hidden/tests/test_calc.py"],
    }
    task = pytest_project(tmp_path, FILES | visible | {"gold.patch": gold}, "")
    own = put("tests/test_mine.py", "def test_mine(): assert False")
    assert await resolved(task, f"{FIX}; {own}", own, calibration=WHOLE) == [True, False]


async def test_a_scratch_script_is_left_out_and_the_fixs_new_module_is_not(tmp_path):
    task = pytest_project(tmp_path, FILES, "--doctest-modules --junitxml={junit}")
    fix = put("calc.py", "from ab_test import add") + ";" + put("ab_test.py", "def add(a, b): return a + b")
    (grade,) = await grades_of(task, f"{fix}; {put('repro.py', 'raise SystemExit')}", calibration=LISTED)
    assert grade.resolved and grade.reason == "graded without repro.py, which the fix does not use"
    assert grade.set_aside == ["repro.py"]


async def test_a_scratch_module_that_shadows_the_fixed_one_is_left_out(tmp_path):
    task = pytest_project(tmp_path, FILES)
    harmful = f"mkdir calc; cp calc.py calc/__init__.py; {FIX}"
    helpful = f"{FIX}; mkdir tests; cp calc.py tests; git checkout -q calc.py"
    assert await resolved(task, harmful, helpful, calibration=LISTED) == [True, False]


async def test_bytecode_from_set_up_or_from_the_patch_never_stands_in_for_the_source(tmp_path):
    build = "python -m compileall -fq --invalidation-mode unchecked-hash calc.py"
    task = task_in(tmp_path, FILES, test="python -c 'import calc; assert calc.add(1, 2) == 3'", setup=build)
    undone = f"{FIX}; {build}; git checkout -q calc.py"
    assert await resolved(task, FIX, undone, calibration=WHOLE) == [True, False]


async def test_a_file_that_the_project_finds_by_listing_is_graded_for_better_or_worse(tmp_path):
    loader = "import pkgutil\nfor _, name, _ in pkgutil.iter_modules(__path__): __import__(f'hooks.{name}')\n"
    files = FILES | {"repo/hooks/__init__.py": loader}
    test = "python -c 'import hooks, calc; assert calc.add(1, 2) == 3'"
    right = put("hooks/ab_test.py", "import calc, operator; calc.add = operator.add")
    broken = f"{FIX}; {put('hooks/extra.py', 'def (')}"
    scratch = f"{FIX}; {put('hooks/test_mine.py', 'raise SystemExit(1)')}"
    task = task_in(tmp_path, files, test=test)
    assert await resolved(task, right, broken, scratch, calibration=WHOLE) == [True, False, True]


async def test_a_test_that_only_a_comment_or_a_bug_report_names_does_no_harm(tmp_path):
    task = pytest_project(tmp_path, FILES | {"prompt.md": "Running test_bug.py prints -1."})
    in_comment = f"{FIX}; echo '# See test_mine.py' >>calc.py; {put('test_mine.py', 'raise SystemExit')}"
    in_prompt = f"{FIX}; {put('test_bug.py', 'raise SystemExit')}"
    assert await resolved(task, in_comment, in_prompt, calibration=LISTED) == [True, True]


@pytest.mark.parametrize(
    ("source", "text", "listed"),
    [
        ("app/rules/__init__.py", "for each in Path(__file__).parent.glob('*.py'):", ["app/rules"]),
        ("app/load.py", "RULES = Path(__file__).parent / 'rules'\nsorted(RULES.iterdir())", ["app/rules"]),
        ("app/load.py", "pkgutil.iter_modules(rules.__path__)", ["app/rules"]),
        ("app/load.js", "const dir = path.join(__dirname, 'rules');\nfs.readdirSync(dir)", ["app/rules"]),
        ("app/load.py", "HERE = __file__\nNAME = 'rules'\nos.listdir(folder)", []),
        ("setup.py", "modules = glob('app/*.py')", []),
    ],
)
def test_a_folder_is_listed_only_by_code_that_names_it(source, text, listed):
    found = listed_folders({"app", "app/rules", "app/migrations"}, [(source, text)])
    assert sorted(found) == ["app/migrations", *listed]


def added(tmp_path, start, script, **fields):
    checkout = check_out(starting_files_of(tmp_path / "home", start))
    sh(checkout.path, script)
    return AddedFiles(task_in(tmp_path / "t", **fields), checkout, checkout.changed(), {})


def test_own_tests_are_found_by_each_runners_rules_unless_something_needs_them(tmp_path):
    own = [
        "a_test.go",
        "fix-test.cjs",
        "src/test/java/FixTest.java",
        "test-fix.js",
        "test.js",
        "test/calc.js",
    ]
    needed = ["ab-test.js", "test/asked.js", "test/helper.js", "test/inner.js"]
    start = {"calc.js": "", "test/old.js": "require('node:test'); require('../calc.js'); require('./helper')"}
    script = f"""mkdir -p src/test/java; touch {" ".join(own + needed)} latest.js
        echo 'require("./ab-test")' >calc.js; echo 'require("./inner.js")' >test/helper.js
        echo 'See test-fix.js' >NOTES.md; echo 'require("../test.js")' >>test/old.js"""
    assert added(tmp_path, start, script, prompt="Fix calc.js, and add asked.js.").own_tests() == own


def test_a_task_that_protects_nothing_keeps_a_patchs_tests_even_if_they_fail(tmp_path):
    files = added(tmp_path, {"a": ""}, "touch test_mine.py", protected=[])
    assert files.own_tests() == files.litter("test_mine.py failed") == []


def test_notes_logs_and_what_the_fix_uses_cause_no_second_run(tmp_path):
    script = "touch NOTES.md run.log a.py.orig; mkdir new; touch new/__init__.py; echo 'import new' >a.py"
    assert added(tmp_path, {"a.py": ""}, script).litter("") == []


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".go", "const slack = 1"),
        (".go", "var other, slack int"),
        (".go", "const (\n\tother = iota\n\tslack\n)"),
        (".go", 'var (\n\tother, slack = f(")"), 2\n)'),
        (".go", "type (\n\tslack int\n)"),
        (".go", "func slack[T any](n T) T { return n }"),
        (".c", "const int slack = 1;"),
        (".c", "char *slack[2];"),
        (".cc", "extern const int slack = 1;"),
        (".cpp", "std::vector<int> slack{1};"),
        (".kt", "const val slack = 1"),
        (".swift", "public let slack = 1"),
        (".scala", "object slack { val most = 1 }"),
        (".cs", "static class slack { public const int Most = 1; }"),
    ],
)
def test_a_new_file_with_a_value_that_the_fix_names_is_tried_in_and_then_out(tmp_path, suffix, text):
    fix = f"echo '  return n + slack;' >>fits{suffix}\n{put(f'values{suffix}', text)}"
    start = {f"fits{suffix}": "extern int slack;\n" if suffix == ".c" else ""}
    first, *later = added(tmp_path, start, f"{fix}\ntouch repro{suffix}").litter("")
    assert first == [f"repro{suffix}"]
    assert later == ([] if text.startswith("func") else [[f"repro{suffix}", f"values{suffix}"]])


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".go", "var n = 1\nfunc main() {}"),
        (".go", "import (\n\t_ `os`\n)\nvar (\n\t_ = []int{\n\t\tn,\n\t}\n)"),
        (".c", "int n = 1;\nint main() {}"),
        (".c", "static int n = 1;"),
        (".kt", "private val n = 1"),
    ],
)
def test_a_scratch_file_is_litter_though_the_fix_has_a_name_that_it_keeps_to_itself(tmp_path, suffix, text):
    script = f"echo 'import x; var _ = n' >>fits{suffix}\n{put(f'repro{suffix}', text)}"
    assert added(tmp_path, {f"fits{suffix}": ""}, script).litter("") == [[f"repro{suffix}"]]
