"""Keeps stale build products out of a grade. Every function here blocks."""

import glob
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from harness.checkout.dates import date_layers, date_long_ago, is_compiled, is_inside
from harness.config.task import BYTECODE_FOLDER
from harness.host import remove_tree

_TYPESCRIPT = {".ts": ".js", ".tsx": ".js", ".mts": ".mjs", ".cts": ".cjs"}
_OUTPUT_FOLDERS = ("dist", "build", "lib", "out")


def force_rebuild(
    root: Path,
    changed: list[str],
    laid_over: list[str],
    before_setup: Collection[str],
    in_gold: Collection[str],
    put_back: Collection[str] = (),
) -> None:
    """Date the files of a patched checkout so that no build product is newer than what it is built from.

    A file that the patch `changed` may have been generated before the last edit. So the likelier it is to be a
    source, the newer it is made: first if it was there `before_setup`, and then if gold changes it too. The files
    `laid_over` the patch are the newest. What set-up made and has been `put_back` is older than all those sources,
    or an old test program would never be built again.
    """
    old = [path for path in changed if path in before_setup]
    also_in_gold = [path for path in changed if path in in_gold]
    date_layers(root, [changed, put_back, old, also_in_gold, laid_over])
    date_long_ago(root, [path for path in {*changed} - {*laid_over, *in_gold} if is_compiled(root, path)])
    outdated = [cache for path in changed + laid_over for cache in _bytecode_of(root, PurePosixPath(path))]
    # This file says that tsc's output is up to date, but a patch may hold it without that output.
    outdated += [path for path in changed if path.endswith(".tsbuildinfo")]
    gone = {path for path in old if not os.path.lexists(root / path)}
    orphans = {output for path in gone for output in _javascript_of(PurePosixPath(path))}
    orphans -= {output for path in {*changed} - gone for output in _javascript_of(PurePosixPath(path))}
    outdated += orphans.difference(before_setup, changed, laid_over)
    for path in outdated:
        if is_inside(root, path):
            remove_tree(root / path)


def _javascript_of(file: PurePosixPath) -> Iterator[str]:
    """Yield the usual places of what a TypeScript source is compiled to. tsc never deletes those files."""
    if file.suffix not in _TYPESCRIPT:
        return
    places = [file]
    for package in file.parents:
        inside = file.relative_to(package)
        for output in _OUTPUT_FOLDERS:
            places.append(package / output / inside)
            if inside.is_relative_to("src"):
                places.append(package / output / inside.relative_to("src"))
    yield from (str(place.with_suffix(_TYPESCRIPT[file.suffix])) for place in places)


def _bytecode_of(root: Path, file: PurePosixPath) -> list[str]:
    """Return the cached bytecode of a Python source, or the file itself if it is cached bytecode.

    Python trusts a cache whose source has the same size and second, and never checks some kinds at all.
    """
    if file.parent.name == BYTECODE_FOLDER:
        return [str(file)]
    if file.suffix != ".py":
        return []
    return glob.glob(glob.escape(str(file.parent / BYTECODE_FOLDER / file.stem)) + ".*.pyc", root_dir=root)
