"""A baseline that can spend as much as a team: several independent attempts, each by one agent."""

from functools import partial

from pydantic import Field

from harness import Brief, Delegation, Run

from .selection import Selection


class BestOfK(Selection):
    """k solo attempts side by side, each in its own fork. One is kept, and all are charged."""

    role_names = ("solo", "judge")

    k: int = Field(default=3, ge=1, le=100, strict=True)
    """How many attempts."""

    async def solve(self, run: Run) -> None:
        rules = Delegation(max_workers=self.k, max_retries=0, delivery="pick_one")
        briefs = [Brief(run.task.prompt, "solo")] * self.k
        await run.delegate(briefs, rules, pick=partial(self.choose, run))
