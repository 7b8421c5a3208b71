import pytest

from harness.arms.pipeline import read_plan
from harness.arms.specialists import Specialists
from harness.arms.split import Split
from harness.arms.team import Team
from harness.arms.verdicts import read_verdict
from harness.testing import Reply, bash, try_arm

TASK, TWO_PARTS = "The whole task.", "Shared.\n## Part 1\nAlpha.\n## Part 2\nBeta."
APPROVE, CHANGES = "VERDICT: APPROVE", "b is missing.\nVERDICT: CHANGES"


def test_a_team_plans_codes_reviews_and_mends_and_only_coders_can_edit():
    replies = {
        "planner": [bash("touch planner"), "The plan."],
        "coder.1": [bash("echo A > a"), "A private thought."],
        "coder.2": [bash("touch b")],
        "reviewer": [bash("touch reviewer"), CHANGES, APPROVE],
    }
    result = try_arm(Team(fix_rounds=3), replies, prompt=TASK)

    assert list(result.files) == ["a", "b"]
    assert result.decisions == [("plan", "1"), ("review", "changes"), ("review", "approve")]
    assert result.asked("coder.1") == ["The plan."] and "b is missing." in result.asked("coder.2")[0]
    seen = str([request.body for request in result.requests if request.role == "reviewer"])
    assert "+A" in seen and "private thought" not in seen


@pytest.mark.parametrize(
    ("arm", "readers"),
    [
        (Team(), ["reviewer"]),
        (Specialists(), ["reviewer"]),
        (Team(share_task=False), []),
        (Team(share_task=False, reviewer_sees_task=True, write_tests=True), ["reviewer"]),
    ],
)
def test_the_reviewer_alone_reads_the_task_unless_that_is_turned_off(arm, readers):
    result = try_arm(arm, {"planner": ["The plan."], "reviewer": [APPROVE] * 2}, prompt=TASK)
    roles = ("coder", "implementer", "reviewer")
    assert [role for role in roles if TASK in "".join(result.asked(role)[:1])] == readers


@pytest.mark.parametrize(("strict", "verdict"), [(True, "changes"), (False, "approve")])
def test_a_hedged_approval_is_asked_again(strict, verdict):
    replies = {"reviewer": ["Verdict: passes the old tests but misses requirement 2", "VERDICT: CHANGES"]}
    result = try_arm(Team(fix_rounds=0, strict_verdicts=strict), replies)
    assert result.decisions[-1] == ("review", verdict) and len(result.asked("reviewer")) == 1 + strict


def test_fix_rounds_end_and_no_verdict_is_no_approval():
    result = try_arm(Team(coders=2, share_task=True), {"planner": [TWO_PARTS]}, prompt=TASK)
    assert result.decisions == [("plan", "2"), ("review", "changes"), ("review", "changes")]
    assert [TASK in text for text in result.asked("coder")] == [True] * 3
    assert TASK in result.asked("reviewer")[0]


def test_a_reviewer_writes_acceptance_tests_first_and_still_cannot_change_the_checkout():
    write = bash("ls; echo 'test -e a && echo accepted' > $TMPDIR/accept.sh; cp $TMPDIR/accept.sh .")
    replies = {
        "coder": [bash("touch a")],
        "reviewer": [write, "Ready.", bash("sh $TMPDIR/accept.sh"), APPROVE],
    }
    result = try_arm(Team(write_tests=True), replies)

    roles = [request.role for request in result.requests]
    assert roles == ["planner", "reviewer", "reviewer", "coder", "coder", "reviewer", "reviewer"]
    assert "Read-only file system" in result.requests[2].results[0]
    assert result.requests[-1].results == ["accepted\n"] and list(result.files) == ["a"]
    assert "must add tests" in result.requests[3].body["messages"][0]["content"]


@pytest.mark.parametrize("arm", [Team(), Split(), Specialists()], ids=lambda arm: type(arm).__name__)
def test_a_stopped_run_delivers_its_partial_work(arm):
    def script(request):
        return Reply("A plan.") if request.role == "planner" else bash("touch half")

    result = try_arm(arm, script, budget={"tokens": 4000})
    assert (result.outcome, list(result.files)) == ("budget_exhausted", ["half"])


def test_each_coder_of_a_split_gets_only_its_part_and_a_conflict_is_redone():
    replies = {"planner": [TWO_PARTS], "coder": [bash("echo $RANDOM$RANDOM >> a")]}
    result = try_arm(Split(), replies, prompt=TASK, files={"a": "old\n"})

    assert result.asked("coder.1") == ["Shared.\n## Part 1\nAlpha."]
    assert result.asked("coder.2") == ["Shared.\n## Part 2\nBeta."]
    assert ("conflict", "redo") in result.decisions and len(result.files["a"].splitlines()) == 3


def test_only_the_part_that_conflicts_is_redone():
    replies = {
        "planner": [TWO_PARTS],
        "coder.1": [bash("echo one > a; echo kept > own1")],
        "coder.2": [bash("echo two > a; echo kept > own2")],
        "coder.3": [bash("echo both > a")],
    }
    result = try_arm(Split(), replies, files={"a": "old\n"})

    assert result.files == {"a": "both\n", "own1": "kept\n", "own2": "kept\n"}
    [redo] = result.asked("coder.3")
    assert "were merged: own" in redo and "-old" in redo and "+kept" not in redo


def test_the_task_stands_in_for_an_empty_plan():
    assert try_arm(Split(), {"planner": [" "]}, prompt=TASK).asked("coder") == [TASK]


SUBTASKS = "## Subtask 1: tester\nTest it.\n## Subtask 2: implementer\nBuild it."


def test_a_specialist_who_breaks_the_visible_test_is_retried_with_its_output():
    replies = {
        "planner": [SUBTASKS],
        "implementer.1": [bash("touch broken")],
        "implementer.1.try2": [bash("touch code"), "A private thought."],
        "tester": [bash("cp code test")],
        "reviewer": [APPROVE],
    }
    result = try_arm(Specialists(), replies, visible_test="! ls broken*")

    assert list(result.files) == ["code", "test"]
    assert result.asked("implementer.1.try2")[0].endswith("fails with it:\nbroken")
    assert result.asked("tester") == ["## Subtask 1: tester\nTest it."]
    assert result.decisions == [("plan", "2"), ("review", "approve")]


@pytest.mark.parametrize(
    ("escalation", "answers", "choices", "attempts", "goes_on"),
    [
        ("skip", [], ["skip"], 2, True),
        ("cancel", [], ["cancel"], 2, False),
        ("retry", [], ["retry", "skip"], 4, True),
        ("ask", ["retry", "cancel"], ["retry", "cancel"], 4, False),
    ],
)
def test_a_subtask_that_fails_twice_is_escalated(escalation, answers, choices, attempts, goes_on):
    replies = {"planner": [SUBTASKS], "implementer": ["No way.\n**FAILED**"], "reviewer": [APPROVE]}
    result = try_arm(Specialists(escalation=escalation), replies, answers=answers)

    assert [choice for kind, choice in result.decisions if kind == "escalation"] == choices
    assert len(result.asked("implementer")) == attempts
    assert bool(result.asked("tester")) == bool(result.asked("reviewer")) == goes_on


@pytest.mark.parametrize(
    "plan",
    [
        "## Part 1\nalpha\n## Part 2\nbeta",
        "**Part 1:** alpha\n\n**Part 2:** beta",
        "PART 1 - alpha\r\nPART 1 - beta",
        "### **Subtask #1** alpha\n### **Subtask #2** beta",
        "Part 1 comes first.\nPart 2 follows.\n# Part 1\nalpha\n# Part 2\nbeta",
        '["alpha", "beta"]',
        '```json\n{"parts": [{"brief": "alpha"}, {"brief": "beta"}]}\n```',
        "## Part 1\nalpha\n## Part 2\ngamma\n## Part 3\nbeta",
    ],
)
def test_a_sloppy_plan_is_divided(plan):
    parts = read_plan(plan, most=2)
    assert [("alpha" in part.text, "beta" in part.text) for part in parts] == [(True, False), (False, True)]


@pytest.mark.parametrize("plan", ["1. Do this.\n2. Do that.", "[]", '{"a": 1}', "[" * 9999, "Partly 1"])
def test_a_plan_without_parts_is_one_part(plan):
    assert [part.text for part in read_plan(plan, most=3)] == [plan]


@pytest.mark.parametrize(
    ("review", "verdict"),
    [
        ("Fine.\nVERDICT: APPROVE", "approve"),
        ("**Verdict:** Approved ✅", "approve"),
        ('{"verdict": "approve"}', "approve"),
        ("No changes needed.\n\nLGTM!", "approve"),
        ("APPROVE\nIt needs no changes.", "approve"),
        ("I cannot say VERDICT: APPROVE yet.\n## Verdict\nREQUEST_CHANGES", "changes"),
        ("My verdict is: not approved", "changes"),
        ("It fails.\nChanges requested.", "changes"),
        ("Rejected.", "changes"),
        ("I would approve if it worked.", None),
        ("", None),
        ("VERDICT: CHANGES\n\nOnce that is fixed, my verdict is approve.", "changes"),
        ("**VERDICT: APPROVE**\n\nMy earlier verdict (changes) no longer holds.", "approve"),
    ],
)
def test_a_sloppy_verdict_is_read(review, verdict):
    assert read_verdict(review) == read_verdict(review, strict=True) == verdict


@pytest.mark.parametrize(
    "review",
    [
        "Verdict: passes the old tests but misses requirement 2",
        "Verdict: passes the old tests",
        "VERDICT: APPROVE, provided that the typo is fixed",
        "VERDICT: APPROVE\n\nOnce the test is added.",
        "Verdict: approved with changes",
        "Verdict: approve (conditionally)",
        "Verdict: acceptable only in part",
        "Verdict: acceptance tests fail",
        "Verdict: approve? No.",
        "Verdict: Approved: no",
        "VERDICT: APPROVE or VERDICT: CHANGES",
        "VERDICT: APPROVE/CHANGES",
        "I can't give the verdict approve.",
        "If you add the test, my verdict is approve.",
        "LGTM\nBut requirement 2 is missing.",
    ],
)
def test_a_hedged_conditional_or_negated_approval_is_no_verdict(review):
    assert (read_verdict(review), read_verdict(review, strict=True)) == ("approve", None)


@pytest.mark.parametrize(
    "review",
    [
        "It did not fail.\nVERDICT: APPROVE.",
        "Verdict: approve (no changes needed)",
        "Verdict: PASS - all is met",
    ],
)
def test_a_plain_approval_may_have_other_words_around_it(review):
    assert read_verdict(review, strict=True) == "approve"


def test_a_parts_numbered_sections_stay_with_it():
    first = "## Part 1\n### Part 1.1\nAlpha.\n### Part 1.2\nBeta."
    assert [part.text for part in read_plan(f"{first}\n## Part 2. Gamma", 3)] == [first, "## Part 2. Gamma"]
