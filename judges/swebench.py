"""The judge for SWE-bench tasks."""

import importlib
import importlib.util
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from harness import BadInput, Findings, Judge, Shell, Task, UnreadableFile

MAX_LOG_BYTES = 64 * 2**20


class SweBench(Judge):
    """Runs a row's tests, and has the swebench package apply the official grading rule to their log."""

    def __init__(self) -> None:
        if not importlib.util.find_spec("swebench"):
            raise BadInput(
                "SWE-bench tasks are graded by the swebench package: pip install '.[swebench]' in Pairtrial's clone"
            )

    def required(self, task: Task) -> tuple[Sequence[str], Sequence[str]]:
        return task.details["FAIL_TO_PASS"], task.details["PASS_TO_PASS"]

    async def test(self, task: Task, shell: Shell) -> Findings:
        # The package is an optional extra, and importing it takes seconds.
        official = await run_sync(importlib.import_module, "swebench.harness")
        spec = _test_spec(official, task)
        script = f"{shell.scratch}/eval.sh"
        log = f"{shell.scratch}/eval.log"
        command = f"printf %s {shlex.quote(spec.eval_script)} >{script} && bash {script} >{log} 2>&1"
        result = await shell.run(command, task.timeout_seconds, max_bytes=1000)
        if result.exit_code is None:
            return Findings({}, result.output)
        try:
            output = (await shell.read(log, MAX_LOG_BYTES)).decode(errors="replace")
        except UnreadableFile as error:
            return Findings({}, f"no test log: {error}")
        passed = await run_sync(_outcomes, official, spec, output)
        return Findings(passed, output.partition(f"+ {official.constants.TEST_EXIT_CODE_VAR}")[0][-1000:])


def _test_spec(official: Any, task: Task) -> Any:
    """Build the swebench package's TestSpec, filling in the columns that older rows lack."""
    row = task.details
    parsers = official.log_parsers
    by_repo = parsers.python.MAP_REPO_TO_PARSER_PY.get(row["repo"], parsers.python.parse_log_pytest)
    parser = row["log_parser"] or by_repo.__name__
    if parser not in parsers.PARSER_REGISTRY:
        raise BadInput(
            f'task {task.id}: swebench has no log_parser "{parser}". Check it, or upgrade swebench.'
        )
    filled = {"log_parser": parser, "eval_type": row["eval_type"] or "pass_and_fail"}
    script = _eval_script(official.constants, task)
    return official.utils.make_test_spec(
        row | filled | {"eval_script": script, "image": task.image, "version": ""}
    )


def _eval_script(constants: Any, task: Task) -> str:
    """Return the row's own script adapted to a checkout, or else one made from the task's test command."""
    script: str | None = task.details["eval_script"]
    if script:
        # Later commits hold the fix, so a checkout has one commit only, and that is the base.
        # `git show` would print all of it into the log.
        lines = [line for line in script.split("\n") if line != "git show"]
        base = task.details["base_commit"]
        return "\n".join(line.replace(base, "HEAD") if line.startswith("git ") else line for line in lines)
    patch = task.details["test_patch"].removesuffix("\n")
    apply = f"git apply <<'END_OF_TEST_PATCH' || exit\n{patch}\nEND_OF_TEST_PATCH\n" if patch else ""
    return f"{apply}: '{constants.START_TEST_OUTPUT}'\n{task.test}\n: '{constants.END_TEST_OUTPUT}'"


def _outcomes(official: Any, spec: Any, output: str) -> dict[str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.write_text(output, errors="replace")
        prediction = {"instance_id": spec.instance_id, "model_patch": ""}
        report = official.grading.get_eval_report(spec, prediction, log, include_tests_status=True)
    # There are no statuses if the log shows no test run, or if the exit code contradicts it.
    groups = report[spec.instance_id].get("tests_status", {}).values()
    succeeded = {test: True for group in groups for test in group["success"]}
    failed = {test: False for group in groups for test in group["failure"]}
    return succeeded | failed
