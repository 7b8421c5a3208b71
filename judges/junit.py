"""The judge that goes by a JUnit XML report, or a folder of them."""

import re
import secrets
import shlex
from xml.parsers import expat

from harness import Findings, Judge, Shell, Task, UnreadableFile

from .junit_ids import by_first_id, by_id, is_by_node
from .junit_report import ReportReader

MAX_REPORT_BYTES = 64 * 2**20
MAX_ELEMENTS = 1_000_000

_UNREADABLE = (expat.ExpatError, ValueError, LookupError)
# Otherwise one test file that imports a name still to be written hides every test that passes at the start.
_CONTINUE_ON_COLLECTION_ERRORS = 'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS --continue-on-collection-errors"'
# Maven and Gradle leave the reports of an earlier run in place if the code no longer compiles.
_REMOVE_OLD_REPORTS = (
    "find . -type f '(' -path '*/target/*-reports/*.xml' -o -path '*/build/test-results/*.xml' ')'"
    " -exec rm -f {} +"
)


class JUnit(Judge):
    """Reads the report that the test command writes to `{junit}`. What the command prints is never trusted."""

    async def test(self, task: Task, shell: Shell) -> Findings:
        path = f"{shell.scratch}/junit.xml"
        result = await shell.run(_script(task, shlex.quote(path)), task.timeout_seconds, max_bytes=1000)
        if result.exit_code is None:
            return Findings({}, result.output)
        reader = ReportReader(MAX_ELEMENTS)
        try:
            faults = _read_all(reader, await _reports(shell, path))
        except UnreadableFile as error:
            faults = [str(error)]
        if faults and not reader.cases:
            return Findings({}, f"{result.output}\nno test report: {faults[0]}")
        if self.id_version == 1:
            cases = by_first_id(reader.cases)
        else:
            checkout = (await shell.run("pwd -P", 60)).output.strip().rpartition("\n")[2]
            cases = by_id(reader.cases, checkout or task.workdir)
        passed = {id: case.passed for id, case in cases.items()}
        messages = {id: case.message.strip() for id, case in cases.items() if not case.passed}
        if faults:
            passed["(a report)"] = False
            messages["(a report)"] = f"one of the reports cannot be read: {faults[0]}"
        elif passed and not result.ok and False not in passed.values():
            # Node's report has no trace of a failure in a hook, or in a test that has subtests.
            # Any other runner stopped early.
            by_node = self.id_version > 1 and is_by_node(reader.cases[0])
            if by_node or all(passed.values()):
                id = self.UNNAMED_TEST if by_node else "exit code"
                passed[id] = False
                messages[id] = f"no test is reported as failed, but the exit code is {result.exit_code}"
        return Findings(passed, result.output, messages)


def _script(task: Task, quoted_path: str) -> str:
    lines = [_CONTINUE_ON_COLLECTION_ERRORS]
    if "{junit}/" in task.test:
        lines.append(f"mkdir -p {quoted_path}")
    if re.search("mvn|gradle|surefire-reports|test-results", task.test):
        lines.append(_REMOVE_OLD_REPORTS)
    return "\n".join([*lines, task.test.replace("{junit}", quoted_path)])


async def _reports(shell: Shell, path: str) -> list[bytes]:
    """Return the report at a path, or every XML file under it. Raise UnreadableFile if there is none."""
    try:
        return [await shell.read(path, MAX_REPORT_BYTES)]
    except UnreadableFile:
        # The files are joined in the sandbox, because a large project has thousands.
        separator = secrets.token_hex(16)
        joined = f"{shell.scratch}/{separator}"
        join = (
            f"cd {shlex.quote(path)} && find . -type f -name '*.xml' | LC_ALL=C sort"
            f' | while IFS= read -r file; do cat "$file"; printf {separator}; done'
            f" | head -c {MAX_REPORT_BYTES + 1} >{shlex.quote(joined)}"
        )
        if not (await shell.run(join, 300, 200)).ok:
            raise
    reports = (await shell.read(joined, MAX_REPORT_BYTES)).split(separator.encode())[:-1]
    if not reports:
        raise UnreadableFile(f"the folder {path} holds no XML file")
    return reports


def _read_all(reader: ReportReader, reports: list[bytes]) -> list[str]:
    """Read the reports, and return what is wrong with each broken one. None of its cases counts."""
    faults = []
    for report in reports:
        known = len(reader.cases)
        try:
            reader.read(report)
        except _UNREADABLE as error:
            del reader.cases[known:]
            faults.append(str(error))
    return faults
