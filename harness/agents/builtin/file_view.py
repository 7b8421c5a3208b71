"""Shows part of a file with line numbers. Every cut is announced, and all that is shown works as `old_text`.

A file's text is decoded with "surrogateescape" throughout, so that bytes that are not UTF-8 survive an edit.
"""

import re

RAW_BYTE = re.compile("[\udc80-\udcff]")

_LAST_LINES = 20
_CONTEXT_LINES = 3
_CONTEXT_CHARACTERS = 80


def lines_of(text: str) -> list[str]:
    """Split a text at LF and CRLF only, so that its lines are numbered as grep and sed number them."""
    lines = text.replace("\r\n", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def escaped(text: str) -> str:
    r"""Write each byte that is not UTF-8 as \xNN."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def view(text: str, first: int, last: int | None, column: int, room: int) -> str:
    """Show lines `first` to `last` in about `room` bytes, or the file's last lines if it ends before them."""
    lines = lines_of(text)
    if not lines:
        return "[the file is empty]"
    if first <= len(lines):
        return _numbered(lines, first, last or len(lines), column, room)
    start = max(len(lines) - _LAST_LINES + 1, 1)
    while start < len(lines) and _size(lines[start - 1 :]) > room:
        start += 1
    notice = f"[there is no line {first}: the file ends at line {len(lines)}, as follows]"
    return f"{notice}\n{_numbered(lines, start, len(lines), 1, room)}"


def view_around(text: str, start: int, end: int, room: int) -> str:
    """Show the characters from `start` to `end`, with a few lines on either side if there is room."""
    lines = lines_of(text)
    if not lines:
        return "[the file is empty]"
    line = min(line_at(text, start), len(lines))
    last = line_at(text, max(start, end - 1)) + _CONTEXT_LINES
    first = max(line - _CONTEXT_LINES, 1)
    if _size(lines[first - 1 : line]) <= room // 2:
        return _numbered(lines, first, last, 1, room)
    column = start - text.rfind("\n", 0, start)
    return _numbered(lines, line, last, max(column - _CONTEXT_CHARACTERS, 1), room)


def line_at(text: str, position: int) -> int:
    """Return the number of the line that holds a character."""
    return text.count("\n", 0, position) + 1


def _numbered(lines: list[str], first: int, last: int, column: int, room: int) -> str:
    """Show whole lines while they fit. Only a first line that is too long by itself is shown in part."""
    wanted = lines[first - 1 : last]
    length = len(wanted[0])
    if column > max(length, 1):
        return f"[there is no column {column}: line {first} has {length} characters]"
    wanted[0] = wanted[0][column - 1 :]
    shown = [f"[line {first} is shown from column {column}]"] if column > 1 else []
    for number, line in enumerate(wanted, first):
        size = _size([line])
        if size <= room:
            shown.append(f"{number}\t{line}")
            room -= size
            continue
        if number > first:
            shown.append(f"[the file has {len(lines)} lines; go on with start_line = {number}]")
            break
        part = line[:room]
        while _size([part]) > room:
            part = part[: len(part) * 9 // 10]
        shown.append(f"{number}\t{part}")
        shown.append(
            f"[line {number} of {len(lines)} is cut here, and has {length} characters in all; "
            f"go on with start_line = {number}, start_column = {column + len(part)}]"
        )
        break
    result = "\n".join(shown)
    if RAW_BYTE.search(result):
        return f"{escaped(result)}\n[bytes that are not UTF-8 are shown as \\xNN; write them so in edit_file]"
    return result


def _size(lines: list[str]) -> int:
    """Return how many bytes these lines take when they are shown, with an allowance for their numbers."""
    return sum(len(escaped(line).encode()) + 8 for line in lines)
