"""A supervisor that hands work to workers as it sees fit."""

from functools import partial

from pydantic import BaseModel

from harness import Brief, Delegation, Run, Tool

from .selection import Selection


# These are the tool's arguments. A docstring here would be sent to the model as part of the schema.
class SpawnWorker(BaseModel):
    brief: str


class Supervisor(Selection, Delegation):
    """The supervisor briefs workers, each in its own fork, and checks what comes back."""

    role_names = ("supervisor", "worker", "judge")

    share_task: bool = False
    """Workers get the original task as well as their brief."""

    async def solve(self, run: Run) -> None:
        async def spawn_workers(calls: list[SpawnWorker]) -> list[str]:
            texts = [run.prompt("brief", brief=call.brief, share_task=self.share_task) for call in calls]
            briefs = [Brief(text, instructions=run.prompt("worker")) for text in texts]
            run.decide("delegate", str(len(briefs)), by=supervisor)
            works = await run.delegate(briefs, self, parent=supervisor, pick=partial(self.choose, run))
            return [run.prompt("result", work=work) for work in works]

        supervisor = run.agent(
            "supervisor",
            instructions=run.prompt("supervisor", arm=self),
            extra_tools=[Tool("spawn_worker", run.prompt("spawn_worker"), SpawnWorker, spawn_workers)],
        )
        await supervisor.ask(run.task.prompt)
