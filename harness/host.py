"""Helpers that act on the host: running programs, checking disk space, caching and cleaning up."""

import contextlib
import errno
import functools
import hashlib
import json
import logging
import os
import secrets
import shutil
import stat
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import filelock

_NO_ROOM = (b"No space left on device", b"Disk quota exceeded")
_NEARLY_FULL_BYTES = 2**20
_CHOOSING_CACHE = threading.Lock()


class SandboxFault(Exception):
    """The sandbox, or a task's set-up in it, failed. No agent and no patch is to blame."""


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_disk_error(place: str | Path) -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(place))


def run_program(
    *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run a program out of reach of the terminal's Ctrl-C. A full disk raises OSError."""
    try:
        done = subprocess.run(
            argv, cwd=cwd, env=env, input=stdin, capture_output=True, start_new_session=True
        )
    except FileNotFoundError as error:
        raise SandboxFault(f"{error.filename} is not there") from None
    # Only the end of a line is checked, since these words could also be in a file's name.
    if done.returncode and any(line.endswith(_NO_ROOM) for line in done.stderr.splitlines()):
        raise full_disk_error(cwd or argv[-1])
    return done


def stderr_tail(done: subprocess.CompletedProcess[bytes]) -> str:
    return done.stderr.decode(errors="replace").strip()[-600:]


def free_bytes(folder: Path) -> int:
    """Return the space that this user can still fill. A disk that is out of inodes has none."""
    disk = os.statvfs(folder)
    if disk.f_files and not disk.f_ffree:
        return 0
    blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return blocks * disk.f_frsize


def require_room(folder: Path) -> None:
    """Raise OSError if the disk is full, so that what failed there is not blamed on a task or a patch."""
    if free_bytes(folder) < _NEARLY_FULL_BYTES:
        raise full_disk_error(folder)


def cache_folder() -> Path:
    """Return the folder that the user chose, or else the usual one, or else a private temporary one."""
    if chosen := os.environ.get("PAIRTRIAL_CACHE"):
        return Path(chosen).resolve()
    # If the user has no home, the "~" stays and the path is not absolute.
    caches = os.environ.get("XDG_CACHE_HOME")
    usual = Path(os.path.abspath(caches) if caches else os.path.expanduser("~/.cache"), "pairtrial")
    with contextlib.suppress(OSError):
        if usual.is_absolute():
            usual.mkdir(parents=True, exist_ok=True)
            if os.access(usual, os.W_OK | os.X_OK):
                return usual.resolve()
    with _CHOOSING_CACHE:
        return _temporary_cache(usual)


@functools.cache
def _temporary_cache(instead_of: Path) -> Path:
    """Return this user's cache under the temporary folder, and say so once."""
    folder = Path(tempfile.gettempdir(), f"pairtrial-cache-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    status = folder.lstat()
    # The cache holds programs and calibrations, so one that another user could have filled is not used.
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        folder = Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))
    logging.getLogger("pairtrial").warning(
        f"warning: {instead_of} cannot be written, so the cache is in {folder}. Set PAIRTRIAL_CACHE to move it."
    )
    return folder.resolve()


def remove_tree(path: Path) -> None:
    """Remove a file or folder, whatever modes an agent left in it. Links are not followed."""
    if path.is_symlink() or not path.is_dir():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        run_program("chmod", "-R", "u+rwX", path)
        run_program("rm", "-rf", path)


def remove_large_tree(path: Path) -> None:
    """Do as `remove_tree`. For many files, `rm` takes a fifth less CPU."""
    run_program("rm", "-rf", path)
    remove_tree(path)


def owned_name() -> str:
    """Return a new name for a container or cgroup. It holds this process's ID, for `is_orphan` to read."""
    return f"{_name_prefix()}{os.getpid()}-{secrets.token_hex(4)}"


def is_orphan(name: str) -> bool:
    """Return whether the name came from `owned_name` in a process that has since died."""
    owner = name.removeprefix(_name_prefix()).partition("-")[0]
    if not (name.startswith(_name_prefix()) and owner.isdigit()):
        return False
    try:
        os.kill(int(owner), 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False


def _name_prefix() -> str:
    try:  # a process ID means something only within its namespace
        return f"pairtrial-{os.stat('/proc/self/ns/pid').st_ino}-"
    except OSError:
        return "pairtrial-0-"


def read_plain_file(path: str | Path, max_bytes: int) -> bytes | None:
    """Return up to `max_bytes` of a regular file, or None if it is anything else or cannot be opened.

    This is safe on a path that an agent could have swapped for a link or a pipe.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE, errno.EIO, errno.ENOMEM):
            raise
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(descriptor, "rb", closefd=False) as file:
            return file.read(min(status.st_size, max_bytes))
    finally:
        os.close(descriptor)


def cache_entry(kind: str, key: object) -> Path:
    """Return the cache folder for a key. It holds a file named "ready" once it has been built."""
    return cache_folder() / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the cache folder for a key, calling `build` to fill it unless an earlier build finished."""
    folder = cache_entry(kind, key)
    ready = folder / "ready"
    if not ready.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not ready.exists():
                remove_tree(folder)
                folder.mkdir()
                build(folder)
                ready.touch()
    return folder
