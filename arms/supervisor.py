"""A supervisor that hands work to workers as it sees fit."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from harness import Brief, Delegation, Run, Tool, Work

from .selection import Selection


# These are the tools' arguments. A docstring here would be sent to the model as part of the schema.
class SpawnWorker(BaseModel):
    brief: str


class FollowUp(BaseModel):
    worker: str
    message: str


class TakeFiles(BaseModel):
    worker: str
    markers: bool = True


class Supervisor(Selection, Delegation):
    """The supervisor briefs workers, each in its own fork, and checks what comes back."""

    role_names = ("supervisor", "worker", "judge")

    share_task: bool = False
    """Workers get the original task as well as their brief."""
    follow_ups: bool = Field(default=True, json_schema_extra={"when_absent": False})
    """The supervisor can send a further message to a worker that has returned."""
    partial_merges: bool = Field(default=True, json_schema_extra={"when_absent": False})
    """Under "merge_each", a conflict holds back only the files that conflict, and the supervisor can take those."""
    show_spend: bool = Field(default=True, json_schema_extra={"when_absent": False})
    """The supervisor is told each worker's tokens and cost."""

    async def solve(self, run: Run) -> None:
        await _Supervision(self, run).supervisor.ask(run.task.prompt)


@dataclass
class _Supervision:
    """One run's supervisor, and the tools with which it directs its workers."""

    arm: Supervisor
    run: Run
    latest: dict[str, Work] = field(default_factory=dict)
    """Each worker's last work, by the ID that the supervisor is shown."""

    def __post_init__(self) -> None:
        run = self.run
        self.can_take = self.arm.partial_merges and self.arm.delivery == "merge_each"
        tools: list[Tool[Any]] = [Tool("spawn_worker", run.prompt("spawn_worker"), SpawnWorker, self.spawn)]
        if self.arm.follow_ups:
            tools.append(Tool("follow_up", run.prompt("follow_up_tool"), FollowUp, self.follow_up))
        if self.can_take:
            tools.append(Tool("take_files", run.prompt("take_files_tool"), TakeFiles, self.take_files))
        instructions = run.prompt("supervisor", arm=self.arm)
        self.supervisor = run.agent("supervisor", instructions=instructions, extra_tools=tools)

    async def spawn(self, calls: list[SpawnWorker]) -> list[str]:
        """Give each brief to a new worker."""
        run = self.run
        texts = [run.prompt("brief", brief=call.brief, share_task=self.arm.share_task) for call in calls]
        briefs = [Brief(text, instructions=run.prompt("worker")) for text in texts]
        run.decide("delegate", str(len(briefs)), by=self.supervisor)
        return await self._delegate(briefs)

    async def follow_up(self, calls: list[FollowUp]) -> list[str]:
        """Send each message to its worker. Several messages to one worker are sent as one."""
        ready = [name for name, work in self.latest.items() if work.status == "returned"]
        briefs = {}
        for name in ready:
            if messages := [call.message for call in calls if call.worker == name]:
                work = self.latest[name]
                text = self.run.prompt("follow_up_brief", work=work, messages=messages)
                briefs[name] = Brief(text, agent=work.agent)
        reports = {}
        if briefs:
            self.run.decide("follow_up", str(len(briefs)), by=self.supervisor)
            reports = dict(zip(briefs, await self._delegate(list(briefs.values())), strict=True))
        return [
            reports.get(call.worker) or self.run.prompt("follow_up_refused", worker=call.worker, ready=ready)
            for call in calls
        ]

    async def take_files(self, calls: list[TakeFiles]) -> list[str]:
        """Write each worker's files that conflicted into the supervisor's checkout."""
        return [await self._take(call) for call in calls]

    async def _take(self, call: TakeFiles) -> str:
        waiting = [name for name, work in self.latest.items() if work.conflicts]
        if call.worker not in waiting:
            return self.run.prompt("take_files_refused", worker=call.worker, waiting=waiting)
        work = self.latest[call.worker]
        written = await self.supervisor.workspace.take(work.agent.workspace, markers=call.markers)
        work.merged = sorted([*work.merged, *written])
        work.conflicts = [path for path in work.conflicts if path not in written]
        return self.run.prompt(
            "take_files_result", written=written, left=work.conflicts, markers=call.markers
        )

    async def _delegate(self, briefs: list[Brief]) -> list[str]:
        """Carry out the briefs, and return what the supervisor is told of each."""
        arm, run = self.arm, self.run
        pick = partial(arm.choose, run)
        works = await run.delegate(briefs, arm, parent=self.supervisor, pick=pick, by_file=arm.partial_merges)
        reports = []
        for work in works:
            self.latest[work.agent.id.rpartition("/")[2]] = work
            spend = await run.spend(work.agent) if arm.show_spend else None
            reports.append(run.prompt("result", work=work, spend=spend, can_take=self.can_take))
        return reports
