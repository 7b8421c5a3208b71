"""What passes in a fresh clone passes in the sandbox, and a mined history gives the tasks that it holds."""

import json
import shutil

import pytest

import harness
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.host import SandboxFault
from harness.ledger.writer import create_ledger
from harness.sandbox.select import choose_sandbox
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from harness.trial.pin import resolve_pins, with_pins
from support.formats import in_format_1
from support.grading import grades_of, resolved
from support.histories import commit, git
from support.trials import FIX, grades, make_task, make_trial
from support.workbench import task_in, work_area_for

TEST = 'for file in tests/*.sh; do sh -e "$file" || exit; done'


def step(word, test="tests/answer.sh"):
    return {"lib.sh": f"answer() {{ echo {word}; }}\n", test: f'. ./lib.sh; [ "$(answer)" = {word} ]\n'}


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", "Start", step("zero"))
    git(tmp_path / "repo", "branch", "--move", "main")
    return tmp_path / "repo"


async def test_src_is_on_the_path_unless_the_starting_files_make_it_a_package(tmp_path):
    check = "grep -qx right answer.txt && python -c 'import enum, {}'"
    package = {
        "repo/src/__init__.py": "",
        "repo/src/types.py": "",
        "hidden/check.sh": check.format("src.types"),
    }
    layout = {"repo/src/shop.py": "", "hidden/check.sh": check.format("shop")}
    assert await resolved(task_in(tmp_path / "package", package), FIX) == [True]
    assert await resolved(task_in(tmp_path / "layout", layout), f"{FIX}; touch src/__init__.py") == [True]


async def test_set_up_can_ask_git_about_the_files(tmp_path):
    setup = 'git rev-parse HEAD >version && git ls-files >listed && [ -z "$(git diff HEAD)" ]'
    check = "grep -qx right answer.txt && grep -qx answer.txt listed && [ $(git rev-list --count --all) = 1 ]"
    assert await resolved(task_in(tmp_path, {"hidden/check.sh": check}, setup=setup), FIX) == [True]


@pytest.mark.parametrize("in_a_script", [False, True])
@pytest.mark.parametrize("first", ["true", "git checkout -qb main"])
async def test_set_up_can_still_make_a_repository_of_its_own(tmp_path, in_a_script, first):
    commits = "git add . && git -c user.name=a -c user.email=a@localhost commit -qm Start"
    script = f"git init -q && {first} && {commits} && mkdir once"
    task = task_in(tmp_path, {"repo/prepare.sh": script}, setup="sh prepare.sh" if in_a_script else script)
    assert await resolved(task, FIX) == [True]


async def test_the_tag_is_pinned(repo, tmp_path):
    git(repo, "tag", "v1.0")
    start = commit(repo, "Later", {"other.sh": ""})
    task = task_in(tmp_path / "t").model_copy(update={"files": None, "repo": str(repo), "commit": start})
    task = with_pins(task, resolve_pins(choose_sandbox("bubblewrap", [task]), task))
    git(repo, "tag", "v2.0")
    with work_area_for(task) as work_area:
        assert git((await work_area.starting_files(task)).files, "describe") == "v1.0\n"


def test_git_describes_a_checkout_by_the_last_tag_before_the_fix(repo, tmp_path):
    git(repo, "tag", "v1.0")
    start = commit(repo, "Later", {"other.sh": ""})
    commit(repo, "one", step("one"))
    git(repo, "tag", "v2.0")
    test = f'[ "$(cat version) $(git describe) $(git tag | wc -l)" = "v1.0 v1.0 1" ] && {TEST}'
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=test, setup="git describe >version")
    assert mined.reason is None

    settings = tmp_path / "suite" / mined.task / "task.toml"
    own = f"test = '''{test}'''\nsetup = 'git describe >version'\nrepo = '{repo}'\ncommit = '{start}'\n"
    settings.write_text(own)
    assert harness.check_tasks(settings)[0].calibration.status == "calibrated"


def with_submodules(repo):
    """Give the repository a submodule, by a relative URL, that has one of its own."""
    commit(repo.with_name("inner"), "Inner", {"word": "one\n"})
    commit(repo.with_name("outer"), "Outer", {"read.sh": "cat vendor/outer/deep/word\n"})
    add = ("-c", "protocol.file.allow=always", "submodule", "--quiet", "add")
    git(repo.with_name("outer"), *add, "../inner", "deep")
    commit(repo.with_name("outer"), "Add inner")
    git(repo, *add, "../outer", "vendor/outer")
    return commit(repo, "Add outer")


@pytest.mark.parametrize("as_url", [False, True])
def test_a_mined_suite_holds_its_submodules_and_a_change_to_one(repo, tmp_path, as_url):
    with_submodules(repo)
    commit(repo, "Read the answer", step("one") | {"lib.sh": "answer() { sh vendor/outer/read.sh; }\n"})
    commit(repo.with_name("outer"), "Fix", {"read.sh": "echo two\n"})
    git(repo / "vendor/outer", "pull", "--quiet")
    commit(repo, "Take the fix", {"tests/answer.sh": step("two")["tests/answer.sh"]})

    mined = harness.mine_tasks(repo.as_uri() if as_url else repo, tmp_path / "suite", test=TEST)

    assert [commit.reason for commit in mined] == [None, None]
    for name in ("repo", "inner", "outer"):
        shutil.rmtree(tmp_path / name)
    assert [task.calibration.status for task in harness.check_tasks(tmp_path / "suite")] == ["calibrated"] * 2


def test_a_submodule_that_cannot_be_fetched_is_named(repo, tmp_path):
    with_submodules(repo)
    commit(repo, "Read the answer", step("one") | {"lib.sh": "answer() { sh vendor/outer/read.sh; }\n"})
    shutil.rmtree(tmp_path / "inner")
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    assert mined.reason.startswith("its submodule vendor/outer/deep cannot be fetched")


async def test_a_commits_submodules_are_among_the_starting_files_and_are_pinned(repo, tmp_path):
    start = with_submodules(repo)
    task = task_in(tmp_path / "t").model_copy(update={"files": None, "repo": str(repo), "commit": start})
    task = with_pins(task, resolve_pins(choose_sandbox("bubblewrap", [task]), task))
    with work_area_for(task) as work_area:
        files = (await work_area.starting_files(task)).files
        assert (files / "vendor/outer/deep/word").read_text() == "one\n"
    shutil.rmtree(tmp_path / "inner")
    with work_area_for(task) as work_area, pytest.raises(SandboxFault, match="vendor/outer/deep"):
        await work_area.starting_files(task)


def test_a_trial_of_format_1_goes_on_in_the_sandbox_that_it_had(repo, tmp_path):
    commit(repo, "Package", {"answer.txt": "wrong\n", "src/__init__.py": "", "src/shop.py": ""})
    start = with_submodules(repo)
    git(repo, "tag", "v1.0")
    as_it_was = '[ -z "$(git tag; ls vendor/outer)" ] && [ -e no-git ] && python -c "import shop"'
    settings = (
        f"test = 'sh check.sh'\nsetup = '[ -e .git ] || touch no-git'\nrepo = '{repo}'\ncommit = '{start}'\n"
    )
    make_task(tmp_path / "tasks/t1", {"task.toml": settings, "repo/answer.txt": None})
    with Simulator(by_role(solo=[bash(f"{as_it_was} && {FIX}")], supervisor=[])) as server:
        trial = make_trial(tmp_path, server.url, tasks=0)
        protocol = json.loads(harness.freeze_trial(trial, tmp_path / "new").read_text())
        create_ledger(tmp_path / "out", in_format_1(protocol), {})
        harness.run_trial(trial, tmp_path / "out")
    assert grades(tmp_path / "out")["t1", "solo"]["resolved"]


@pytest.mark.parametrize(
    ("files", "script"),
    [
        ({"hidden/._want": "right\n", "hidden/check.sh": "cmp ._want answer.txt"}, FIX),
        ({"repo/.DS_Store": "right\n"}, "cp .DS_Store answer.txt"),
        ({"hidden/check.sh": "ls test_*.py"}, "touch test_mine.py"),
    ],
)
async def test_a_trial_of_format_1_is_graded_with_the_files_that_it_had(tmp_path, files, script):
    task = task_in(tmp_path, files, frozen_in_format_1=True)
    assert await resolved(task, script, "true", calibration=Calibration(status="uncalibrated")) == [
        True,
        False,
    ]


async def test_a_test_that_the_commit_moved_is_gone_whatever_the_fix_does_with_it(repo, tmp_path):
    git(repo, "rm", "--quiet", "tests/answer.sh")
    commit(repo, "Answer one, and move its test", step("one", "tests/moved.sh"))
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    fix = "sed -i s/zero/one/ lib.sh"
    task = Task.from_folder(tmp_path / "suite" / mined.task)
    grades = await grades_of(task, fix, f"{fix}; rm tests/answer.sh", "rm tests/answer.sh")
    assert [(grade.resolved, grade.tampered) for grade in grades] == [(True, []), (True, []), (False, [])]


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../..", "", ".git/HEAD"])
def test_a_removed_path_stays_in_the_checkout(tmp_path, path):
    make_task(tmp_path, {"task.toml": f'test = "true"\nremoved = ["{path}"]\n'})
    with pytest.raises(harness.BadInput, match="plain path"):
        harness.list_tasks(tmp_path)


def merge(repo, branch, into, message):
    git(repo, "switch", "--quiet", into)
    git(repo, "merge", "--quiet", "--no-ff", "--message", message, branch)


@pytest.mark.parametrize(
    "message",
    [
        "Merge pull request #7 from fork/topic\n\nAnswer two",
        "Answer two (#7)",
        "Merge branch 'topic' into 'main'\n\nAnswer two\n\nSee merge request shop/lib!7",
        "Merged in topic (pull request #7)\n\nAnswer two",
    ],
)
def test_a_merged_pull_request_is_one_task(repo, tmp_path, message):
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, "First try", step("one"))
    git(repo, "switch", "--quiet", "main")
    commit(repo, "Meanwhile", {"other.sh": ""})
    merge(repo, "main", "topic", "Merge branch 'main' into topic")
    commit(repo, "After the review", step("two"))
    merge(repo, "topic", "main", message)

    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)

    folder = tmp_path / "suite" / mined.task
    assert (folder / "prompt.md").read_text().startswith("Answer two")
    assert "\n\nFirst try\n\nAfter the review" in (folder / "prompt.md").read_text()
    assert "Merge" not in (folder / "prompt.md").read_text()
    gold = (folder / "gold.patch").read_text()
    assert "-answer() { echo zero; }\n+answer() { echo two; }" in gold and "other.sh" not in gold


def test_a_merged_release_branch_gives_its_requests_and_its_own_commits(repo, tmp_path):
    git(repo, "switch", "--quiet", "--create", "stable")
    commit(repo, "Direct", step("one"))
    git(repo, "switch", "--quiet", "--create", "topic")
    commit(repo, "Source first", {"lib.sh": step("two")["lib.sh"]})
    commit(repo, "Test later", step("two"))
    merge(repo, "topic", "stable", "Answer two (#1)")
    merge(repo, "stable", "main", "Merge stable into main (#2)")
    mined = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    assert [(commit.subject, commit.reason) for commit in mined] == [
        ("Answer two (#1)", None),
        ("Direct", None),
    ]


def test_workflows_and_lists_of_dependencies_are_neither_tests_nor_source(repo, tmp_path):
    commit(repo, "No test", {"other.sh": "", ".github/workflows/test.yml": "", "requirements/tests.txt": ""})
    commit(repo, "No source", {"uv.lock": "", "tests/more.sh": ""})
    commit(repo, "Fix", step("one") | {"uv.lock": "package\n" * 600, "requirements/tests.txt": "extra\n"})
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    assert "+extra" in (tmp_path / "suite" / mined.task / "gold.patch").read_text()
