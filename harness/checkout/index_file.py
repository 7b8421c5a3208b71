"""Writes a git index for files whose blob IDs are known. Git itself would read and hash each file to do so.

The format is version 2 of gitformat-index(5).
"""

import hashlib
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from harness.checkout.scan import FileStatus

# Of a file's status, only the date, mode and size are given. With `core.checkStat = minimal`, git compares no more.
_ENTRY = struct.Struct(">8x II 8x I 8x I 20s H")
_LONGEST_STATED_PATH = 0xFFF


def write_index(index: Path, entries: Mapping[str, str], statuses: Mapping[str, FileStatus]) -> None:
    """Write an index of `entries`, which has the mode and blob ID of each path."""
    parts = [b"DIRC", struct.pack(">II", 2, len(entries))]
    for name, path in sorted(zip(map(os.fsencode, entries), entries, strict=True)):
        mode, blob = entries[path].split()
        status = statuses[path]
        seconds, nanoseconds = divmod(status.mtime, 10**9)
        length = min(len(name), _LONGEST_STATED_PATH)
        head = _ENTRY.pack(
            seconds, nanoseconds, int(mode, 8), status.size % 2**32, bytes.fromhex(blob), length
        )
        parts += [head, name, bytes(8 - (_ENTRY.size + len(name)) % 8)]
    content = b"".join(parts)
    index.write_bytes(content + hashlib.sha1(content).digest())
