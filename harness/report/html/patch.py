"""Splits a patch into lines to show. Only git's octal quoting of file names is undone."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Kind = Literal["file", "header", "added", "removed", "context"]

_KIND_OF_SIGN: dict[str, Kind] = {"+": "added", "-": "removed", "@": "header"}
# Elsewhere on the page these are shown as spaces.
_ODD_BREAK = re.compile(r"[\v\f\x1c-\x1f\x85\u2028\u2029]")
_QUOTED_NAME = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([23][0-7]{2})|\\.")


class PatchLine(NamedTuple):
    """One line. In a hunk, `sign` is its first character and `text` the rest."""

    kind: Kind
    sign: str
    text: str


def lines_of(patch: bytes) -> Iterator[PatchLine]:
    text = patch.decode(errors="backslashreplace").replace("\r", "␍").removesuffix("\n")
    text = _ODD_BREAK.sub(lambda found: ascii(found[0])[1:-1], text)
    in_header = False
    for line in text.split("\n") if text else ():
        starts_file = line.startswith("diff --git ")
        in_header = starts_file or (in_header and not line.startswith("@@"))
        if in_header:
            yield PatchLine("file" if starts_file else "header", "", _QUOTED_NAME.sub(_readable_name, line))
        else:
            yield PatchLine(_KIND_OF_SIGN.get(line[:1], "context"), line[:1], line[1:])


def _readable_name(quoted: re.Match[str]) -> str:
    """Writes a name as git does with `core.quotePath` off, unless it is not UTF-8."""
    content = _ESCAPE.sub(lambda code: bytes([int(code[1], 8)]) if code[1] else code[0], quoted[1].encode())
    try:
        name = content.decode()
    except UnicodeDecodeError:
        return quoted[0]
    return f'"{name}"' if "\\" in name else name
