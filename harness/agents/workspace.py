"""A checkout as an arm sees it."""

from harness.agents.backend import RunState
from harness.ledger.run_events import Acted
from harness.sandbox.shell import CommandResult

MAIN = "main"


class Workspace:
    """The run's checkout, or a fork of it. Only what ends up in `run.workspace` is graded.

    A worker's fork is deleted when its delegation ends. After that, its methods raise ValueError.
    """

    def __init__(self, state: RunState, name: str) -> None:
        self.name = name
        self._state = state

    async def fork(self, name: str | None = None) -> "Workspace":
        """Return a private copy of the files as they are now.

        Args:
            name: The fork's name in the ledger. By default one is generated.

        Raises:
            ValueError: The run already has a workspace of that name.
        """
        name = name or self._state.name("fork", self.name)
        await self._state.backend.act(Acted(action="fork", workspace=self.name, arguments=[name]))
        return Workspace(self._state, name)

    async def merge(self, *forks: "Workspace") -> list[str]:
        """Merge the changes of all the forks into this workspace, or of none if any conflict.

        Args:
            *forks: The workspaces whose changes are taken.

        Returns:
            The paths that conflict. The list is empty if the merge succeeded.
        """
        request = Acted(action="merge", workspace=self.name, arguments=[fork.name for fork in forks])
        return (await self._state.backend.act(request)).paths

    async def take(self, fork: "Workspace", *, markers: bool = True) -> list[str]:
        """Write a worker's files that conflicted under `Run.delegate(by_file=True)` into this workspace.

        Both sides' changes to a file are kept where they do not conflict. A file is taken only once.

        Args:
            fork: The worker's workspace. It may have been deleted, but a follow-up replaces what it left.
            markers: If true, lines that conflict stand between conflict markers, and what cannot hold markers
                is not written: a binary file, a link, or a file that one side deleted. If false, the worker's
                side wins every conflict.

        Returns:
            The paths that were written.
        """
        how = "markers" if markers else "theirs"
        request = Acted(action="take", workspace=self.name, arguments=[fork.name, how])
        return (await self._state.backend.act(request)).merged

    async def run(self, command: str) -> CommandResult:
        """Run a shell command in the sandbox, at no cost in tokens.

        Args:
            command: The command, which starts in the workspace's root.

        Returns:
            Its output and exit code. A command that fails raises no exception.
        """
        done = await self._state.backend.act(Acted(action="run", workspace=self.name, arguments=[command]))
        return CommandResult(done.text, done.exit_code)

    async def diff(self) -> str:
        """Return the changes since this workspace was made, as a diff for a model. A long diff is cut short."""
        return (await self._state.backend.act(Acted(action="diff", workspace=self.name))).text

    async def changed(self) -> list[str]:
        """Return the paths that have changed since this workspace was made."""
        return (await self._state.backend.act(Acted(action="changed", workspace=self.name))).paths
