"""Choosing one among rival attempts."""

import re
from typing import Literal

from harness import Arm, Run, Work


class Selection(Arm):
    """An arm that keeps one of several attempts."""

    choose_by: Literal["visible_test", "judge"] = "visible_test"
    """The first attempt that passes the task's visible test, or a judge model's choice.

    A task that has no visible test goes to the judge.
    """

    async def choose(self, run: Run, rivals: list[Work]) -> Work:
        rivals = sorted(rivals, key=lambda work: work.status != "returned")
        judge, winner, reason = None, rivals[0], "no other attempt changed anything"
        if len(rivals) > 1 and self.choose_by == "visible_test" and run.task.visible_test:
            reason = "none passes the visible test"
            for work in rivals:
                if (await work.agent.workspace.run(run.task.visible_test)).ok:
                    winner, reason = work, "it passes the visible test"
                    break
        elif len(rivals) > 1:
            diffs = [await work.agent.workspace.diff() for work in rivals]
            judge = run.agent("judge", read_only=True, instructions=run.prompt("judge"))
            reason = (await judge.ask(run.prompt("candidates", diffs=diffs))).text
            if (number := read_choice(reason, len(rivals))) is None:
                reason = (await judge.ask(run.prompt("choice_again", count=len(rivals)))).text
                number = read_choice(reason, len(rivals))
            winner = rivals[number - 1 if number else 0]
        run.decide("pick", winner.agent.id, by=judge, reason=reason)
        return winner


def read_choice(text: str, count: int) -> int | None:
    """The number from 1 to `count` that a judge's reply settles on, if it is clear."""
    stated = re.findall(r"\b(?:choice|winner|choose|pick|best)\b(?:\W|is|candidate)*(\d{1,9})", text, re.I)
    stated += re.findall(r"^[ #*>`-]*choice\W*(\d{1,9})", text, re.I | re.M)  # this line outranks prose
    named = re.findall(r"(?:candidate\W*|\A\W*(?=\d+\W*\Z))(\d{1,9})", text, re.I)
    number = int(stated[-1]) if stated else int(named[0]) if len(set(named)) == 1 else 0
    return number if 1 <= number <= count else None
