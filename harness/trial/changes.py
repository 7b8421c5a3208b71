"""Refusing a trial file or a task that is no longer as it was frozen, and naming what changed."""

from hashlib import sha256
from pathlib import Path

from harness.config.protocol import LOOP_VERSION, FrozenTask, FrozenTrial
from harness.config.task import FOLDER_FIELDS, Task, digest_tree, digest_with_lf, has_digest, with_lf
from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.text import listed
from harness.trial.judges import refuse_changed_judges
from harness.trial.load import LoadedTrial
from harness.trial.upgrade import without_upgrade

MAX_LINES_SHOWN = 20

_LINE_ENDS = "only in its line ends (CRLF against LF)"
_LINE_ENDS_CURE = (
    "Git's core.autocrlf converts line ends in a clone. Clone the tasks again with the setting that they were "
    "frozen with, usually `git clone -c core.autocrlf=false`, and commit a .gitattributes with `* -text`."
)
_FOLDER_LABELS = {
    "files": "starting files",
    "hidden": "hidden files",
    "solution": "solution",
    "judge_files": "judge's files",
    "image_context": "image's build folder",
}


def refuse_changed_trial(ledger: Ledger, loaded: LoadedTrial, cure: str | None = None) -> None:
    """Raise BadInput if the trial cannot go on as it was frozen. `cure` replaces the message's usual advice."""
    frozen = ledger.protocol
    if frozen.why:
        raise BadInput(
            f"{ledger.folder}: holds the experiments of `why`, which only that command goes on with. "
            "Choose a new output folder (--out)."
        )
    if frozen.has_another_loop:
        raise BadInput(
            f"{ledger.folder}: was frozen with version {frozen.loop_version} of the agent loop, and this Pairtrial "
            f"has version {LOOP_VERSION}. Runs of the two cannot be compared. Go on with the Pairtrial that "
            "froze it, or start a new trial in another folder (--out)."
        )
    refuse_changes(
        [
            *frozen.changes_to(without_upgrade(loaded.protocol, loaded.arms, frozen)),
            *_task_changes(frozen, loaded),
        ],
        loaded.path,
        ledger.folder,
        cure,
    )
    refuse_changed_judges(ledger, loaded)


def refuse_changed_tasks(ledger: Ledger, loaded: LoadedTrial) -> None:
    """Raise BadInput if a task was added, removed or changed."""
    refuse_changes(_task_changes(ledger.protocol, loaded), loaded.path, ledger.folder)


def part_digests(task: Task) -> dict[str, str]:
    """Return a short digest of each part of a task, blind to line ends. This blocks."""
    not_settings = {"folder", "repo", "prompt", "gold_patch", *FOLDER_FIELDS}
    if task.image_context:
        not_settings.add("image")  # Its name may be made from the build folder's digest.
    parts = {
        "settings": task.model_dump_json(exclude=not_settings, exclude_defaults=True).encode(),
        "prompt": with_lf(task.prompt.encode()),
    }
    if task.gold_patch:
        parts["gold patch"] = with_lf(task.gold_patch)
    for field, label in _FOLDER_LABELS.items():
        if folder := getattr(task, field):
            parts[label] = digest_tree(folder, with_lf)
    return {part: sha256(content).hexdigest()[:16] for part, content in parts.items()}


def _task_changes(frozen: FrozenTrial, loaded: LoadedTrial) -> list[str]:
    before = {task.id: task for task in frozen.tasks}
    after = {task.id: task for task in loaded.protocol.tasks}
    changes = []
    for task_id in sorted(before | after):
        if task_id not in before:
            changes.append(f"task {task_id} was added")
        elif task_id not in after:
            changes.append(f"task {task_id} was removed")
        elif before[task_id].digest != after[task_id].digest:
            if has_digest(loaded.tasks[task_id], before[task_id].digest):
                continue
            where = _where_changed(before[task_id], loaded.tasks[task_id])
            changes.append(f"task {task_id} was changed" + (f", {where}" if where else ""))
    return changes


def _where_changed(frozen: FrozenTask, task: Task) -> str | None:
    """Say which parts of a changed task differ, if the protocol tells."""
    if not frozen.parts:
        return _LINE_ENDS if digest_with_lf(task) == frozen.digest else None
    parts = part_digests(task)
    changed = [part for part in frozen.parts | parts if frozen.parts.get(part) != parts.get(part)]
    return f"in its {' and '.join(changed)}" if changed else _LINE_ENDS


def refuse_changes(changes: list[str], trial_file: Path, out: Path, cure: str | None = None) -> None:
    """Raise BadInput that lists the changes, if there are any."""
    if not changes:
        return
    lines = listed(changes, MAX_LINES_SHOWN, "\n  ")
    if any(change.endswith(_LINE_ENDS) for change in changes):
        lines += f"\n{_LINE_ENDS_CURE}"
    cure = cure or (
        "A changed protocol is a new trial: undo the change, or choose a new output folder (--out). "
        f"With --reuse {out}, it takes over the finished runs that the change leaves as they were."
    )
    raise BadInput(f"{trial_file}: is no longer the trial that is frozen in {out}:\n  {lines}\n{cure}")
