"""Mining a git history for tasks: each commit that changes both source and tests is tried in the sandbox."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path

import filelock
import msgspec
from anyio.to_thread import run_sync

from harness.checkout.git import GitFailed
from harness.checkout.patch import parse_patch
from harness.concurrency import block_on, together
from harness.config.reader import read_text, validate
from harness.config.task import Task, TaskFile
from harness.errors import BadInput
from harness.grading.calibration import calibrate
from harness.grading.path_patterns import MINING_TEST_GLOBS
from harness.host import remove_tree
from harness.progress import Progress, show_progress
from harness.sandbox.cpus import usable_cpus
from harness.sandbox.install.installer import FAILED
from harness.sandbox.select import sandbox_for
from harness.sandbox.work_area import WorkArea, open_work_area
from harness.suite.fairness.prompt import complete_prompt
from harness.suite.mine.candidate import BUNDLE, Candidate, globs_in_use
from harness.suite.mine.history import Commit, History
from harness.suite.mine.lookalikes import Lookalikes
from harness.suite.mine.recipe import UNKNOWN_TEST, Recipe, settle_recipe

RECORD = "mined.jsonl"
MAX_FILES = 1000


class MinedCommit(msgspec.Struct, frozen=True):
    """The outcome of trying one commit as a task. Each is a line of mined.jsonl.

    Attributes:
        commit: The commit's full ID.
        subject: The first line of its message.
        task: The ID of the task that it became, or None if it was dropped.
        reason: Why it was dropped, or None if it was kept.
        settings: A digest of the mining settings. Under other settings, a dropped commit is tried again.
    """

    commit: str
    subject: str
    task: str | None
    reason: str | None
    settings: str


def mine_tasks(
    repo: str | Path,
    out: str | Path,
    *,
    test: str | None = None,
    install: str | None = None,
    toolchains: Sequence[str] = (),
    requirements: Sequence[str] = (),
    setup: str | None = None,
    image: str | None = None,
    timeout_seconds: float = 600.0,
    test_files: Sequence[str] = (),
    revisions: str = "HEAD",
    limit: int | None = None,
    max_lines: int = 500,
    sandbox: str = "auto",
) -> list[MinedCommit]:
    """Write a task folder for each commit whose tests fail before it and pass after it.

    A merged pull request counts as one commit. The commands are first tried on the head commit, and then on the
    others, newest first. A second call with the same `out` resumes the work.

    Args:
        repo: A git repository's folder or URL. It is never written to.
        out: The folder for the tasks.
        test: The command that runs the tests. `{junit}` stands for where to write JUnit XML; without it the
            exit code decides. `{tests}` stands for the test files that the commit changed. By default it is
            worked out, for pytest, Vitest, Jest, Mocha and Node.
        install: The command that installs the dependencies, with the network. It is worked out along with `test`,
            or if no test passes without one.
        toolchains: Programs outside /usr, or their folders. By default, those that the commands call.
        requirements: The Python packages that the tests need, or files that list them.
        setup: A command to run once on the starting files.
        image: The container image to run in.
        timeout_seconds: The longest that the tests may take.
        test_files: Globs that say which files are tests, instead of the usual names.
        revisions: A branch, or a range such as "v1..main".
        limit: Stop once `out` has this many tasks.
        max_lines: Drop commits that change more lines of source than this.
        sandbox: The sandbox to run the tests in.

    Returns:
        The outcome of each commit tried so far, in this call or an earlier one, newest first.

    Raises:
        BadInput: A setting is invalid, the repository cannot be cloned, no commit changes both source and
            tests, the test command cannot be worked out, the test environment cannot be built, or `out` is
            unwritable or in use by another miner.
        OSError: The disk is full.
    """
    test_globs = list(test_files or MINING_TEST_GLOBS)
    given = {
        "test": UNKNOWN_TEST if test is None else test,
        "install": install,
        "toolchains": list(toolchains),
        "requirements": list(requirements),
        "setup": setup,
        "image": image,
        "timeout_seconds": timeout_seconds,
    }
    table = validate(TaskFile, given, "tasks mine")
    empty_task = Task(**table.model_dump(), id="mining", prompt="-")
    out = Path(out).resolve()
    with open_work_area(sandbox_for(sandbox, [empty_task])) as work_area:
        history = History(str(repo), work_area.new_folder())
        commits = history.commits(revisions)
        head = history.head_of(revisions)
        lookalikes = Lookalikes(history, head, table.test) if commits and not test_files else None
        candidate_of = partial(Candidate.of, test_globs=test_globs, lookalikes=lookalikes)
        candidates = [
            candidate for candidate in map(candidate_of, commits) if candidate.tests and candidate.source
        ]
        if not candidates:
            raise BadInput(
                f"{repo}: none of its {len(commits)} commits after the first changes both source and tests. "
                "If its tests have unusual names, give globs for them (--test-files). "
                "If it is a shallow clone, deepen it."
            )
        # An agent must not pass the tests that its commit left alone by editing them.
        in_use = globs_in_use(test_globs, candidates)
        guarded = lookalikes.sparing_source(in_use) if lookalikes else in_use
        protected = dict.fromkeys([*table.protected, *guarded])
        table = table.model_copy(update={"protected": list(protected)})
        with _staging_in(out) as staging, show_progress() as progress:
            progress.msg(f"{len(candidates)} of {len(commits)} commits change both source and tests")
            miner = _Miner(history, table, candidate_of, max_lines, staging, work_area, progress)
            block_on(lambda _: miner.mine(candidates, limit, head))
    ids = [candidate.commit.id for candidate in candidates]
    return [miner.outcomes[id] for id in ids if id in miner.outcomes]


class _Miner:
    """Tries candidates in a staging folder, moves those that calibrate into the suite, and records each outcome."""

    def __init__(
        self,
        history: History,
        table: TaskFile,
        candidate_of: Callable[[Commit], Candidate],
        max_lines: int,
        staging: Path,
        work_area: WorkArea,
        progress: Progress,
    ) -> None:
        self._history = history
        self._table = table
        self._candidate_of = candidate_of
        self._max_lines = max_lines
        self._staging = staging
        self._out = staging.parent
        self._work_area = work_area
        self._progress = progress
        how = f"{table.model_dump_json(exclude={'protected'})} {max_lines} {work_area.sandbox.name}"
        # A staged task is not in the bundle yet, so it reads its starting files from the clone.
        (staging / BUNDLE).symlink_to(history.folder)
        self._settings = sha256(how.encode()).hexdigest()[:12]
        self.outcomes = {
            line.commit: line
            for line in _read_record(self._out / RECORD)
            # An install command may have failed only because the network did.
            if line.task or (line.settings == self._settings and FAILED not in str(line.reason))
        }

    async def mine(self, candidates: list[Candidate], limit: int | None, head: str) -> None:
        """Try the candidates that have no outcome yet, one on each core, until the suite has `limit` tasks."""
        waiting = [candidate for candidate in candidates if candidate.commit.id not in self.outcomes]
        kept = sum((self._out / line.task).is_dir() for line in self.outcomes.values() if line.task)
        wanted = len(waiting) if limit is None else limit - kept
        if not waiting or wanted <= 0:
            return
        some_tests = candidates[0].runnable_tests()
        recipe = await settle_recipe(
            self._table, self._history, head, some_tests, self._work_area, self._progress
        )
        if limit is None:
            self._progress.begin("mining", len(candidates), "commits", len(candidates) - len(waiting))
        else:
            self._progress.begin("mining", min(limit, kept + len(waiting)), "tasks", kept)
        queue = iter(waiting)

        async def work() -> None:
            # Each attempt reserves a place under the limit, so timing never decides which commits are kept.
            nonlocal wanted
            while wanted > 0 and (candidate := next(queue, None)):
                wanted -= 1
                reason = await self._try(candidate, recipe)
                if reason:
                    wanted += 1
                self._record(candidate, reason)
                if limit is None or not reason:
                    self._progress.advance()

        await together(work() for _ in range(usable_cpus()))

    async def _try(self, candidate: Candidate, recipe: Recipe) -> str | None:
        """Add the candidate to the suite and return None, or return the reason for dropping it."""
        folder = self._staging / candidate.id
        home = self._out / candidate.id
        if home.exists():
            return None  # An earlier launch kept the task, but ended before recording it.
        for part in candidate.commit.parts:
            if part in self.outcomes and (earlier := self.outcomes[part].task):
                return f"one of its commits is already the task {earlier}"
        try:
            commit = await run_sync(self._history.with_submodule_files, candidate.commit)
            candidate = await run_sync(self._candidate_of, commit)
            if len(commit.changes) > MAX_FILES:
                return f"it changes {len(commit.changes)} files, which is an import rather than a task"
            if not (candidate.tests and candidate.source):
                return "it changes a submodule, but no source or no test that can be fetched"
            fix = await run_sync(self._history.patch, candidate.commit, candidate.source)
            size = len(_changes_in(fix))
            if size > self._max_lines:
                return f"it changes {size} lines of source, over the limit of {self._max_lines} (--max-lines)"
            table = await run_sync(recipe.table_for, await run_sync(self._history.snapshot, commit.parent))
            await run_sync(candidate.write, self._history, table, folder)
        except (GitFailed, UnicodeEncodeError) as error:
            return f"it cannot be written as a task: {error}"
        task = Task.from_folder(folder)
        calibration = await calibrate(self._work_area, task)
        if calibration.status == "calibrated":
            reason = await complete_prompt(self._work_area, task, calibration)
        else:
            reason = calibration.reason
        await self._work_area.release(task)
        if reason:
            missing = self._history.missing_submodules(commit.parent)
            return f"its submodule {missing[0]} cannot be fetched, and {reason}" if missing else reason
        if twin := self._twin_of(folder):
            return f"it makes the same change as {twin}"
        assert task.commit
        self._history.add_to_bundle(task.commit, self._out / BUNDLE)
        folder.rename(home)
        return None

    def _twin_of(self, folder: Path) -> str | None:
        """Return the ID of a kept task with the same fix or the same tests, as a rebased commit would have."""
        changes = _changes_in((folder / "gold.patch").read_bytes())
        tests = _hidden_files_in(folder)
        for gold in self._out.glob("*/gold.patch"):
            has_same_fix = changes and _changes_in(gold.read_bytes()) == changes
            if has_same_fix or (tests and _hidden_files_in(gold.parent) == tests):
                return gold.parent.name
        return None

    def _record(self, candidate: Candidate, reason: str | None) -> None:
        commit = candidate.commit
        line = MinedCommit(
            commit.id, commit.subject, None if reason else candidate.id, reason, self._settings
        )
        with (self._out / RECORD).open("ab") as record:
            record.write(msgspec.json.encode(line) + b"\n")
        self.outcomes[commit.id] = line
        self._progress.msg(
            f"dropped {candidate.id}: {' '.join(reason.split())}" if reason else f"kept {line.task}"
        )


def _changes_in(patch: bytes) -> list[str]:
    """Return the removed and added lines with their signs, but without paths, positions or context."""
    files = parse_patch(patch)
    removed = [f"-{line}" for file in files for line in file.removed]
    added = [f"+{line}" for file in files for line in file.added]
    return removed + added


def _hidden_files_in(task_folder: Path) -> dict[Path, bytes]:
    hidden = task_folder / "hidden"
    return {path.relative_to(hidden): path.read_bytes() for path in hidden.rglob("*") if path.is_file()}


def _read_record(path: Path) -> Iterator[MinedCommit]:
    if not path.exists():
        return
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                yield msgspec.json.decode(line, type=MinedCommit)
        except msgspec.DecodeError:
            raise BadInput(
                f"{path}: line {number} is damaged. Delete it, and its commit is tried again."
            ) from None


@contextmanager
def _staging_in(out: Path) -> Iterator[Path]:
    """Lock and yield the folder for unfinished tasks, which only one miner may use at a time."""
    staging = out / ".mining"
    try:
        staging.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(staging / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise BadInput(f"{out}: is being mined by another process. Wait for it to end.") from None
    except OSError as error:
        raise BadInput(
            f"{out}: cannot be written: {error.strerror}. Choose another output folder (--out)."
        ) from None
    with lock:
        for leftover in staging.glob("[!.]*"):
            remove_tree(leftover)
        try:
            yield staging
        finally:
            remove_tree(staging)
