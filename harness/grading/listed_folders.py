"""Finds the folders whose files a project loads without naming them, such as those of plug-ins and migrations."""

import posixpath
import re
from collections.abc import Iterable

_LISTED_BY_FRAMEWORKS = re.compile(r"(^|/)(migrations|db/migrate|db/migration|alembic/versions)$")
_TOOLING = re.compile(r"(setup|noxfile|tasks)\.py$|(docs?|scripts|tools|examples|benchmarks)/")
"""These list source folders to package or check them, which does not make a scratch file there a part of a fix."""
_LISTING = re.compile(r"\b(?:iter_modules|walk_packages|listdir|scandir|iterdir|glob|readdir|readdirSync)\(")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:(?:const|let|var) +)?(\w+)(?::[^=\n]*)? *= *(.*)", re.MULTILINE)
_OWN_FOLDER = re.compile(r"(?<!\.)\b(?:__path__|__file__|__dirname)\b")
_PACKAGE_PATH = re.compile(r"(\w+)\.__path__")
_STRING = re.compile(r"""["'`]([^"'`\n]*)["'`]""")


def listed_folders(folders: set[str], sources: Iterable[tuple[str, str]]) -> set[str]:
    """Return those of the folders that a framework lists, or that one of these paths and texts does."""
    listed = {folder for folder in folders if _LISTED_BY_FRAMEWORKS.search(folder)}
    waiting = folders - listed
    if not waiting:
        return listed
    for source, text in sources:
        if _TOOLING.match(source):
            continue
        for code in _listings(text):
            paths = [string.split("/") for string in _STRING.findall(code)]
            names = {part for parts in paths for part in parts if re.fullmatch(r"\w[\w-]*", part)}
            names.update(_PACKAGE_PATH.findall(code))
            listed |= {folder for folder in waiting if posixpath.basename(folder) in names}
            if not names and _OWN_FOLDER.search(code):
                listed |= waiting & {posixpath.dirname(source)}
    return listed


def _listings(text: str) -> list[str]:
    """Return each line that lists a folder, followed by the values of the variables in it."""
    if not _LISTING.search(text):
        return []
    values = dict(_ASSIGNMENT.findall(text))
    return [
        " ".join([line, *(values.get(word, "") for word in re.findall(r"\w+", line))])
        for line in text.split("\n")
        if _LISTING.search(line)
    ]
