"""Decides how a repository's tasks are installed and tested, and tries that on the head commit first."""

import os
import re
import shlex
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from anyio.to_thread import run_sync

from harness.config.reader import read_text
from harness.config.task import Task, TaskFile, pip_arguments
from harness.errors import BadInput
from harness.grading.run_tests import JudgeFault, run_tests
from harness.host import SandboxFault
from harness.progress import Progress
from harness.sandbox.install.installer import FAILED
from harness.sandbox.packages import without_passwords
from harness.sandbox.work_area import WorkArea
from harness.suite.mine.detect.base import Commands, Snapshot
from harness.suite.mine.detect.node import NPM_FOR_YARN
from harness.suite.mine.detect.project import detect, example_test
from harness.suite.mine.history import History
from harness.text import listed, some, uncoloured

UNKNOWN_TEST = "(to be worked out)"
SLOW_SECONDS = 60

_SANDBOX_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
# The toolchain that each word of a command calls for.
_TOOLCHAINS = {
    **dict.fromkeys(("node", "npm", "npx", "pnpm", "yarn", "node_modules"), "node"),
    **{name: name for name in ("cargo", "go", "uv", "bun", "deno", "java", "mvn", "gradle", "ruby")},
}
_PROGRAM = re.compile(r"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*(\w+)")
_NESTED_FILE = re.compile(r"^[ \t]*(?:-r|--requirement)[ \t=]*(\S+).*$", re.MULTILINE)
_OTHER_PYTHON = re.compile(
    r"requires a different Python|incompatible with the project's Python|not supported by the project"
)


@dataclass(frozen=True)
class Recipe:
    """The settings that the user gave, and the commands that stand in for the rest."""

    given: TaskFile
    at_head: Commands
    detects_install: bool
    finds_toolchains: bool

    def table_for(self, snapshot: Snapshot) -> TaskFile:
        """Return the settings of a task that starts from these files. A project's commands change over time."""
        detects_test = self.given.test == UNKNOWN_TEST
        found = detect(snapshot) if detects_test or self.detects_install else Commands()
        if detects_test and not found.test:
            found = self.at_head
        table = self.given
        if self.detects_install:
            table = table.model_copy(update={"install": found.install, "setup": table.setup or found.setup})
        if detects_test:
            install = " && ".join(filter(None, [found.install_reporter, table.install])) or None
            table = table.model_copy(update={"test": found.test, "install": install})
        if self.finds_toolchains:
            table = table.model_copy(update={"toolchains": _toolchains_for(table)})
        return table


async def settle_recipe(
    given: TaskFile,
    history: History,
    head: str,
    some_tests: list[str],
    work_area: WorkArea,
    progress: Progress,
) -> Recipe:
    """Return the recipe once it has been tried on the head commit, or raise BadInput that says what is needed."""
    snapshot = await run_sync(history.snapshot, head)
    given = _with_requirement_files(given, snapshot, history)
    found = await run_sync(detect, snapshot)
    detects_test = given.test == UNKNOWN_TEST
    if detects_test and not found.test:
        raise BadInput(
            f"{history.repo}: its files show no tests for pytest, Vitest, Jest, Mocha or Node. "
            f'Give the command that runs them, such as --test "{example_test(snapshot)}". '
            "If they need packages, give the command that fetches those too (--install)."
        )
    is_open = not (given.install or given.requirements or given.image)
    finds_toolchains = not given.toolchains and work_area.sandbox.name == "bubblewrap"
    recipe = Recipe(given, found, is_open and detects_test, finds_toolchains)
    trial = _HeadTrial(history, head, snapshot, some_tests, work_area, progress)
    failure = await trial.run(recipe, "head")
    if failure and is_open and not detects_test and found.install:
        progress.msg("No test passes without an install command, so one is worked out.")
        try:
            failure = await trial.run(replace(recipe, detects_install=True), "head-with-install")
            recipe = replace(recipe, detects_install=True)
        except BadInput as error:
            progress.warn(f"going on without one. {error}")
    if failure and detects_test:
        raise BadInput(
            f"{history.repo}: no test passes on the head commit: {failure}\n"
            "Give the commands that work in a fresh clone (--install, --setup, --test), "
            "or a range that ends before the tests broke (--revisions)."
        )
    if failure:  # The user's own command may still work on earlier commits.
        progress.warn(f"no test passes on the head commit: {failure}")
    return recipe


@dataclass(frozen=True)
class _HeadTrial:
    """Runs the tests of the head commit as a task's would run."""

    history: History
    head: str
    snapshot: Snapshot
    some_tests: list[str]
    """What stands for {tests}."""
    work_area: WorkArea
    progress: Progress

    async def run(self, recipe: Recipe, id: str) -> str | None:
        """Print the commands and try them. Return why no test passes, or None if some do."""
        table = await run_sync(recipe.table_for, self.snapshot)
        present = [path for path in self.some_tests if path in self.snapshot.paths]
        own = {
            "test": table.test.replace("{tests}", shlex.join(present)),
            "repo": str(self.history.folder),
            "commit": await run_sync(self.history.start_of, self.head),
            "tag": await run_sync(self.history.tag_at, self.head),
        }
        task = Task(**table.model_dump() | own, id=id, prompt="-")
        shown = {
            "toolchains": ", ".join(task.toolchains),
            "install": task.install,
            "setup": task.setup,
            "test": table.test,
        }
        for key, command in shown.items():
            if command:
                self.progress.msg(f"{key}: {without_passwords(command)}")
        await self._prepare(task, recipe)
        began = time.monotonic()
        try:
            findings = (await run_tests(self.work_area, task, b"")).findings
        except JudgeFault as fault:
            return str(fault)
        finally:
            await self.work_area.release(task)
        seconds = time.monotonic() - began
        outcomes = list(findings.passed.values())
        if True not in outcomes:
            return uncoloured(findings.note).strip()[-600:] + await self._dropped_hint(task)
        failing = [test for test, passed in findings.passed.items() if passed is False]
        counts = f"{outcomes.count(True):,} of {some(outcomes.count(True) + len(failing), 'test')} pass"
        which = f" No task will count those that fail, such as {failing[0]}." if failing else ""
        result = counts if "{junit}" in task.test else "the tests pass"
        self.progress.msg(f"On the head commit {result}, in {seconds:.0f} s.{which}")
        if seconds > SLOW_SECONDS and "{tests}" not in table.test:
            self.progress.msg(
                "Each commit takes four such runs or more. With {tests} in --test, only its own tests run."
            )
        return None

    async def _prepare(self, task: Task, recipe: Recipe) -> None:
        """Fail early on a missing package or image, which would otherwise drop every commit in turn."""
        try:
            await self.work_area.installed(task)
            async with self.work_area.shell(task, self.work_area.new_folder()) as shell:
                await shell.run("true", 60)
        except SandboxFault as fault:
            cure = "Check --install, --requirement, --toolchain and --image."
            if _OTHER_PYTHON.search(str(fault)):
                cure = "Name a Python that the project supports, by its program or its folder (--toolchain)."
            elif recipe.detects_install and FAILED in str(fault) and recipe.at_head.install == NPM_FOR_YARN:
                cure = (
                    "The project has a yarn.lock, but npm was tried. "
                    'Give the command for Yarn, such as --install "yarn install --frozen-lockfile".'
                )
            raise BadInput(f"The tests have nowhere to run: {fault}\n{cure}") from None

    async def _dropped_hint(self, task: Task) -> str:
        installed = await self.work_area.installed(task)
        dropped = (
            [path for path in installed.record.dropped if not path.endswith(".egg-info")] if installed else []
        )
        if not dropped or task.setup:
            return ""
        return f"\nOnly dependencies outlast the install command. If the tests need {listed(dropped)}, use --setup."


def _toolchains_for(table: TaskFile) -> list[str]:
    """Return the toolchains that the commands call, where the user's own is not the sandbox's."""
    commands = "\n".join(filter(None, [table.install, table.setup, table.test]))
    words = _PROGRAM.findall(commands)
    names = list(dict.fromkeys(_TOOLCHAINS[word] for word in words if word in _TOOLCHAINS))
    for manager in ("pnpm", "yarn"):  # These come with Node's toolchain only if they were installed there.
        installs_it = re.search(rf"\bcorepack\b|\bnpm +(?:i|install) [^;&|\n]*\b{manager}\b", commands)
        if manager in words and not installs_it and _folder_of(manager) != _folder_of("node"):
            names.append(manager)
    return [name for name in names if _folder_of(name) not in (None, *_SANDBOX_PATH)]


def _folder_of(program: str) -> str | None:
    """Return the folder on the user's PATH that has a program, or None if none has it."""
    found = shutil.which(program)
    return os.path.dirname(found) if found else None


def _with_requirement_files(given: TaskFile, snapshot: Snapshot, history: History) -> TaskFile:
    """Return the settings with each file of requirements either named within the repository, or written out.

    A file of the repository is read anew at each commit. Any other must be in the task, so that the suite can move.
    """
    requirements: list[str] = []
    writes = []
    arguments = iter(pip_arguments(given.requirements))
    for argument in arguments:
        if argument not in ("-r", "--requirement"):
            requirements.append(argument)
            continue
        name = next(arguments, "")
        file = Path(name).expanduser()
        in_repository = [os.path.relpath(file.resolve(), Path(history.repo).expanduser().resolve())]
        in_repository += [] if file.is_file() and Path(history.repo).exists() else [os.path.normpath(name)]
        if found := next((path for path in in_repository if path in snapshot.paths), None):
            requirements += ["-r", found]
        elif file.is_file():
            lines = shlex.join(_with_nested_files(file, ()).splitlines())
            writes.append(
                f'printf \'%s\\n\' {lines} >"$TMPDIR/wanted.txt" && python -m pip install -r "$TMPDIR/wanted.txt"'
            )
        else:
            raise BadInput(
                f"{name}: is neither here nor in the repository. Name a file of requirements, or a package (-r)."
            )
    install = " && ".join(filter(None, [*writes, given.install])) or None
    return given.model_copy(update={"requirements": requirements, "install": install})


def _with_nested_files(file: Path, outer: tuple[Path, ...]) -> str:
    if file.resolve() in outer:
        raise BadInput(f"{file}: includes itself. Remove that -r line.")
    within = (*outer, file.resolve())
    return _NESTED_FILE.sub(lambda line: _with_nested_files(file.parent / line[1], within), read_text(file))
