"""A set-up that writes other bytes each time must not cost a run its grade, or its record."""

import itertools
import random

import pytest

import harness
from harness.checkout.applying.drift import recorded_tree, refit
from harness.checkout.checkout import check_out
from harness.checkout.starting_files import PatchRejected
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.cuts import killed_copy, line_after, run_of, trial_of
from support.trials import FIX, grades, make_task, make_trial
from support.workbench import contents, sh, starting_files_of

LINES = "".join(f"line {number}\n" for number in range(30))
NOISE = b"\0" + random.Random(1).randbytes(4000)


def built(stamp):
    """The files that one build leaves. Only `source` is the same in every build."""
    return {
        "source": "old\n",
        "text": f"# {stamp}\n{LINES}-- end {stamp}",
        "crlf": f"a\r\n\\ {stamp}\r\nb\r\n",
        "small binary": f"\0{stamp}",
        "large.bin": stamp.encode() + NOISE,
        f"named-{stamp}": stamp,
    }


def patches_of(folder, files, *scripts):
    checkout = check_out(starting_files_of(folder, files))
    trees = [checkout.origin.id]
    for script in scripts:
        sh(checkout.path, script)
        trees.append(checkout.snapshot().id)
    patches = [checkout.starting_files.diff(*trees[step : step + 2], 2**20) for step in range(len(scripts))]
    return patches, contents(checkout.path)


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ("sed -i 's/first/agent/; s/line 15/fixed/' text", "text"),
        ("sed -i 's/first/agent/; 3d; 9a more' text; echo >>text; chmod +x text", "text"),
        ("sed -i s/first/agent/ crlf", "crlf"),
        (": >text", "text"),
        ("rm text", "text"),
        ("rm text; ln -s source text", "text"),
        ("rm text; mkdir text; echo a >text/a", "text/a"),
        ("printf '\\0agent' >'small binary'", "small binary"),
        ("printf '\\0agent' >text", "text"),
        ("echo agent >'small binary'", "small binary"),
        ("printf AGENT 1<>large.bin", "large.bin"),
        ("rm large.bin", "large.bin"),
        ("echo agent >named-first", "named-first"),
        ("rm named-first", "named-first"),
        ("echo agent >named-later", "named-later"),
        (": >named-later", "named-later"),
    ],
)
def test_a_file_that_the_agent_rebuilt_or_removed_is_as_the_agent_left_it(tmp_path, script, path):
    [patch], left = patches_of(tmp_path / "run", built("first"), f"echo new >source; {script}")
    graded = check_out(starting_files_of(tmp_path / "judge", built("later")))

    refitted = refit(graded.starting_files, graded.origin, patch)
    graded.apply(refitted.patch)

    found = contents(graded.path)
    assert (found.get(path), found["source"], refitted.lost) == (left.get(path), ("file", b"new\n"), [])


def test_an_edit_that_lies_clear_of_what_varies_is_kept(tmp_path):
    [patch], _ = patches_of(tmp_path / "run", built("first"), "sed -i 's/line 15/fixed/' text")
    graded = check_out(starting_files_of(tmp_path / "judge", built("later")))
    graded.apply(refit(graded.starting_files, graded.origin, patch).patch)
    assert (graded.path / "text").read_text() == built("later")["text"].replace("line 15", "fixed")


@pytest.mark.parametrize("order", list(itertools.permutations("abc")))
def test_no_line_is_lost_where_set_up_writes_them_in_any_order(tmp_path, order):
    [patch], _ = patches_of(tmp_path / "run", {"names": "a\nb\nc\n"}, "sed -i s/b/B/ names")
    graded = check_out(starting_files_of(tmp_path / "judge", {"names": "\n".join([*order, ""])}))
    graded.apply(refit(graded.starting_files, graded.origin, patch).patch)
    assert sorted((graded.path / "names").read_text().split()) == ["B", "a", "c"]


def test_an_edit_beside_what_varies_leaves_that_as_this_build_has_it(tmp_path):
    [patch], _ = patches_of(tmp_path / "run", built("first"), "sed -i s/a/fixed/ crlf")
    graded = check_out(starting_files_of(tmp_path / "judge", built("later")))
    graded.apply(refit(graded.starting_files, graded.origin, patch).patch)
    assert (graded.path / "crlf").read_bytes() == b"fixed\r\n\\ later\r\nb\r\n"


@pytest.mark.parametrize(
    ("script", "path"), [("sed -i 's/line 1$/fixed/' text", "text"), ("echo more >>large.bin", "large.bin")]
)
def test_a_change_that_cannot_be_recovered_is_named_and_never_guessed(tmp_path, script, path):
    [patch], _ = patches_of(tmp_path / "run", built("first"), script)
    later = starting_files_of(tmp_path / "judge", built("later"))
    assert refit(later, later.tree, patch) == (b"", [path])
    with pytest.raises(PatchRejected, match=path):
        recorded_tree(later, [patch])


def test_a_record_of_several_steps_is_restored_on_another_build(tmp_path):
    scripts = ["echo new >source", "sed -i s/first/agent/ text", "sed -i s/agent/again/ text; rm crlf"]
    patches, left = patches_of(tmp_path / "run", built("first"), *scripts)
    resumed = check_out(starting_files_of(tmp_path / "resume", built("later")))
    resumed.move_to(recorded_tree(resumed.starting_files, patches))
    found = contents(resumed.path)
    assert (found["text"], found["source"], "crlf" in found) == (left["text"], left["source"], False)


GENERATES = {
    "task.toml": 'test = "sh check.sh"\nsetup = "sh generate.sh"\n',
    "repo/generate.sh": "(date +%s%N; cat answer.txt; seq 20; date +%s%N) >generated\n",
    "repo/module.py": "",
}
COMPILES = GENERATES | {"task.toml": 'test = "sh check.sh"\nsetup = "python3 -m compileall -q ."\n'}


@pytest.mark.parametrize(
    ("task", "script", "resolved"),
    [
        (GENERATES, f"{FIX}; sh generate.sh", True),
        (GENERATES, "echo still wrong >answer.txt; sh generate.sh", False),
        (COMPILES, f"{FIX}; echo 'a = 1' >module.py; python3 -m compileall -q .", True),
        (GENERATES, f"{FIX}; sed -i s/wrong/edited/ generated", True),
        (GENERATES, "sed -i s/wrong/edited/ generated", None),
    ],
)
def test_a_grade_does_not_hang_on_which_build_it_is_made_on(tmp_path, task, script, resolved):
    with Simulator(by_role(solo=[bash(script)], supervisor=[])) as server:
        trial = make_trial(tmp_path, server.url, tasks=0)
        make_task(tmp_path / "tasks/t1", task)
        harness.run_trial(trial, tmp_path / "out")
    grade = grades(tmp_path / "out")["t1", "solo"]
    assert grade.get("resolved") is resolved
    assert resolved is not None or "generated, which set-up makes differently" in grade["reason"]


def test_a_run_that_rebuilt_such_a_file_is_resumed_and_not_begun_again(tmp_path):
    seen = []

    def script(request):
        seen.extend(request.results)
        return by_role(solo=[bash(f"{FIX}; sh generate.sh; cat generated"), bash("cat generated")])(request)

    with Simulator(script) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "solo"')
        make_task(tmp_path / "tasks/t1", GENERATES)
        harness.run_trial(trial, tmp_path / "whole")
        cut = line_after(tmp_path / "whole", lambda event: event["event"] == "tool_used")
        killed_copy(tmp_path / "whole", tmp_path / "out", "a", cut)
        report = harness.run_trial(trial, tmp_path / "out")
    assert seen[-1].startswith(f"{seen[0]}\n\n[The run was interrupted")
    assert (report.arms["a"].interrupted.resumes, run_of(report).resolved) == (1, True)
