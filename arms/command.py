"""An arm that runs any agent program, and meters its model calls through a gateway."""

import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from harness import Arm, Run

_GATEWAY_SETS = re.compile(r"(OPENAI|ANTHROPIC)_(BASE_URL|API_KEY)|PAIRTRIAL_.*")


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError("it should be the name of an environment variable, such as MY_PROGRAM")
    if _GATEWAY_SETS.fullmatch(name):
        raise ValueError("the gateway sets this variable, so remove it. The real key is named under [model]")
    return name


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it should hold no NUL character")
    return text


def _require_table(folders: object) -> object:
    if not isinstance(folders, dict):
        raise ValueError('give each folder a name, as in folders = { MY_PROGRAM = "~/my-program" }')
    return folders


Variables = dict[Annotated[str, AfterValidator(_variable_name)], Annotated[str, AfterValidator(_no_nul)]]


class Command(Arm):
    """A program runs in the sandbox and the checkout. Its only way out is a gateway to the trial's model."""

    command: Annotated[str, Field(pattern=r"\S")]
    """A shell command. The task is in the file $PAIRTRIAL_PROMPT_FILE."""
    folders: Annotated[Variables, BeforeValidator(_require_table)] = Field(default_factory=dict)
    """Host folders that it may read, by the variable that will hold each one's path."""
    env: Variables = Field(default_factory=dict)
    """Further variables. They are frozen in the protocol as written, so put no secret here."""

    _found: dict[str, Path] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _find_folders(self, info: ValidationInfo) -> Self:
        """Resolve `folders` if a trial file is being loaded. The protocol keeps the paths as they were typed."""
        if info.context:
            self._found = {
                name: _resolve_folder(name, path, info.context["folder"])
                for name, path in self.folders.items()
            }
        return self

    async def solve(self, run: Run) -> None:
        await run.program(self.command, folders=self._found, env=self.env)


def _resolve_folder(name: str, typed: str, beside: Path) -> Path:
    """Return the real path of a folder. Raise ValueError if it is missing or would expose private files."""
    where = f'folders.{name} = "{typed}"'
    expanded = os.path.expanduser(os.path.expandvars(typed))
    if unset := re.search(r"\$\{?(\w+)", expanded):
        raise ValueError(f"{where} uses ${unset[1]}, which is not set. Set it: export {unset[1]}=FOLDER")
    folder = Path(os.path.realpath(beside / expanded))
    if not (expanded and os.path.isdir(folder)):
        raise ValueError(f"{where} is not a folder ({folder}). Install the program there, or mend the path")
    for private, what in ((os.path.expanduser("~"), "your keys"), (tempfile.gettempdir(), "other runs")):
        if Path(private).resolve().is_relative_to(folder):
            raise ValueError(f"{where} would show {private}, and so {what}. Name the program's own folder")
    return folder
