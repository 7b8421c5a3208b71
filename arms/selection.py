"""The base class of arms that keep one of several attempts."""

from typing import Literal

from harness import Agent, Arm, Run, Work

from .verdicts import StrictVerdicts, read_choice


class Selection(Arm):
    """An arm that keeps one of several attempts."""

    choose_by: Literal["visible_test", "judge"] = "visible_test"
    """The first attempt that passes the task's visible test, or a judge model's choice.

    A task that has no visible test goes to the judge.
    """
    strict_verdicts: StrictVerdicts = True
    """A judge whose choice is hedged, conditional or negated is asked again."""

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
            index, reason = await _ask_judge(run, judge, diffs, self.strict_verdicts)
            winner = rivals[index]
        run.decide("pick", winner.agent.id, by=judge, reason=reason)
        return winner


async def _choose_by_test(test: str, rivals: list[Work]) -> tuple[Work, str]:
    for work in rivals:
        result = await work.agent.workspace.run(test)
        if result.ok:
            return work, "it passes the visible test"
    return rivals[0], "none passes the visible test"


async def _ask_judge(run: Run, judge: Agent, diffs: list[str], strict: bool) -> tuple[int, str]:
    """Return the index of the chosen diff, and the judge's reply. An unclear judge is asked once more."""
    answer = await judge.ask(run.prompt("candidates", diffs=diffs))
    number = read_choice(answer.text, len(diffs), strict)
    if number is None:
        answer = await judge.ask(run.prompt("choice_again", count=len(diffs)))
        number = read_choice(answer.text, len(diffs), strict)
    index = number - 1 if number else 0
    return index, answer.text
