"""The judge that goes by the test command's exit code."""

from harness import Findings, Judge, Shell, Task


class ExitCode(Judge):
    """Reports a single test, which passes if the command exits with status 0."""

    async def test(self, task: Task, shell: Shell) -> Findings:
        result = await shell.run(task.test, task.timeout_seconds, max_bytes=2000)
        messages = {} if result.ok else {"exit code": result.output.strip()[-900:]}
        return Findings({"exit code": result.ok}, result.output, messages)
