"""Writes the prompt of a mined task."""

import re
from collections import defaultdict
from collections.abc import Sequence

from anyio.to_thread import run_sync

from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.run_tests import JudgeFault, gold_patch, run_tests
from harness.grading.score import score
from harness.sandbox.work_area import WorkArea
from harness.suite.fairness.choice import Choice, alter
from harness.suite.fairness.commit import Commit, read_commit
from harness.suite.fairness.default_exports import default_export_choices
from harness.suite.fairness.entry_points import entry_point_choices
from harness.suite.fairness.names import file_choices, name_choices
from harness.suite.fairness.probe import Needs, find_needs
from harness.suite.fairness.signatures import signature_choices
from harness.suite.fairness.texts import text_choices
from harness.suite.prompt_lint import NEEDED, UNCHECKED

MAX_LISTED = 30

_TRAILER = re.compile(r"^([\w-]+-by|Change-Id|git-svn-id):.*$|^\(cherry picked from .*$", re.I | re.M)


def draft_prompt(message: str) -> str:
    """Return the prompt that a task has until it is calibrated: the commit's message, less its trailers."""
    return (_TRAILER.sub("", message).strip() or "(The commit has no message.)") + "\n"


async def complete_prompt(work_area: WorkArea, task: Task, calibration: Calibration) -> str | None:
    """Add what the tests need to the prompt.md of a calibrated task, or return why the task must be dropped."""
    assert task.folder
    needs = await _needs_of(work_area, task, calibration)
    listed = needs.needed + needs.unchecked
    if len(listed) > MAX_LISTED:
        return (
            f"its tests may need {len(listed)} new names and texts, and a prompt lists at most {MAX_LISTED}"
        )
    parts = [task.prompt, *_section(NEEDED, needs.needed), *_section(UNCHECKED, needs.unchecked)]
    (task.folder / "prompt.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8", errors="replace")
    return None


async def _needs_of(work_area: WorkArea, task: Task, calibration: Calibration) -> Needs:
    gold = await gold_patch(work_area, task)
    assert gold
    commit = await run_sync(read_commit, task, await work_area.starting_files(task), gold)

    async def notices(choices: Sequence[Choice]) -> bool | None:
        try:
            run = await run_tests(
                work_area, task, gold, lambda checkout: alter(checkout.path, commit, choices)
            )
        except JudgeFault:
            return None
        if run.trouble or run.disk_was_full:
            return None
        return not score(calibration, run.findings).resolved

    return await find_needs(await run_sync(_choices, commit), notices)


def _choices(commit: Commit) -> list[Choice]:
    """Return each spelling once. A name covers the strings that hold nothing else."""
    entry_points = list(entry_point_choices(commit))
    choices: dict[str, Choice] = {}
    for choice in [*name_choices(commit), *file_choices(commit), *text_choices(commit)]:
        # A file or a function that is spelt as an import path is not needed just because the path is.
        choices.setdefault(choice.spelling, choice.apart_from(entry_points))
    return [*entry_points, *default_export_choices(commit), *signature_choices(commit), *choices.values()]


def _section(opening: str, choices: list[Choice]) -> list[str]:
    """Return the paragraphs that list these choices under their headings."""
    bullets: defaultdict[str, list[str]] = defaultdict(list)
    for choice in choices:
        bullets[choice.heading].append(f"- {_as_code(choice.spelling)}")
    paragraphs = [f"{heading}:\n" + "\n".join(lines) for heading, lines in bullets.items()]
    return [opening, *paragraphs] if choices else []


def _as_code(text: str) -> str:
    """Return a Markdown code span, whatever backticks the text holds."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"
