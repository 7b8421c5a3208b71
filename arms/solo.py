"""The single-agent baseline."""

from harness import Arm, Run


class Solo(Arm):
    """One agent does the whole task."""

    role_names = ("solo",)

    async def solve(self, run: Run) -> None:
        await run.agent("solo").ask(run.task.prompt)
