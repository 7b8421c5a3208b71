"""The shell commands that a report suggests. A path that is unknown is written as a word in capitals."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from harness.analysis.location import Location
from harness.analysis.mechanism.changes import why_command
from harness.text import printable


def about(location: Location, verb: str, *options: str) -> str:
    """Return a command that takes the trial's folder, such as `report` or `judge`."""
    return shlex.join(["pairtrial", verb, _folder(location), *options])


def resume(location: Location, *options: str) -> str:
    """Return the command that goes on with this trial."""
    return shlex.join(["pairtrial", "run", _trial_file(location), "--out", _folder(location), *options])


def new_trial(location: Location, *, reuse: bool) -> str:
    """Return the command that runs the trial file, once it is edited, into the next numbered folder."""
    out = "NEW"
    if folder := location.folder:
        numbered = re.fullmatch(r"(.*)-(\d{1,2})", folder.name, re.DOTALL)
        name = f"{numbered[1]}-{int(numbered[2]) + 1}" if numbered else f"{folder.name}-2"
        out = _typed(folder.parent / name, out)
    earlier = ["--reuse", _folder(location)] if reuse else []
    return shlex.join(["pairtrial", "run", _trial_file(location), "--out", out, *earlier])


def why(location: Location, arm: str, change: str | None = None) -> str:
    """Return the command that tests a change to an arm, or the changes that its lost runs suggest.

    A folder holds one set of experiments, so it is named after the arm and the setting.
    """
    name = f"why-{arm}-{change.partition('=')[0]}" if change else f"why-{arm}"
    folder = location.folder
    out = _typed(folder.parent / f"{folder.name}-{name}" if folder else None, "NEW")
    return why_command(arm, change, _folder(location), out)


def in_folder(location: Location, name: str) -> str:
    """Return the path of a file in the trial's folder."""
    return f"{_folder(location)}/{name}"


def _folder(location: Location) -> str:
    return _typed(location.folder, "DIR")


def _trial_file(location: Location) -> str:
    return _typed(location.trial_file, "TRIAL.toml")


def _typed(path: Path | None, placeholder: str) -> str:
    """Write a path as it would be typed in the current folder."""
    if path is None:
        return placeholder
    text = str(path)
    with suppress(ValueError, FileNotFoundError):  # It lies elsewhere, or the current folder was deleted.
        text = str(path.relative_to(Path.cwd()))
    if printable(text) != text:  # Once it was escaped for the screen, it would name another path.
        return placeholder
    return f"./{text}" if text.startswith("-") else text
