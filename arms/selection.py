"""The base class of arms that keep one of several attempts."""

import re
from typing import Literal

from harness import Agent, Arm, Run, Work


class Selection(Arm):
    """An arm that keeps one of several attempts."""

    choose_by: Literal["visible_test", "judge"] = "visible_test"
    """The first attempt that passes the task's visible test, or a judge model's choice.

    A task that has no visible test goes to the judge.
    """

    async def choose(self, run: Run, rivals: list[Work]) -> Work:
        """Return the attempt to keep, and record the decision. The default is the first that returned."""
        rivals = sorted(rivals, key=lambda work: work.status != "returned")
        judge = None
        if len(rivals) <= 1:
            winner = rivals[0]
            reason = "no other attempt changed anything"
        elif self.choose_by == "visible_test" and run.task.visible_test:
            winner, reason = await _choose_by_test(run.task.visible_test, rivals)
        else:
            diffs = [await work.agent.workspace.diff() for work in rivals]
            judge = run.agent("judge", read_only=True, instructions=run.prompt("judge"))
            index, reason = await _ask_judge(run, judge, diffs)
            winner = rivals[index]
        run.decide("pick", winner.agent.id, by=judge, reason=reason)
        return winner


async def _choose_by_test(test: str, rivals: list[Work]) -> tuple[Work, str]:
    for work in rivals:
        result = await work.agent.workspace.run(test)
        if result.ok:
            return work, "it passes the visible test"
    return rivals[0], "none passes the visible test"


async def _ask_judge(run: Run, judge: Agent, diffs: list[str]) -> tuple[int, str]:
    """Return the index of the chosen diff, and the judge's reply. An unclear judge is asked once more."""
    answer = await judge.ask(run.prompt("candidates", diffs=diffs))
    number = read_choice(answer.text, len(diffs))
    if number is None:
        answer = await judge.ask(run.prompt("choice_again", count=len(diffs)))
        number = read_choice(answer.text, len(diffs))
    index = number - 1 if number else 0
    return index, answer.text


def read_choice(text: str, count: int) -> int | None:
    """Return the number from 1 to `count` that a judge's reply chooses, or None if that is not clear."""
    in_prose = re.findall(r"\b(?:choice|winner|choose|pick|best)\b(?:\W|is|candidate)*(\d{1,9})", text, re.I)
    on_own_line = re.findall(r"^[ #*>`-]*choice\W*(\d{1,9})", text, re.I | re.M)
    mentioned = re.findall(r"(?:candidate\W*|\A\W*(?=\d+\W*\Z))(\d{1,9})", text, re.I)
    if stated := on_own_line or in_prose:
        number = int(stated[-1])
    elif len(set(mentioned)) == 1:
        number = int(mentioned[0])
    else:
        return None
    return number if 1 <= number <= count else None
