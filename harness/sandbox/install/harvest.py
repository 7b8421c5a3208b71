"""Keeps the third-party part of what an install command did. Every function here blocks."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from hashlib import file_digest, sha256
from pathlib import Path

from harness.checkout.shed import folders_above
from harness.checkout.source import all_paths
from harness.host import read_plain_file, remove_tree, run_program
from harness.sandbox.install.installation import CHECKOUT_FOLDERS, TOOL_CACHES, Installation
from harness.sandbox.install.own_code import Project, remove_own_code
from harness.sandbox.install.registries import RegistrySettings
from harness.sandbox.packages import read_packages

_DEPENDENCY_NAMES = {"node_modules", "bower_components", "vendor", "deps", ".deps", "__pypackages__"}
_DEPENDENCY_MARKERS = ("pyvenv.cfg", "conda-meta", "*.dist-info")
# `vitest --typecheck` has tsc write this file inside Vitest's own package, which some machines keep read-only.
_WRITTEN_IN_PACKAGES = {"node_modules/vitest/dist": "tsconfig.tmp.tsbuildinfo"}
# These differ between two installations of the same packages.
_UNSTABLE = re.compile(r"^\.[^/]+$|(^|/)(\.bin|\.cache|__pycache__|build|[^/]+\.dist-info)/")
# The name of each of these downloads holds its version.
_ARCHIVES = {
    "(cargo)/": ("cargo/registry/cache/*/*.crate", "cargo/git/checkouts/*/*", "cargo/registry/local/*/*"),
    "(go)/": ("go-modules/cache/download/**/*.ziphash",),
}


def harvest(
    environment: Path, project: Project, inside: str, old_folders: set[str], settings: RegistrySettings
) -> Installation:
    """Move the new dependency folders into the environment, and clear it of own code and of credentials.

    `inside` is where the command saw the project's files.
    """
    run_program("chmod", "-R", "u+rwX", environment, project.files)
    added = sorted(_added(project, old_folders))
    folders = [path for path in added if _holds_dependencies(project.files, path)]
    for folder in folders:
        kept = environment / CHECKOUT_FOLDERS / folder
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(project.files / folder, kept)
        for name in TOOL_CACHES:
            remove_tree(kept / name)
        _repoint_links(environment, folder, folders, inside, project.workdir)
    own_names = remove_own_code(environment, project)
    # Taking out a copy of one of the project's packages may give that package a folder of dependencies.
    packages = (path.removesuffix("package.json") for path in project.paths if path.endswith("/package.json"))
    modules = {f"{package}node_modules" for package in packages} - {*folders}
    folders += sorted(folder for folder in modules if (environment / CHECKOUT_FOLDERS / folder).is_dir())
    if settings.secrets:
        for path in all_paths(environment):
            _hide_secrets(environment / path, settings)
    _redirect_writes(environment / CHECKOUT_FOLDERS)
    contents = _contents(environment, folders, own_names)
    return Installation(folders, contents, [path for path in added if path not in folders])


def folders_in(files: Path) -> set[str]:
    """Return the folders under `files`, empty ones too. Each ends in a slash."""
    return {f"{os.path.relpath(place, files)}/" for place, _, _ in os.walk(files)}


def _added(project: Project, old_folders: set[str]) -> Iterator[str]:
    """Yield the outermost paths that the starting files lacked."""
    old_files = set(project.paths)
    for place, folders, files in os.walk(project.files):
        prefix = f"{place}/".removeprefix(f"{project.files}/")
        old = [name for name in folders if f"{prefix}{name}/" in old_folders]
        yield from {prefix + name for name in (*folders, *files) if name not in (*old, ".git")} - old_files
        folders[:] = [name for name in old if name != ".git"]


def _holds_dependencies(files: Path, path: str) -> bool:
    folder = files / path
    if folder.is_symlink() or not folder.is_dir():
        return False
    if not _DEPENDENCY_NAMES.isdisjoint(path.split("/")):
        return True
    return any(any(folder.glob(marker)) for marker in _DEPENDENCY_MARKERS)


def _repoint_links(environment: Path, folder: str, folders: list[str], inside: str, workdir: str) -> None:
    """Make the links that lead to the project's files, as a workspace's do, lead into any checkout."""
    kept = environment / CHECKOUT_FOLDERS
    for path in all_paths(kept / folder):
        link = kept / folder / path
        if not link.is_symlink():
            continue
        target = Path(os.path.normpath(Path(inside, folder, path).parent / os.readlink(link)))
        if not target.is_relative_to(inside):
            continue
        relative = str(target.relative_to(inside))
        link.unlink()
        if any(above[:-1] in folders for above in (*folders_above(relative), f"{relative}/")):
            link.symlink_to(os.path.relpath(kept / relative, link.parent))
        else:
            link.symlink_to(Path(workdir, relative))


def _redirect_writes(kept: Path) -> None:
    """Link each file that a tool is known to write in its own package to the shell's private /tmp."""
    for place, _, _ in os.walk(kept):
        for folder, name in _WRITTEN_IN_PACKAGES.items():
            if place.endswith(f"/{folder}"):
                remove_tree(Path(place, name))
                Path(place, name).symlink_to(f"/tmp/{name}")


def share_files(kept: Path, store: Path) -> None:
    """Store each distinct file once. The lock files of a history differ in few packages, but they are many."""
    store.mkdir(parents=True, exist_ok=True)
    for path in all_paths(kept):
        file = kept / path
        status = file.lstat()
        # Python's bytecode is tied to the date of its source, which a shared file would not keep.
        if not stat.S_ISREG(status.st_mode) or path.endswith(".py"):
            continue
        with file.open("rb") as content:
            shared = store / f"{file_digest(content, 'sha256').hexdigest()}-{status.st_mode:o}"
        with contextlib.suppress(OSError):  # A file system may have no hard links, or limit their number.
            if not shared.exists():
                os.link(file, shared)
            elif not shared.samefile(file):
                os.link(shared, kept / ".shared")
                os.replace(kept / ".shared", file)


def _hide_secrets(file: Path, settings: RegistrySettings) -> None:
    status = file.lstat()
    content = read_plain_file(file, status.st_size)
    if content is not None and (hidden := settings.hide_in_file(content)) != content:
        file.unlink()
        file.write_bytes(hidden)
        file.chmod(stat.S_IMODE(status.st_mode))


def _contents(environment: Path, folders: list[str], own_names: set[str]) -> dict[str, str]:
    def packages(venv: Path) -> dict[str, str]:
        return {name: version for name, version in read_packages(venv).items() if name not in own_names}

    contents = packages(environment)
    for folder in folders:
        kept = environment / CHECKOUT_FOLDERS / folder
        contents |= packages(kept) if (kept / "pyvenv.cfg").exists() else {f"{folder}/": _digest(kept)}
    if (environment / "lib/node_modules").is_dir():
        contents["(npm --global)/"] = _digest(environment / "lib/node_modules")
    for name, patterns in _ARCHIVES.items():
        if found := sorted(
            str(path.relative_to(environment)) for each in patterns for path in environment.glob(each)
        ):
            contents[name] = f"sha256:{sha256(os.fsencode(' '.join(found))).hexdigest()[:16]}"
    return contents


def _digest(folder: Path) -> str:
    digest = sha256()
    for path in sorted(all_paths(folder)):
        if not _UNSTABLE.search(path):
            content = b""
            with contextlib.suppress(OSError):
                content = read_plain_file(folder / path, os.lstat(folder / path).st_size) or b""
            digest.update(os.fsencode(path) + b"\0" + sha256(content).digest())
    return f"sha256:{digest.hexdigest()[:16]}"
