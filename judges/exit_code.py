"""The judge that goes by the test command's exit code."""

from harness import Findings, Judge, Shell, Task


class ExitCode(Judge):
    """Reports a single test, which passes if the command exits with status 0."""

    async def test(self, task: Task, shell: Shell) -> Findings:
        result = await shell.run(task.test, task.timeout_seconds, max_bytes=1000)
        return Findings({"exit code": result.ok}, result.output)
