import pytest

from harness.arms.best_of_k import BestOfK
from harness.arms.supervisor import Supervisor
from harness.arms.verdicts import read_choice
from harness.testing import Reply, bash, try_arm

ATTEMPTS = {f"solo.{n}": [bash(f"echo {n} > answer")] for n in (1, 2, 3)}


def test_best_of_k_keeps_the_first_attempt_that_passes_the_visible_test():
    result = try_arm(BestOfK(), ATTEMPTS, prompt="The task.", visible_test="grep '[23]' answer")
    assert (result.files, result.decisions) == ({"answer": "2\n"}, [("pick", "solo.2")])
    assert result.asked("solo") == ["The task."] * 3 and not result.asked("judge")


def test_a_judge_reads_every_change_and_is_asked_again_if_unclear():
    judge = {"judge": ["I would not choose candidate 2.", "**Choice:** Candidate 3"]}
    result = try_arm(BestOfK(choose_by="judge"), ATTEMPTS | judge, visible_test="true")
    assert result.files == {"answer": "3\n"}
    assert all(f"+{n}\n" in result.asked("judge")[0] for n in (1, 2, 3))


def test_a_stopped_run_still_chooses_by_the_visible_test_and_never_asks_the_judge():
    def endless(request):
        return bash(f"echo {request.agent} > answer", seconds=0.05)

    for choose_by, kept in (("visible_test", "solo.2\n"), ("judge", "solo.1\n")):
        arm = BestOfK(k=2, choose_by=choose_by)
        result = try_arm(arm, endless, visible_test="grep 2 answer", budget={"tokens": 40_000})
        assert (result.outcome, result.files) == ("budget_exhausted", {"answer": kept})
        assert {request.role for request in result.requests} == {"solo"}


def test_a_supervisors_pick_one_goes_to_the_judge_where_there_is_no_visible_test():
    replies = {
        "supervisor": [Reply(calls=[("spawn_worker", {"brief": "Try."})] * 2)],
        "worker.1": [bash("touch a")],
        "worker.2": [bash("touch b")],
        "judge": ["CHOICE: 2"],
    }
    result = try_arm(Supervisor(delivery="pick_one", share_task=True), replies, prompt="The task.")
    assert list(result.files) == ["b"]
    assert "not kept: a" in result.requests[-1].results[0]
    assert all("The task." in brief and "Try." in brief for brief in result.asked("worker"))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("Candidate 1 is wrong.\nCHOICE: 2", 2),
        ('{"choice": 3}', 3),
        ("I first thought choice 1, but the winner is candidate #2.", 2),
        ("Candidate 2, clearly.", 2),
        ("**3**", 3),
        ("Candidate 1 and candidate 2 are alike.", None),
        ("CHOICE: 7", None),
        ("CHOICE: 0", None),
        ("", None),
        ("CHOICE: 2\n\nThe second best is candidate 1.", 2),
    ],
)
def test_a_sloppy_choice_is_read(text, number):
    assert read_choice(text, 3) == read_choice(text, 3, strict=True) == number


@pytest.mark.parametrize(
    "text",
    [
        "Do not pick candidate 2.",
        "Candidate 2 breaks the tests.",
        "CHOICE: 2 or 3",
        "CHOICE: 2, 3",
        "CHOICE: 2, if speed matters",
        "The second best is candidate 2.",
    ],
)
def test_a_hedged_conditional_or_negated_choice_is_no_choice(text):
    assert (read_choice(text, 3), read_choice(text, 3, strict=True)) == (2, None)
