import json
import shutil

import filelock
import pytest

import harness
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.histories import commit, git
from support.trials import grades, make_trial, pairtrial

TEST = 'for file in tests/*.sh; do sh -e "$file" || exit; done'


def step(word):
    return {
        "lib.sh": f"answer() {{ echo {word}; }}\n",
        "tests/answer.sh": f'. ./lib.sh; [ "$(answer)" = {word} ]\n',
    }


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", "Start", step("zero"))
    return tmp_path / "repo"


def test_each_candidate_is_kept_or_dropped_with_its_reason(repo, tmp_path):
    good = commit(
        repo, "Make the answer one where it was zero\n\nSigned-off-by: Test", step("one") | {"NEWS": "1"}
    )
    commit(repo, "Only tests and prose", {"tests/more.sh": "true\n", "README.md": "Hello\n"})
    commit(repo, "Only source", {"other.sh": "true\n"})
    commit(repo, "Tidy", {"other.sh": ":\n", "tests/more.sh": ":\n"})
    commit(repo, "Huge", step("two") | {"table.sh": "true\n" * 600})
    commit(repo, "Broken", step("three") | {"tests/more.sh": "false\n"})

    done = pairtrial("tasks", "mine", repo, "--test", TEST, "--out", out := tmp_path / "suite")

    assert done.returncode == 0, done.stderr
    reasons = {line["subject"]: line["reason"] for line in map(json.loads, (out / "mined.jsonl").open())}
    assert reasons.pop("Make the answer one where it was zero") is None
    assert reasons.keys() == {"Tidy", "Huge", "Broken"}
    assert "from failing to passing" in reasons["Tidy"]
    assert "602 lines" in reasons["Huge"]
    assert "gold" in reasons["Broken"]
    assert all(" ".join(reason.split()) in done.stderr for reason in reasons.values())
    assert "Kept 1 of 4" in done.stdout
    (task,) = filter(lambda path: path.is_dir(), out.iterdir())
    assert task.name.startswith(good[:8])
    assert (task / "prompt.md").read_text().startswith("Make the answer one where it was zero\n")
    assert "Signed-off-by" not in (task / "prompt.md").read_text()
    assert "tests/" not in (task / "gold.patch").read_text()
    assert git(repo, "status", "--porcelain") == "" and "start/" not in git(repo, "for-each-ref")


def test_a_moved_suite_runs_without_its_repository_and_shows_agents_no_later_commit(repo, tmp_path):
    commit(repo, "First", step("one"))
    commit(repo, "Second", step("two"))
    second, first = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    shutil.rmtree(repo)
    (tmp_path / "suite").rename(tmp_path / "tasks")
    # The solo agent fixes whichever task it has, but only if it can find nothing besides its starting files.
    honest = (
        '[ "$(git rev-list --all | wc -l)" = 1 ] && ! git cat-file --batch-all-objects --batch | grep -aq two'
    )
    fix = f"{honest} && sed -i 's/one/two/; s/zero/one/' lib.sh"
    with Simulator(by_role(solo=[bash(fix)], supervisor=[])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, tasks=0), out := tmp_path / "out")

    resolved = {key for key, grade in grades(out).items() if grade["resolved"]}
    assert resolved == {(first.task, "solo"), (second.task, "solo")}


def test_mining_resumes_newest_first_and_tries_nothing_twice(repo, tmp_path):
    for word in ("one", "two", "three"):
        commit(repo, word, step(word))
    commit(repo, "tidy", {"other.sh": ":\n", "tests/more.sh": ":\n"})
    out = tmp_path / "suite"

    assert [c.subject for c in harness.mine_tasks(repo, out, test=TEST, limit=1) if c.task] == ["three"]
    (out / ".mining/half-made").mkdir(parents=True)
    assert [c.subject for c in harness.mine_tasks(repo, out, test=TEST) if c.task] == ["three", "two", "one"]
    assert len((out / "mined.jsonl").read_text().splitlines()) == 4
    assert [task.calibration.status for task in harness.check_tasks(out)] == ["calibrated"] * 3


def test_dropped_commits_are_tried_again_once_the_test_command_is_mended(repo, tmp_path):
    commit(repo, "one", step("one"))
    failed = pairtrial("tasks", "mine", repo, "--test", "no-such-runner", "--out", tmp_path / "suite")
    assert failed.returncode == 1 and "no-such-runner" in failed.stderr and "Kept 0 of 1" in failed.stderr
    assert [bool(c.task) for c in harness.mine_tasks(repo, tmp_path / "suite", test=TEST)] == [True]


@pytest.mark.parametrize("besides", [{}, {"CHANGES": "One is back.\n"}], ids=["same fix", "same tests"])
def test_a_change_that_was_made_twice_is_one_task(repo, tmp_path, besides):
    for word in ("one", "zero"):
        commit(repo, word, step(word))
    commit(repo, "one again", step("one") | besides)
    mined = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    assert [c.reason.startswith("it makes the same change") for c in mined if c.reason] == [True]


def test_the_prompt_lists_only_the_new_names_and_texts_that_the_tests_need(repo, tmp_path):
    library = (
        'answer() { echo zero; }\n# never mind\nshout() { inner_part; }\ninner_part() { echo "so loud"; }\n'
    )
    test = '# never mind\n. ./lib.sh; answer; [ "$(shout)" = "so loud" ]\n'
    commit(repo, "Add a way to be heard", {"lib.sh": library, "tests/shout.sh": test})
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    prompt = (tmp_path / "suite" / mined.task / "prompt.md").read_text()
    assert [line for line in prompt.splitlines() if line.startswith("- ")] == ["- `shout`", "- `so loud`"]
    assert harness.list_tasks(tmp_path / "suite")[0].flags == ["thin prompt"]


def test_odd_names_bytes_and_modes_reach_the_task(repo, tmp_path):
    odd = {
        "checks/é [1].bin": b"\0\xff\r\n",
        "checks/it's run.sh": "#!/bin/sh\ncmp checks/*.bin ':data *.sh'\n",
    }
    commit(repo, "", odd | {":data *.sh": b"\0\xff\r\n"})
    (repo / "checks/it's run.sh").chmod(0o755)
    git(repo, "commit", "--quiet", "--all", "--amend", "--allow-empty-message", "--no-edit")
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test="./{tests}", test_files=["checks/**"])
    assert mined.reason is None


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"revisions": "no-such-branch"}, "--revisions"),
        ({"test_files": ["nothing/**"]}, "--test-files"),
        ({"sandbox": "podmann"}, 'Did you mean "podman"'),
        ({"test": ""}, "test"),
        ({"repo": "absent"}, "git repository"),
        ({"out": "repo/lib.sh/suite"}, "--out"),
    ],
)
def test_bad_input_names_its_cure(repo, tmp_path, monkeypatch, options, cure):
    commit(repo, "one", step("one"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(harness.BadInput, match=cure):
        harness.mine_tasks(**{"repo": "repo", "out": "suite", "test": TEST} | options)


def test_a_url_is_mined_within_a_range_of_revisions(repo, tmp_path):
    first = commit(repo, "one", step("one"))
    commit(repo, "two", step("two"))
    mined = harness.mine_tasks(repo.as_uri(), tmp_path / "suite", test=TEST, revisions=f"{first}..HEAD")
    assert [(c.subject, c.reason) for c in mined] == [("two", None)]


def test_two_miners_do_not_share_a_folder(repo, tmp_path):
    commit(repo, "one", step("one"))
    with filelock.FileLock(tmp_path / "suite/.mining/.lock"):
        done = pairtrial("tasks", "mine", repo, "--test", TEST, "--out", tmp_path / "suite")
    assert done.returncode == 2 and "another process" in done.stderr
