"""Testing an arm against scripted replies, through the real runtime: HTTP, sandbox, forks and merges.

result = try_arm(MyArm(), {"planner": ["Write a.txt."], "coder": [bash("echo hi > a.txt")]})
assert (result.outcome, result.files["a.txt"]) == ("delivered", "hi\\n")
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from harness.agents.arm import Arm, prompts_of
from harness.agents.run_plan import RunPlan
from harness.agents.workspace import MAIN
from harness.concurrency import block_on
from harness.config.defaults import newer_defaults
from harness.config.equipment import Equipment
from harness.config.model import Model
from harness.config.protocol import FORMAT_VERSION, FrozenArm, FrozenTask
from harness.config.reader import validate
from harness.config.tables import Budget, Limits
from harness.config.task import Task
from harness.endpoint.apis.registry import api_for
from harness.endpoint.client import Endpoint
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import RunKey
from harness.runtime.attempt import run_attempt, set_up
from harness.runtime.halt import HaltSignal
from harness.runtime.live import LaunchResources
from harness.runtime.supplies import Supplies
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import WorkArea, open_work_area
from harness.simulator.script import Reply, Request, Script, bash
from harness.simulator.server import Simulator
from harness.trial.equipment import frozen_fields, list_mcp_tools, read_supplies

__all__ = ["Reply", "Request", "Result", "Simulator", "bash", "try_arm"]

Replies = Mapping[str, Sequence[Reply | str] | Reply]


@dataclass(frozen=True)
class Result:
    """What came of one run."""

    outcome: str
    detail: str
    """Why the run was stopped. If it crashed, this is the traceback."""
    files: dict[str, str]
    """The checkout as the arm left it."""
    lines: list[dict[str, Any]] = field(repr=False)
    """The run's events, as the ledger would hold them."""
    requests: list[Request] = field(repr=False)
    """All that the endpoint received."""

    def events(self, kind: str) -> list[dict[str, Any]]:
        """The events of one kind, such as "decided", "delegated" or "tool_used"."""
        return [line for line in self.lines if line["event"] == kind]

    def asked(self, who: str) -> list[str]:
        """The messages to the agents of a role, or to one such as "coder.2", in order."""
        return [line["text"] for line in self.events("asked") if who in _names(line["agent"])]

    @property
    def decisions(self) -> list[tuple[str, str]]:
        """The kind and the choice of each `run.decide`."""
        return [(line["kind"], line["choice"]) for line in self.events("decided")]


def try_arm(
    arm: Arm,
    replies: Replies | Script,
    *,
    prompt: str = "Do the task.",
    files: Mapping[str, str] | None = None,
    visible_test: str | None = None,
    budget: Mapping[str, Any] | None = None,
    answers: Sequence[str] = (),
    sandbox: str = "auto",
    model: Mapping[str, Any] | None = None,
    equipment: Mapping[str, Any] | None = None,
) -> Result:
    """Run an arm once on a task made of `prompt` and `files`.

    Args:
        arm: The arm, with its settings.
        replies: The model's replies by role, or by agent such as "coder.2". Each agent gives its replies in
            turn, and then says "Done.". A function from a `Request` to a `Reply` also serves.
        prompt: The task's text.
        files: The starting files' texts, by path.
        visible_test: A check that agents may run.
        budget: The keys of a trial file's [budget] table.
        answers: What `run.ask_user` returns, in turn.
        sandbox: The sandbox, as a trial file names it.
        model: Keys of a trial file's [model] table. Whatever would add a call to the script, such as a reminder
            or compaction, is off unless it is set here.
        equipment: The `files` and `mcp` keys of an arm's table. Paths are relative to the working directory.

    Returns:
        The run's outcome, files and events. An exception in the arm is the outcome "crashed".

    Raises:
        BadInput: The budget, the model or the equipment is not valid, or there is no sandbox.
    """
    requests: list[Request] = []
    stall_seconds = newer_defaults("budget", FORMAT_VERSION)["stall_seconds"]

    def script(request: Request) -> Reply:
        requests.append(request)
        if callable(replies):
            return replies(request)
        turns = next((replies[name] for name in _names(request.agent) if name in replies), ())
        turns = [turns] if isinstance(turns, str | Reply) else turns
        reply = turns[request.step] if request.step < len(turns) else "Done."
        return Reply(reply) if isinstance(reply, str) else reply

    equipped = validate(Equipment, equipment or {}, "try_arm", ("equipment",))
    supplies = read_supplies(equipped, Path(), [], "try_arm:")
    with Simulator(script) as server, open_work_area(choose_sandbox(sandbox, [])) as work_area:
        task = Task(id="task", prompt=prompt, test="true", files=_write(work_area.new_folder(), files or {}))
        frozen = FrozenArm(
            policy=type(arm).__name__,
            model=validate(
                Model, {"name": "scripted", **(model or {}), "base_url": server.url}, "try_arm", ("model",)
            ),
            budget=validate(
                Budget, {"stall_seconds": stall_seconds, **(budget or {})}, "try_arm", ("budget",)
            ),
            prompts=prompts_of(type(arm)),
            **frozen_fields(equipped, supplies),
        )
        visible = FrozenTask(id=task.id, prompt=prompt, visible_test=visible_test)
        plan = RunPlan(RunKey(task.id, "arm", 1), visible, frozen, seed=1, faults={})
        return block_on(lambda _: _run(arm, plan, task, supplies, work_area, list(answers), requests))


class _MemoryJournal(list[RunEvent]):
    """Keeps a run's events in a list, in place of a ledger."""

    attempt = 1
    earlier = ()

    async def durable(self) -> None:
        """Nothing is kept on disk."""


async def _run(
    arm: Arm,
    plan: RunPlan,
    task: Task,
    supplies: Supplies,
    work_area: WorkArea,
    answers: list[str],
    requests: list[Request],
) -> Result:
    async def answer(question: str, choices: list[str]) -> str:
        return answers.pop(0) if answers else choices[0]

    tools = await list_mcp_tools(plan.arm, supplies, work_area, task, "try_arm:")
    plan = replace(plan, arm=plan.arm.model_copy(update={"mcp_tools": tools}))
    endpoint = Endpoint(api_for(plan.model(""), Path()), None)
    journal = _MemoryJournal()
    resources = LaunchResources(lambda arm, role: endpoint, Limits(), answer)
    async with aclosing(endpoint), set_up(work_area, task, plan, supplies=supplies) as prepared:
        ending = await run_attempt(arm, prepared, resources, journal, HaltSignal())
        files = _read(prepared.checkouts[MAIN].path)
    return Result(ending.outcome, ending.detail, files, json.loads(msgspec.json.encode(journal)), requests)


def _names(agent: str) -> list[str]:
    """Return an agent's names, the most exact first: "lead.1/coder.2.try2", "coder.2.try2", "coder.2", "coder"."""
    words = agent.rpartition("/")[2].split(".")
    return [agent, *(".".join(words[:count]) for count in range(len(words), 0, -1))]


def _write(folder: Path, files: Mapping[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def _read(folder: Path) -> dict[str, str]:
    files = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if ".git" not in name.parts and path.is_file() and not path.is_symlink():
            files[str(name)] = path.read_bytes().decode(errors="replace")
    return files
