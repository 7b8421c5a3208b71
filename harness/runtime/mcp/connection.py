"""One life of one MCP server's process, spoken to through the official SDK."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import anyio
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from harness.agents.tools import ToolError
from harness.concurrency import first_error
from harness.config.equipment import McpTool
from harness.runtime.mcp.tool_list import ServerDown
from harness.sandbox.base import SandboxFault
from harness.sandbox.piped_command import PipedCommand, piped
from harness.sandbox.shell import Shell

START_SECONDS = 120.0
MAX_PAGES = 100
LAST_REPLY_SECONDS = 0.1
"""How long a reply that a server wrote just before it exited has to arrive."""

Result = TypeVar("Result")


class Connection:
    """Runs a server in a task of its own, because it outlives the call that starts it."""

    def __init__(self, name: str, command: str, shell: Shell, scratch: Path) -> None:
        self._name = name
        self._shell = shell
        self._client: Client | None = None
        self._ready = anyio.Event()
        self._life = anyio.CancelScope()
        self._requests: set[anyio.CancelScope] = set()
        self._ending = "it was ended"
        self._exited = False
        self._fault: Exception | None = None
        self._task = asyncio.create_task(self._serve(command, scratch))

    @property
    def is_up(self) -> bool:
        return not (self._exited or self._task.done())

    async def list_tools(self) -> list[McpTool]:
        """Wait for the server to start, and return its tools. Raise ServerDown if it does not give them."""
        with anyio.move_on_after(START_SECONDS):
            try:
                return await self._request(self._list_tools)
            except ToolError as error:
                raise ServerDown(f"it did not list its tools: {error}") from None
        raise ServerDown(f"it did not answer on its standard output within {START_SECONDS:g} s")

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        """Return a tool's output. Raise ToolError for an error in its place, or ServerDown."""
        _require_whole_characters(arguments)
        result = await self._request(lambda client: client.call_tool(tool, arguments))
        text = "\n".join(map(_text_of, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text or "the tool failed, and did not say why")
        return text or "[no output]"

    async def aclose(self) -> None:
        """End the server and all that it started."""
        self._life.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    async def _list_tools(self, client: Client) -> list[McpTool]:
        tools: list[McpTool] = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += (
                McpTool(
                    server=self._name,
                    name=tool.name,
                    description=tool.description or "",
                    parameters=tool.input_schema,
                )
                for tool in page.tools
            )
            if not (cursor := page.next_cursor):
                return tools
        raise ToolError(f"the list has over {MAX_PAGES} pages")

    async def _request(self, send: Callable[[Client], Awaitable[Result]]) -> Result:
        await self._ready.wait()
        if self._client:
            with anyio.CancelScope() as request:
                self._requests.add(request)
                try:
                    return await send(self._client)
                except ConnectionClosedError:
                    pass
                except (MCPError, ValueError, RuntimeError) as error:
                    # The SDK raises the last two for an invalid reply.
                    raise ToolError(str(error)) from None
                finally:
                    self._requests.remove(request)
        await self.aclose()
        raise self._fault or ServerDown(self._ending)

    async def _serve(self, command: str, scratch: Path) -> None:
        try:
            with self._life, piped(command, self._shell, scratch) as process:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._run, process)
                    async with Client(_transport(process), cache=None, validate_tool_results=False) as client:
                        self._client = client
                        self._ready.set()
                        await anyio.sleep_forever()
        except OSError as error:
            self._fault = error
        except Exception as error:
            if not self._exited:
                self._ending = f"it broke the protocol: {first_error(error)!s:.500}"
        finally:
            self._client = None
            await self._shell.aclose()
            self._ready.set()
            for request in self._requests:
                request.cancel()

    async def _run(self, process: PipedCommand) -> None:
        try:
            result = await process.run()
        except (SandboxFault, OSError) as fault:
            self._fault = fault
        else:
            ending = "it was ended" if result.exit_code is None else f"it exited with {result.exit_code}"
            self._ending = f"{ending}: {result.output.strip()}" if result.output.strip() else ending
        self._exited = True
        if self._requests:
            await anyio.sleep(LAST_REPLY_SECONDS)
        self._life.cancel()


@asynccontextmanager
async def _transport(process: PipedCommand) -> AsyncIterator[tuple[Any, Any]]:
    """Carry the SDK's messages as lines of JSON. Its own stdio transport would start the server on the host."""
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        while True:
            line = await process.read_line()
            try:
                message = _message_in(line)
            except (ValueError, RecursionError):
                continue  # Servers often log to their standard output.
            await to_client.send(SessionMessage(message))

    async def write() -> None:
        async for sent in from_client:
            await process.write(
                sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
            )

    with to_client, incoming, outgoing, from_client:
        async with anyio.create_task_group() as group:
            group.start_soon(read)
            group.start_soon(write)
            yield incoming, outgoing
            group.cancel_scope.cancel()


def _message_in(line: bytes) -> types.JSONRPCMessage:
    """Parse a message, tolerating broken characters in its strings. Raise ValueError if the line is none."""
    try:
        return types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValueError:
        # A server that cuts its text can leave half a character. The endpoint's `read_json` would do, but it
        # refuses NaN, which Python servers write.
        loose = json.loads(line.decode("utf-8-sig", errors="replace"), strict=False)
        mended = json.dumps(loose, ensure_ascii=False).encode(errors="replace")
        return types.jsonrpc_message_adapter.validate_json(mended, by_name=False)


def _require_whole_characters(arguments: dict[str, Any]) -> None:
    """Raise ToolError for a lone surrogate. The SDK cannot send one, and a stand-in would change the call."""
    try:
        json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = f"\\u{ord(error.object[error.start]):x}"
        raise ToolError(
            f"the tool was not run: its arguments hold {half}, which is half a character. Call it again without it."
        ) from None


def _text_of(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    if isinstance(block, types.ResourceLink):
        return f"[a link to {block.uri}]"
    return f"[{block.type} left out: only text can be shown]"
