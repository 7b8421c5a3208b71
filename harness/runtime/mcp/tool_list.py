"""Names the tools of an arm's MCP servers for its models, and compares a server's list with the frozen one."""

import re
from collections.abc import Iterable
from hashlib import sha256

from harness.config.equipment import McpTool
from harness.text import listed

MAX_NAME_CHARACTERS = 64


class ServerDown(Exception):
    """A server did not start, or has ended. The message says why."""


def by_model_name(tools: Iterable[McpTool]) -> dict[str, McpTool]:
    """Name each tool SERVER__TOOL, in the characters and the length that every provider accepts."""
    named: dict[str, McpTool] = {}
    distinct = {(tool.server, tool.name): tool for tool in tools}
    for key, tool in sorted(distinct.items()):
        name = re.sub(r"[^A-Za-z0-9_-]", "_", "__".join(key))
        if name in named or len(name) > MAX_NAME_CHARACTERS:
            name = f"{name[: MAX_NAME_CHARACTERS - 9]}_{sha256(repr(key).encode()).hexdigest()[:8]}"
        named[name] = tool
    return named


def changes_in(server: str, frozen: Iterable[McpTool], found: Iterable[McpTool]) -> str:
    """Say which of a server's tools are not as they were frozen. The text is empty if all are."""
    before = {tool.name: tool for tool in frozen if tool.server == server}
    after = {tool.name: tool for tool in found if tool.server == server}
    changes = []
    for name in sorted(before | after):
        if name not in before:
            changes.append(f"{name} was added")
        elif name not in after:
            changes.append(f"{name} was removed")
        elif before[name] != after[name]:
            changes.append(f"{name} was changed")
    return listed(changes)
