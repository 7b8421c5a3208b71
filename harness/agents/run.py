"""What an arm is handed: one task, and the means to put agents to work on it."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from harness import concurrency
from harness.agents.agent import Agent, AgentOptions
from harness.agents.backend import Program, RunState
from harness.agents.delegation import Brief, Check, Delegation, DelegationRunner, Pick, Work
from harness.agents.workspace import MAIN, Workspace
from harness.ledger.run_events import Acted, Decided


@dataclass(frozen=True)
class VisibleTask:
    """All that an arm may know of a task."""

    id: str
    prompt: str
    visible_test: str | None


class Run:
    """One arm's attempt at one task. The ledger, budget, retries, deadline and sandbox come with it."""

    def __init__(self, state: RunState) -> None:
        task = state.plan.task
        self.task = VisibleTask(task.id, task.prompt or "", task.visible_test)
        self.workspace = Workspace(state, MAIN)
        self.random = state.plan.chance("arm")
        """The arm's only source of chance, so that the run can be replayed."""
        self._state = state

    def agent(self, role: str, **options: Unpack[AgentOptions]) -> Agent:
        """A main agent. Its role names it in the report and in the trial file."""
        options.setdefault("workspace", self.workspace)
        return Agent(self._state, self._state.name(role), role, None, options)

    async def delegate(
        self,
        briefs: Sequence[str | Brief],
        rules: Delegation | None = None,
        *,
        parent: Agent | None = None,
        check: Check | None = None,
        pick: Pick | None = None,
    ) -> list[Work]:
        """Give each brief to a worker in its own fork, and deliver their changes by `rules`.

        `check` may fail a returned worker, by saying what is wrong. `pick` chooses under "pick_one"; without
        it, the first with changes wins. A stopped run still calls `pick`, which may then run commands but gets
        AgentStopped from a model. The forks are gone once this returns.
        """
        if isinstance(briefs, str | Brief):  # a string would start a worker for each character
            raise TypeError("delegate takes a list of briefs")
        workspace = parent.workspace if parent else self.workspace
        runner = DelegationRunner(self._state, rules or Delegation(), parent, workspace, check, pick)
        return await runner.run([Brief(brief) if isinstance(brief, str) else brief for brief in briefs])

    async def program(
        self, command: str, *, folders: Mapping[str, Path] | None = None, env: Mapping[str, str] | None = None
    ) -> str:
        """Run an agent program in the run's checkout, behind a gateway that meters its model calls.

        It may read the host's `folders`, and finds each one's path in the variable of that name. Returns the
        head and tail of its output, or raises AgentStopped if its exit code is not 0.
        """
        shown = {name: Path(folder).resolve() for name, folder in (folders or {}).items()}
        program = Program(command, self.task.prompt, self._state.plan.model("").name, shown, env or {})
        return (await self._state.backend.run_program(program, self._state)).text

    async def together(self, jobs: Iterable[Awaitable[concurrency.Result]]) -> list[concurrency.Result]:
        """Await all at once, for results in order. The first exception ends the others and is raised."""
        return await concurrency.together(jobs)

    def prompt(self, name: str, /, **values: object) -> str:
        """Render a template from the arm's prompts file, as frozen. `task` is always among its values."""
        return self._state.plan.prompt(name, **{"task": self.task, **values})

    def decide(self, kind: str, choice: str, *, by: Agent | None = None, reason: str = "") -> None:
        """Record a decision. The report checks each "review", "approve" or "changes", against the grade."""
        agent = by.id if by else None
        self._state.backend.record(
            Decided(kind=str(kind), choice=str(choice), agent=agent, reason=str(reason))
        )

    async def ask_user(self, question: str, choices: Sequence[str]) -> str:
        """Ask at the terminal, off the run's clock. With no terminal the answer is the first choice."""
        request = Acted(action="ask_user", workspace=MAIN, arguments=[question, *choices])
        return (await self._state.backend.act(request)).text

    async def sleep(self, seconds: float) -> None:
        """Wait on purpose. Any other wait with nothing in flight ends the run as `stalled`."""
        await self._state.backend.act(Acted(action="sleep", workspace=MAIN, arguments=[str(seconds)]))
