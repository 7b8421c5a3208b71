from pydantic import BaseModel

from harness import Arm, Run, Tool


class Note(BaseModel):
    text: str


class PlanInAFork(Arm):
    """A planner briefs a coder, who works in a fork that is merged if it changed anything."""

    share_task: bool = True

    async def solve(self, run: Run) -> None:
        async def note(calls: list[Note]) -> list[str]:
            return ["Noted." for _ in calls]

        planner = run.agent("planner", read_only=True, extra_tools=[Tool("note", "Keep a note.", Note, note)])
        plan = await planner.ask(run.prompt("plan"))
        fork = await run.workspace.fork()
        await planner.spawn("coder", workspace=fork).ask(run.task.prompt if self.share_task else plan.text)
        await fork.run("ls")
        if await fork.changed():
            run.decide("keep", "merge", by=planner)
            await run.workspace.merge(fork)
