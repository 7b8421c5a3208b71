"""Starts an arm's MCP servers in a sandbox, each with its own packages, folders and variables."""

import importlib
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio
from anyio.to_thread import run_sync

from harness.checkout.checkout import check_out
from harness.config.equipment import McpServer, McpTool
from harness.config.task import Task
from harness.errors import BadInput
from harness.host import remove_tree
from harness.runtime.supplies import Supplies
from harness.sandbox.base import Mounts, RunSandbox, SandboxFault
from harness.sandbox.shell import Shell
from harness.sandbox.work_area import WorkArea

if TYPE_CHECKING:
    from harness.runtime.mcp.connection import Connection


def require_sdk() -> None:
    """Import the MCP SDK, or raise BadInput. This blocks for about a second."""
    try:
        importlib.import_module("harness.runtime.mcp.connection")
    except ImportError as error:
        raise BadInput(
            f"an arm has an MCP server, but the MCP SDK cannot be imported ({error}). "
            "Install the extra pairtrial[mcp]: in Pairtrial's folder, run pip install '.[mcp]'"
        ) from None


@dataclass(frozen=True)
class Launcher:
    """Knows how to start one arm's servers for one task."""

    servers: Mapping[str, McpServer]
    _supplies: Supplies
    _environments: Mapping[str, Path | None]
    _work_area: WorkArea
    _task: Task

    @classmethod
    async def prepare(
        cls, servers: Mapping[str, McpServer], supplies: Supplies, work_area: WorkArea, task: Task
    ) -> Self:
        """Install the servers' requirements, unless they are cached. Raise SandboxFault if that fails."""
        environments = {}
        for name, server in servers.items():
            try:
                await run_sync(require_sdk)
                if server.requirements:
                    own = task.model_copy(update={"requirements": server.requirements, "pins": None})
                    environments[name] = await run_sync(work_area.sandbox.environment, own)
            except (BadInput, SandboxFault) as fault:
                raise SandboxFault(f"mcp.{name}: {fault}") from None
        return cls(servers, supplies, environments, work_area, task)

    def mounts(self, name: str, base: Mounts) -> Mounts:
        """Add to an agent's view of its workspace what a server needs."""
        folders = self._supplies.folders.get(name, {})
        environment = self._environments.get(name)
        # A checkout that comes first on the path could shadow the server's own packages.
        variables = {"PYTHONPATH": ""} if environment else {}
        variables |= self.servers[name].env | {key: str(folder) for key, folder in folders.items()}
        shown = {str(folder): folder for folder in folders.values()}
        return replace(base, shown=shown, variables=variables, environment=environment)

    def start(self, name: str, shell: Shell, mounts: Mounts) -> "Connection":
        """Start a server in a shell that is closed. The caller must close the connection."""
        from harness.runtime.mcp.connection import Connection

        return Connection(name, self.servers[name].command, shell, mounts.scratch)

    async def list_afresh(self, name: str, run_sandbox: RunSandbox, read_only: bool = False) -> list[McpTool]:
        """Return the tools that a server lists in a checkout that no agent has touched, or raise ServerDown."""
        starting_files = await self._work_area.starting_files(self._task)
        checkout = await run_sync(check_out, starting_files, self._supplies.files)
        mounts = self.mounts(name, Mounts(checkout.path, self._work_area.new_folder(), read_only))
        try:
            async with aclosing(self.start(name, run_sandbox.shell(mounts), mounts)) as connection:
                return await connection.list_tools()
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(checkout.remove)
                await run_sync(remove_tree, mounts.scratch)
