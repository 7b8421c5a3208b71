"""Writes the prompt of a mined task."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from anyio.to_thread import run_sync

from harness.checkout.patch import parse_patch
from harness.config.protocol import Calibration
from harness.config.task import Task
from harness.grading.restore import hidden_files
from harness.host import read_plain_file
from harness.sandbox.work_area import WorkArea

MAX_NAMES = 20

_MAX_FILE_BYTES = 2**22
_TRAILER = re.compile(r"^([\w-]+-by|Change-Id|git-svn-id):.*$|^\(cherry picked from .*$", re.I | re.M)
_NAME = re.compile(r"[^\W\d][\w$]{2,}")
_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\])*)\1""")
_COMMENT = re.compile(r"(^|\s)(#|//|/?\*|--)\s.*|\"\"\".*")
_PROSE_FILE = re.compile(r"(\.(md|rst|txt|adoc)|(^|/)[A-Z]+)$")


def draft_prompt(message: str) -> str:
    """Return the prompt that a task has until it is calibrated: the commit's message, less its trailers."""
    return (_TRAILER.sub("", message).strip() or "(The commit has no message.)") + "\n"


async def complete_prompt(work_area: WorkArea, task: Task, calibration: Calibration) -> str | None:
    """Add what the tests need to the prompt.md of a calibrated task, or return why the task must be dropped."""
    assert task.folder
    starting_files = await work_area.starting_files(task)
    sources = [starting_files.files / path for path in work_area.sources(task)]
    if names := await run_sync(_new_names, task, sources):
        listed = "".join(f"- `{name}`\n" for name in names)
        prompt = f"{task.prompt}\n\nThe tests rely on these new names and texts:\n\n{listed}"
        (task.folder / "prompt.md").write_text(prompt, encoding="utf-8")
    return None


def _new_names(task: Task, sources: list[Path]) -> list[str]:
    """Return the new names and strings that both the fix and its tests use. No agent could guess them."""
    fix = [file for file in parse_patch(task.gold_patch or b"") if not _PROSE_FILE.search(file.path)]
    added = _without_comments(line for file in fix for line in file.added)
    tests = _without_comments(_text_of(hidden_files(task).values()).splitlines())
    used = set(_NAME.findall(tests))
    names = set(_NAME.findall(_STRING.sub("", added))) & used
    names |= {PurePosixPath(file.path).stem for file in fix if not file.deleted} & used
    texts = {text for _, text in _STRING.findall(added) if _NAME.search(text) and text in tests}
    old = _text_of(sources)
    shared = sorted(names) + sorted(texts - names)
    return [name for name in shared if not re.search(rf"\b{re.escape(name)}\b", old)][:MAX_NAMES]


def _text_of(files: Iterable[Path]) -> str:
    contents = (read_plain_file(file, _MAX_FILE_BYTES) or b"" for file in files)
    return b"\n".join(contents).decode(errors="replace")


def _without_comments(lines: Iterable[str]) -> str:
    return "\n".join(_COMMENT.sub("", line) for line in lines)
