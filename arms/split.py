"""A planner divides the task among coders, and nobody reviews the result."""

from pydantic import Field

from harness import Run

from .pipeline import Pipeline


class Split(Pipeline):
    """The planner divides the task. Each coder gets only its part, or with `share_task` the whole task too."""

    role_names = ("planner", "coder")

    coders: int = Field(default=3, ge=1, strict=True)
    """The most parts that the plan may have, for one coder each."""

    async def solve(self, run: Run) -> None:
        planner, _, parts = await self.plan(run, self.coders)
        await self.build(run, planner, [self.brief(run, "coder", part.text) for part in parts])
