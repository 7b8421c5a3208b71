"""Tasks kept as folders, the starter suite among them."""

from pathlib import Path

from harness import BadInput, Task, TaskSource

_PARTS = ("task.toml", "prompt.md", "repo", "hidden")


class Folder(TaskSource):
    """A folder of task folders, or one task folder."""

    def load(self, path: Path | None) -> list[Task]:
        if path is None:
            raise BadInput('[tasks] needs "path", a folder of tasks, or suite = "starter".')
        if path.is_file():
            raise BadInput(
                f'[tasks] path: {path} is a file. Name a folder, or add source = "swebench" for rows.'
            )
        if not path.is_dir():
            raise BadInput(f"[tasks] path: there is no folder {path}. It is relative to the trial file.")
        candidates = [path] if (path / "task.toml").exists() else sorted(path.glob("[!.]*"))
        if any(
            (folder / "instruction.md").exists() and not (folder / "prompt.md").exists()
            for folder in candidates
        ):
            raise BadInput(f'{path}: holds Harbor tasks. Add source = "harbor" to [tasks].')
        # Any one part makes a folder a task, so that a missing task.toml is reported and not skipped.
        folders = [folder for folder in candidates if _has_task_part(folder)]
        if not folders:
            raise BadInput(f"[tasks] path: {path} holds no task. A task is a folder with a task.toml.")
        return [Task.from_folder(folder) for folder in folders]


class Starter(TaskSource):
    """The small Python tasks that come with Pairtrial."""

    def load(self, path: Path | None) -> list[Task]:
        return Folder().load(Path(__file__).with_name("starter"))


def _has_task_part(folder: Path) -> bool:
    if folder.name == "__MACOSX":  # A Mac's zip file mirrors every folder here, to hold its "._" files.
        return False
    return any((folder / part).exists() for part in _PARTS)
