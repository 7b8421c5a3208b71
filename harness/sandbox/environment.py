"""Builds and caches what a sandbox adds to the system: a task's Python requirements and a small /etc."""

import os
import shutil
import sys
import venv
from pathlib import Path

from harness.config.task import Task
from harness.host import SandboxFault, cached, require_room, run_program, stderr_tail
from harness.sandbox.packages import environment_for, without_passwords

PIP_INSTALL = ("-I", "-m", "pip", "install", "--quiet", "--no-input", "--")

_PUBLIC_TABLES = ("protocols", "services", "mime.types", "os-release")


def python_environment(task: Task) -> Path:
    """Return a virtual environment with the task's requirements. Only building it needs the network."""

    def install(folder: Path, requirements: list[str]) -> None:
        venv.create(folder, symlinks=True)
        if not requirements:
            return
        if run_program(folder / "bin/python", "-I", "-m", "ensurepip", "--default-pip").returncode:
            require_room(folder)
            raise SandboxFault("Python cannot make an environment with pip. Install python3-venv.")
        done = run_program(folder / "bin/python", *PIP_INSTALL, *requirements)
        if done.returncode:
            require_room(folder)
            wanted = ", ".join(task.requirements)
            raise SandboxFault(without_passwords(f"pip could not install {wanted}: {stderr_tail(done)}"))

    return environment_for(task, [sys.base_prefix, sys.version, sorted(task.requirements)], install)


def host_fingerprint(task: Task) -> str:
    """Return the modification times of the places that change when a package is installed or removed."""
    places = [f"{python_environment(task)}/ready", "/usr/bin", "/usr/local/bin", "/etc/ld.so.cache"]
    return str([(place, os.stat(place).st_mtime_ns) for place in places if os.path.exists(place)])


def small_etc() -> Path:
    """Return an /etc in which programs find their user and localhost, but none of the host's users or hosts."""
    files = {
        "passwd": f"agent:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"agent:x:{os.getgid()}:\nnogroup:x:65534:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "ld.so.cache": "",
    }
    folders = [path.name for path in system_configuration() if path.is_dir()]

    def build(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).write_text(text)
        for name in folders:
            (folder / name).mkdir()
        for name in _PUBLIC_TABLES:
            table = Path("/etc", name)
            if table.is_file():
                shutil.copy(table, folder)

    return cached("etc", [files, folders], build)


def system_configuration() -> list[Path]:
    """Return the parts of the host's /etc that programs in /usr need in order to start."""
    wanted = [Path("/etc/alternatives"), Path("/etc/ld.so.cache"), *sorted(Path("/etc").glob("java*"))]
    return [path for path in wanted if path.is_dir() or (path.is_file() and path.name == "ld.so.cache")]
