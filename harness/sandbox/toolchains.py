"""Finds the toolchains that a task names, such as nvm's Node, rustup's Rust or a conda environment."""

import functools
import os
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness.host import SandboxFault, cache_folder, cached, run_program, stderr_tail

_NODE = ("node", "--print", "path.resolve(process.execPath, '../..')")
_RUST = ("rustc", "--print", "sysroot")
# A version manager puts a shim on PATH, so the program itself is asked where it is installed.
_ASK_FOR_FOLDER = {
    "node": _NODE,
    "npm": _NODE,
    "cargo": _RUST,
    "rustc": _RUST,
    "go": ("go", "env", "GOROOT"),
    "python": ("python", "-I", "-c", "import sys; print(sys.base_prefix)"),
    "python3": ("python3", "-I", "-c", "import sys; print(sys.base_prefix)"),
}
# These have a bin/, but also hold the user's credentials or data.
_PRIVATE_FOLDERS = (".local", ".cargo")
_NPM_PACKAGE = re.compile(r".*/node_modules/(?:@[^/]+/)?[^/.@][^/]*(?=/)")


@dataclass(frozen=True)
class Toolchain:
    """A folder or a lone program of the host, which appears read-only at its own path."""

    shown: Path
    bin: Path
    links: Path | None = None
    """A folder with a link by which the program is called, if `bin` has it only under another name."""

    @property
    def is_in_system(self) -> bool:
        return self.shown.is_relative_to("/usr")


def find_toolchain(name: str) -> Toolchain:
    """Return the toolchain for a folder or for a program on PATH, or raise SandboxFault. This blocks."""
    return _find(name, os.environ.get("PATH"))


def is_too_wide(folder: Path) -> bool:
    """Return whether a folder holds more than a sandbox may see: the user's home, the cache or the checkouts."""
    home = Path(os.path.expanduser("~"))
    private = [home, cache_folder(), Path(tempfile.gettempdir()), *(home / name for name in _PRIVATE_FOLDERS)]
    return any(place.resolve().is_relative_to(folder.resolve()) for place in private)


@functools.cache
def _find(name: str, search_path: str | None) -> Toolchain:
    if "/" in name or name.startswith("~"):
        return _in_folder(name, Path(os.path.expanduser(name)))
    found = shutil.which(name, path=search_path)
    if not found:
        raise SandboxFault(f'its toolchain "{name}" is not on PATH. Install it, or name its folder')
    if name in _ASK_FOR_FOLDER:
        done = run_program(*_ASK_FOR_FOLDER[name], cwd=Path("/"))
        if done.returncode:
            raise SandboxFault(f'its toolchain "{name}" does not start: {stderr_tail(done)}')
        return _in_folder(name, Path(os.fsdecode(done.stdout).strip()))
    program = Path(found).resolve()
    toolchain = _around(program)
    called = toolchain.bin / name
    if called.is_relative_to(toolchain.shown) and called.exists():
        return toolchain
    # npm links pnpm to pnpm.cjs, for example, and the sandbox does not see the folder of that link.
    links = cached(
        "toolchain-links", [name, str(program)], lambda entry: _link(entry / "bin" / name, program)
    )
    return replace(toolchain, links=links / "bin")


def _link(link: Path, program: Path) -> None:
    link.parent.mkdir()
    link.symlink_to(program)


def _around(program: Path) -> Toolchain:
    """Return what a program needs: its npm package, or the folder that has its bin/, or else only itself."""
    if package := _NPM_PACKAGE.match(str(program)):
        return Toolchain(Path(package[0]), program.parent)
    folder = program.parent.parent
    # A clone with a bin/ may be the project itself, whose history holds every fix.
    if program.parent.name == "bin" and not (is_too_wide(folder) or (folder / ".git").exists()):
        return Toolchain(folder, program.parent)
    return Toolchain(program, program.parent)


def _in_folder(name: str, folder: Path) -> Toolchain:
    if not (folder.is_absolute() and (folder / "bin").is_dir()):
        raise SandboxFault(f'its toolchain "{name}" is not the full path of a folder that has a bin/')
    if is_too_wide(folder):
        raise SandboxFault(
            f'its toolchain "{name}" would show agents all of {folder}. Name the program, or a narrower folder'
        )
    return Toolchain(folder, folder / "bin")
