"""The object that an arm's `solve` receives: one task, and the methods that put agents to work on it."""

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
from harness.ledger.tally import Tally


@dataclass(frozen=True)
class VisibleTask:
    """The part of a task that an arm may see. It leaves out the hidden tests and the solution."""

    id: str
    prompt: str
    visible_test: str | None


class Run:
    """One arm's attempt at one task. The harness handles the ledger, budget, retries, deadline and sandbox.

    Attributes:
        task: The task's ID, prompt and visible test.
        workspace: The checkout that is graded when the run ends.
        random: A seeded generator. An arm must use no other, or its runs cannot be replayed.
    """

    def __init__(self, state: RunState) -> None:
        task = state.plan.task
        self.task = VisibleTask(task.id, task.prompt or "", task.visible_test)
        self.workspace = Workspace(state, MAIN)
        self.random = state.plan.chance("arm")
        self._state = state

    def agent(self, role: str, **options: Unpack[AgentOptions]) -> Agent:
        """Return a new top-level agent. It does nothing until it is asked.

        Args:
            role: Its name in the report and in the trial file: up to 64 letters, digits, _ and -.
            **options: Its instructions, tools, workspace and limits. See `AgentOptions`.

        Raises:
            TypeError: An option is unknown.
            ValueError: The role's name is invalid, or a tool is unknown.
            AgentStopped: The run has too many agents, or the system prompt is too long.
        """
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
        by_file: bool = False,
    ) -> list[Work]:
        """Give each brief to a worker in its own fork, and merge their changes according to `rules`.

        Args:
            briefs: What each worker is asked. A string is a brief for the role "worker".
            rules: The concurrency, retries, timeout and delivery. The default is `Delegation()`.
            parent: The agent that the workers belong to, and whose workspace is forked and merged into.
                Without one, the run's workspace is used.
            check: Called for each worker that returns. It fails the worker by returning what is wrong.
            pick: Chooses the work to merge under "pick_one", or None for no work. Without it, the first
                with changes wins. It is called even in a stopped run, where it can run commands but gets
                AgentStopped from a model.
            by_file: Under "merge_each", a conflict holds back only the files that conflict, which
                `Workspace.take` can then write. By default it holds back all of that worker's files.

        Returns:
            One `Work` for each brief, in order. Their forks have been deleted by then.

        Raises:
            TypeError: `briefs` is a single brief and not a list.
            ValueError: A follow-up is for an agent that is no worker, or two are for the same worker.
        """
        if isinstance(briefs, str | Brief):  # a string would start a worker for each character
            raise TypeError("delegate takes a list of briefs")
        workspace = parent.workspace if parent else self.workspace
        runner = DelegationRunner(self._state, rules or Delegation(), parent, workspace, check, pick, by_file)
        return await runner.run([Brief(brief) if isinstance(brief, str) else brief for brief in briefs])

    async def spend(self, agent: Agent) -> tuple[Tally, Tally]:
        """Return what an agent's own calls have used so far.

        Args:
            agent: Any agent of the run. Its sub-agents are not counted.

        Returns:
            Its tokens, and its cost in dollars. A call that is in flight or reported no usage is unknown.
        """
        done = await self._state.backend.act(Acted(action="spend", workspace=MAIN, arguments=[agent.id]))
        assert done.tokens and done.cost_usd
        return done.tokens, done.cost_usd

    async def program(
        self, command: str, *, folders: Mapping[str, Path] | None = None, env: Mapping[str, str] | None = None
    ) -> str:
        """Run an agent program in the run's checkout, behind a gateway that meters its model calls.

        Args:
            command: A shell command. The task's prompt is in the file $PAIRTRIAL_PROMPT_FILE.
            folders: Host folders that the program may read, by the variable that will hold each path.
            env: Further environment variables.

        Returns:
            The program's output, cut to its head and tail if it is long.

        Raises:
            AgentStopped: The program did not exit with code 0.
        """
        shown = {name: Path(folder).resolve() for name, folder in (folders or {}).items()}
        program = Program(command, self.task.prompt, self._state.plan.model("").name, shown, env or {})
        return (await self._state.backend.run_program(program, self._state)).text

    async def together(self, jobs: Iterable[Awaitable[concurrency.Result]]) -> list[concurrency.Result]:
        """Await all the jobs concurrently, and return their results in order.

        The first exception cancels the other jobs and is raised as it is, not in an exception group.
        """
        return await concurrency.together(jobs)

    def prompt(self, name: str, /, **values: object) -> str:
        """Render a template from the arm's prompts file, as it was when the trial was frozen.

        Args:
            name: The template's key in the file.
            **values: The template's variables. `task` is always available.

        Returns:
            The text, without white space at either end.

        Raises:
            KeyError: The arm has no such template.
            jinja2.UndefinedError: The template uses a variable that was not given.
        """
        return self._state.plan.prompt(name, **{"task": self.task, **values})

    def decide(self, kind: str, choice: str, *, by: Agent | None = None, reason: str = "") -> None:
        """Record a decision in the ledger.

        Args:
            kind: What was decided. The report compares each decision of kind "review" with the grade.
            choice: The option that was taken. For a "review" it is "approve" or "changes".
            by: The agent that decided, if the arm's code did not.
            reason: An explanation for whoever reads the record.
        """
        agent = by.id if by else None
        self._state.backend.record(
            Decided(kind=str(kind), choice=str(choice), agent=agent, reason=str(reason))
        )

    async def ask_user(self, question: str, choices: Sequence[str]) -> str:
        """Ask the person at the terminal. The wait does not count towards the run's deadline.

        Args:
            question: The text to show.
            choices: The answers that are accepted.

        Returns:
            The chosen answer, or the first choice if there is no terminal.
        """
        request = Acted(action="ask_user", workspace=MAIN, arguments=[question, *choices])
        return (await self._state.backend.act(request)).text

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`. This wait is recorded, so it is never a stall, and a replay skips it."""
        await self._state.backend.act(Acted(action="sleep", workspace=MAIN, arguments=[str(seconds)]))
