"""The usual pipeline: plan, code, review and fix."""

from pydantic import Field

from harness import Run

from .pipeline import Pipeline


class Team(Pipeline):
    """A planner that cannot edit, coders, a reviewer that shares no history with them, and rounds of fixes."""

    role_names = ("planner", "coder", "reviewer")

    coders: int = Field(default=1, ge=1, strict=True)
    """The most parts that the plan may have, for one coder each."""
    fix_rounds: int = Field(default=1, ge=0, strict=True)
    """How often a review that asks for changes is followed by a fix and a new review."""
    write_tests: bool = False
    """Coders must write tests, and the reviewer writes acceptance tests before there is a change to read."""

    async def solve(self, run: Run) -> None:
        planner, plan, parts = await self.plan(run, self.coders)
        reviewer = self.reviewer(run, planner)
        if self.write_tests:
            await reviewer.ask(run.prompt("acceptance", asked=self.brief(run, "reviewer", plan).text))
        await self.build(run, planner, [self.brief(run, "coder", part.text) for part in parts])
        findings = await self.review(run, reviewer, plan)
        for _ in range(self.fix_rounds):
            if findings is None:
                break
            fix = run.prompt("fix", plan=plan, findings=findings)
            await self.build(run, planner, [self.brief(run, "coder", fix)])
            findings = await self.review(run, reviewer, plan)
