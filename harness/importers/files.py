"""Finds the files to import among the files and folders that a user names."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from harness.errors import BadInput
from harness.importers.inspect_logs.log import LISTINGS, is_inspect_log
from harness.importers.swebench import TALLIES
from harness.importers.tables import JSON_SUFFIXES, WORKBOOK_SUFFIXES
from harness.importers.warning import warn
from harness.ledger.writer import holds_trial
from harness.text import listed, printable

_RESULT_SUFFIXES = (".csv", ".tsv", ".eval", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
# A Mac leaves the first two beside a user's files, and Excel leaves the last beside an open workbook.
_LITTER_PREFIXES = ("._", ".DS_Store", "~$")

logger = logging.getLogger("pairtrial")


def result_files(paths: Sequence[Path]) -> list[Path]:
    """Return the named files, with each folder replaced by the result files directly inside it."""
    files = []
    for path in paths:
        if os.path.isdir(path):
            files += _files_in(path)
        elif not path.name.startswith(_LITTER_PREFIXES):
            files.append(path)
    if not files:
        litter = f"{paths[0]}: is a helper file of macOS or Excel, and holds no results. " if paths else ""
        raise BadInput(f"{litter}Name at least one file to import.")
    return files


def _files_in(folder: Path) -> list[Path]:
    try:
        if holds_trial(folder):
            raise BadInput(
                f"{folder}: holds a trial, which needs no import. Read it with `pairtrial report`."
            )
        entries = sorted(
            path for path in folder.iterdir() if not path.name.startswith((".", *_LITTER_PREFIXES))
        )
    except OSError as error:
        raise BadInput(f"{folder}: cannot be read: {error.strerror}. Check its permissions.") from None
    files = [path for path in entries if path.suffix.lower() in _RESULT_SUFFIXES and not os.path.isdir(path)]
    files = [path for path in files if path.name not in TALLIES]
    if any(is_inspect_log(path) for path in files if path.name not in LISTINGS):
        entries = [path for path in entries if path.name not in LISTINGS]
        files = [path for path in files if path.name not in LISTINGS]
    if not files:
        raise BadInput(
            f"{folder}: holds no file that ends in {', '.join(_RESULT_SUFFIXES)}. The folders inside it are not "
            "searched: name those folders, or the files themselves."
        )
    logger.info(printable(f"{folder}: importing {listed([path.name for path in files])}"))
    if others := [path.name for path in entries if path not in files]:
        warn(f"{folder}: these are not read unless you name them: {listed(others)}")
    return files
