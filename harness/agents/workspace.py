"""A checkout as an arm sees it."""

from harness.agents.backend import RunState
from harness.ledger.run_events import Acted
from harness.sandbox.shell import CommandResult

MAIN = "main"


class Workspace:
    """The run's checkout, or a fork of it. Only what ends up in `run.workspace` is graded."""

    def __init__(self, state: RunState, name: str) -> None:
        self.name, self._state = name, state

    async def fork(self, name: str | None = None) -> "Workspace":
        """A private copy of the files as they are now. `name`, if given, must be new to the run."""
        name = name or self._state.name("fork", self.name)
        await self._state.backend.act(Acted(action="fork", workspace=self.name, arguments=[name]))
        return Workspace(self._state, name)

    async def merge(self, *forks: "Workspace") -> list[str]:
        """Bring in all the forks' changes. If any conflict, nothing changes and their paths are returned."""
        request = Acted(action="merge", workspace=self.name, arguments=[fork.name for fork in forks])
        return (await self._state.backend.act(request)).paths

    async def run(self, command: str) -> CommandResult:
        """Run a command in the sandbox, at no cost in tokens."""
        done = await self._state.backend.act(Acted(action="run", workspace=self.name, arguments=[command]))
        return CommandResult(done.text, done.exit_code)

    async def diff(self) -> str:
        """What has changed since this workspace was made, as text for a model to read."""
        return (await self._state.backend.act(Acted(action="diff", workspace=self.name))).text

    async def changed(self) -> list[str]:
        """The paths that have changed since this workspace was made."""
        return (await self._state.backend.act(Acted(action="changed", workspace=self.name))).paths
