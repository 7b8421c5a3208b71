"""Reads the files and finds the folders that an arm's `files` and `mcp` keys name, and lists its servers' tools."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path, PurePosixPath
from typing import Any

from harness.checkout.laid_files import LaidFile
from harness.config.equipment import AGENTS_MD, Equipment, McpTool
from harness.config.protocol import FrozenArm
from harness.config.tables import Budget
from harness.config.task import BYTECODE_FOLDER, Task, is_mac_file
from harness.errors import BadInput
from harness.runtime.mcp.launcher import Launcher
from harness.runtime.mcp.tool_list import ServerDown, by_model_name
from harness.runtime.supplies import Supplies
from harness.sandbox.base import SandboxFault
from harness.sandbox.work_area import WorkArea

MAX_LAID_BYTES = 64 * 2**20
MAX_AGENTS_MD_BYTES = 2**20


def read_supplies(equipment: Equipment, beside: Path, secrets: Sequence[Path], where: str) -> Supplies:
    """Read an arm's files, none of which may lie in `secrets`, and find its folders, or raise BadInput."""
    files = {}
    room = MAX_LAID_BYTES
    # A task's repository may hold the trial file, and so the files beside it.
    hidden = {folder.resolve() for folder in secrets} - {beside.resolve(), *beside.resolve().parents}
    for target, typed in equipment.files.items():
        setting = f'{where} files."{target}" = "{typed}"'
        try:
            for path, source in _plain_files(target, beside / os.path.expanduser(typed), setting):
                if not hidden.isdisjoint(source.resolve().parents):
                    raise BadInput(
                        f"{setting} would show agents {source}, which is a task's. Move it elsewhere."
                    )
                status = source.stat()
                room -= status.st_size
                most = MAX_AGENTS_MD_BYTES if path == AGENTS_MD else MAX_LAID_BYTES
                if room < 0 or status.st_size > most:
                    limit = MAX_LAID_BYTES if room < 0 else most
                    raise BadInput(f"{setting} passes the limit of {limit:,} bytes. Lay less.")
                files[path] = LaidFile(source.read_bytes(), bool(status.st_mode & stat.S_IXUSR))
        except OSError as error:
            raise BadInput(f"{setting}: {error.filename}: {error.strerror}. Check the path.") from None
    folders = {
        name: {
            variable: _folder(typed, beside, f'{where} mcp.{name}.folders.{variable} = "{typed}"')
            for variable, typed in server.folders.items()
        }
        for name, server in equipment.mcp.items()
    }
    return Supplies(files, folders)


def frozen_fields(equipment: Equipment, supplies: Supplies) -> dict[str, Any]:
    """Return the fields of a `FrozenArm` that its equipment fills, apart from its servers' tools."""
    agents_md = supplies.files.get(AGENTS_MD)
    return {
        "files": {target: _digest(target, supplies.files) for target in equipment.files},
        "agents_md": agents_md.content.decode(errors="replace") if agents_md else "",
        "mcp": equipment.mcp,
    }


async def list_mcp_tools(
    arm: FrozenArm, supplies: Supplies, work_area: WorkArea, task: Task, where: str
) -> dict[str, McpTool]:
    """Start each of an arm's servers in a task's sandbox, and return their tools. Raise BadInput if one fails."""
    if not arm.mcp:
        return {}
    tools = []
    try:
        launcher = await Launcher.prepare(arm.mcp, supplies, work_area, task)
    except SandboxFault as fault:
        raise BadInput(f"{where} {fault}") from None
    async with work_area.run_sandbox(task, arm.budget or Budget()) as run_sandbox:
        for name in arm.mcp:
            try:
                tools += await launcher.list_afresh(name, run_sandbox)
            except ServerDown as down:
                raise BadInput(
                    f"{where} mcp.{name} cannot start: {down}\nIt runs in the sandbox, with no network. "
                    f"Mend its command, or give it what it lacks in mcp.{name}.requirements or mcp.{name}.folders."
                ) from None
    return by_model_name(tools)


def _plain_files(target: str, source: Path, setting: str) -> Iterator[tuple[str, Path]]:
    """Yield the path in the checkout and on the host of a file, or of each file in a folder."""
    mode = source.stat().st_mode
    if stat.S_ISREG(mode):
        yield target, source
    elif not stat.S_ISDIR(mode):
        raise BadInput(f"{setting}: {source} is neither a file nor a folder. Check the path.")
    else:
        for entry in sorted(source.iterdir()):
            if entry.is_symlink():
                raise BadInput(f"{setting} holds the link {entry}. Put a copy in its place.")
            if entry.name.lower() not in (".git", BYTECODE_FOLDER) and not is_mac_file(entry.name):
                yield from _plain_files(f"{target}/{entry.name}", entry, setting)


def _digest(target: str, files: Mapping[str, LaidFile]) -> str:
    """Return the SHA-256 of a plain file, or else one of the names, modes and contents under `target`."""
    if target in files and not files[target].executable:
        return sha256(files[target].content).hexdigest()
    digest = sha256()
    for path, file in files.items():
        if PurePosixPath(path).is_relative_to(target):
            digest.update(os.fsencode(path) + bytes([0, file.executable]) + sha256(file.content).digest())
    return digest.hexdigest()


def _folder(typed: str, beside: Path, setting: str) -> Path:
    """Return the real path of a server's folder. Raise BadInput if it is missing or would show private files."""
    expanded = os.path.expanduser(os.path.expandvars(typed))
    if unset := re.search(r"\$\{?(\w+)", expanded):
        raise BadInput(f"{setting} uses ${unset[1]}, which is not set. Set it: export {unset[1]}=FOLDER")
    folder = Path(os.path.realpath(beside / expanded))
    if not (expanded and os.path.isdir(folder)):
        raise BadInput(f"{setting} is not a folder ({folder}). Install the server there, or mend the path.")
    for private, what in ((os.path.expanduser("~"), "your keys"), (tempfile.gettempdir(), "other runs")):
        if Path(private).resolve().is_relative_to(folder):
            raise BadInput(f"{setting} would show {private}, and so {what}. Name the server's own folder.")
    return folder
