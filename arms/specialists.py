"""Specialists who never talk to each other, with a rule for when one fails."""

import re
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic import Field

from harness import Agent, Brief, Run, Work

from .pipeline import Pipeline

_TESTER_TITLE = re.compile(r"\btester\b|\A\W*test(s|ing)?\W*\Z", re.I)
_GAVE_UP = re.compile(r"^\W*FAILED\W*\Z", re.M)


class Specialists(Pipeline):
    """Implementers and then testers each do a subtask of the plan, and a reviewer has the last word."""

    role_names = ("planner", "implementer", "tester", "reviewer")

    subtasks: int = Field(default=6, ge=1, strict=True)
    """The most subtasks that the plan may have."""
    escalation: Literal["skip", "retry", "cancel", "ask"] = "skip"
    """What follows once a subtask has used its retries. "ask" asks at the terminal, and without one skips."""

    async def solve(self, run: Run) -> None:
        planner, plan, parts = await self.plan(run, self.subtasks)
        tests = [part for part in parts if _TESTER_TITLE.search(part.title)]
        code = [part for part in parts if part not in tests]
        for role, subtasks in (("implementer", code), ("tester", tests)):
            briefs = [self.brief(run, role, part.text) for part in subtasks]
            for work in await self.build(run, planner, briefs, partial(self.check, run)):
                if not await self.escalate(run, planner, work):
                    return
        await self.review(run, self.reviewer(run, planner), plan)

    async def check(self, run: Run, work: Work) -> str | None:
        """Return why a subtask failed, or None.

        It fails if its specialist says so, or if an implementer breaks the visible test.
        """
        if _GAVE_UP.search(work.text):
            return work.text
        test = run.task.visible_test
        if test and work.brief.role == "implementer" and work.changed:
            result = await work.agent.workspace.run(test)
            if not result.ok and (await run.workspace.run(test)).ok:
                return run.prompt("broke", output=result.output)
        return None

    async def escalate(self, run: Run, planner: Agent, work: Work) -> bool:
        """Apply the `escalation` setting if a subtask failed, and return whether the plan goes on."""
        brief: Brief = work.brief
        choice: str = self.escalation
        while not work.usable:
            if self.escalation == "ask":
                choice = await run.ask_user(run.prompt("escalate", work=work), ["skip", "retry", "cancel"])
            run.decide("escalation", choice, reason=f"{work.agent.id}: {work.text}")
            if choice != "retry":
                return choice == "skip"
            again = replace(brief, text=run.prompt("agent.retry", brief=brief.text, failure=work.text))
            [work] = await self.build(run, planner, [again], partial(self.check, run))
            choice = "skip"  # only a person may retry without end
        return True
