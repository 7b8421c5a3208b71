import json

import pytest

import harness
from support.trials import make_task, pairtrial, write

PATCH = """\
diff --git a/CHANGELOG b/CHANGELOG
--- a/CHANGELOG
+++ b/CHANGELOG
@@ -0,0 +1 @@
+Round the total to cents (and only once)
diff --git a/cart.py b/cart.py
--- a/cart.py
+++ b/cart.py
@@ -1,2 +1,3 @@
-def total(prices):
-    return sum(prices) if count > 0 else None
+def total(prices, currency=None):
+    cents = round(sum(prices) * 100)
+    return cents / 100 if count > 0 else "<none>"
"""


@pytest.mark.parametrize(
    ("prompt", "flags"),
    [
        ("Round the total to cents (and only once)", []),
        ("Fixes #123, see https://example.com/a/long/way/to/the/issue", ["thin prompt"]),
        ("Fix it\n\nThe tests rely on these new names and texts:\n\n- `one two three`", ["thin prompt"]),
        ("合計をセント単位に丸める", []),
        ("Add tests to deprecations. Better deprecate streams.", ["thin prompt"]),
        ("Address review comments, update the changelog and fix a typo in it", ["thin prompt"]),
        ("Round the total to whole cents, and add tests for it", []),
        ("Fix the test runner's crash on empty files", []),
        ("The total is off, so use cents=round(sum(prices)*100) there.", ["gives the fix away"]),
        ("The total is off unless it takes `sum(prices) * 100` first.", ["gives the fix away"]),
        ("The total is off by a fraction whenever `count > 0` holds.", []),
        ('The total of an empty cart is `"<none>"` from now on.', []),
        ("Give the total a currency: def total(prices, currency=None)", []),
    ],
)
def test_a_thin_prompt_and_one_that_quotes_the_fix_are_flagged(tmp_path, prompt, flags):
    make_task(tmp_path / "t", {"prompt.md": prompt, "gold.patch": PATCH})
    assert harness.list_tasks(tmp_path)[0].flags == flags


def test_check_shows_each_calibration_and_fails_if_a_task_cannot_be_graded(tmp_path):
    make_task(tmp_path / "good")
    make_task(tmp_path / "no-gold", {"gold.patch": None})
    make_task(tmp_path / "too-easy", {"hidden/check.sh": "true\n"})

    done = pairtrial("tasks", "check", tmp_path)

    assert done.returncode == 1 and "1 of 3 tasks cannot be graded" in done.stderr
    states = [line.split()[:2] for line in done.stdout.splitlines()[:3]]
    assert states == [["good", "calibrated:"], ["no-gold", "uncalibrated:"], ["too-easy", "ungradeable:"]]
    done = pairtrial("tasks", "check", tmp_path, "--id", "g*", "--json")
    assert done.returncode == 0
    assert [len(task["calibration"]["targets"]) for task in json.loads(done.stdout)] == [1]


def test_check_flags_a_task_without_gold_that_every_patch_or_none_would_resolve(tmp_path):
    for name, inside in {"fails": "<failure/>", "passes": "", "skips": "<skipped/>"}.items():
        report = f"""echo '<testcase name="a">{inside}</testcase>' >$1"""
        files = {"task.toml": 'test = "sh check.sh {junit}"', "hidden/check.sh": report, "gold.patch": None}
        make_task(tmp_path / name, files | {"prompt.md": "Make the answer in the file right."})
    assert [task.flags for task in harness.check_tasks(tmp_path)] == [
        [],
        ["an empty patch resolves it"],
        ["1 skipped, such as a: no fix is resolved while any is"],
    ]


def test_a_prompt_cannot_steer_the_terminal(tmp_path):
    make_task(tmp_path / "t", {"prompt.md": "\x1b[2JClear the screen"})
    listing = pairtrial("tasks", "list", tmp_path).stdout
    assert "Clear the screen" in listing and "\x1b" not in listing


def test_the_starter_suite_is_listed_by_its_name(tmp_path):
    write(tmp_path, {"trial.toml": '[tasks]\nsuite = "starter"\n'})
    assert harness.list_tasks("starter") == harness.list_tasks(tmp_path / "trial.toml") != []


def test_a_path_that_is_not_there_is_bad_input(tmp_path):
    done = pairtrial("tasks", "list", tmp_path / "absent")
    assert done.returncode == 2 and "absent: is not there" in done.stderr


@pytest.mark.parametrize(
    "table", ['path = "absent"', 'source = "harbor"\npath = "absent"', 'source = "swebench"']
)
def test_a_sources_complaint_about_its_table_names_the_trial_file(tmp_path, table):
    (trial := tmp_path / "mine.toml").write_text(f"[tasks]\n{table}\n")
    with pytest.raises(harness.BadInput, match=r"mine\.toml: \[tasks\]"):
        harness.list_tasks(trial)
