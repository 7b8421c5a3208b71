"""The `files` and `mcp` keys of an arm's table, which equip any arm whose policy has no such setting itself."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from harness.config.base import Settings

AGENTS_MD = "AGENTS.md"


def _variable_name(name: str) -> str:
    if not (name.isidentifier() and name.isascii()):
        raise ValueError("it should be the name of an environment variable, such as MY_SERVER")
    return name


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it should hold no NUL character")
    return text


_Text = Annotated[str, AfterValidator(_no_nul)]
_Variables = dict[Annotated[str, AfterValidator(_variable_name)], _Text]


class McpServer(Settings):
    """An MCP server that speaks over standard input and output, and runs in the sandbox."""

    command: Annotated[str, Field(pattern=r"\S"), AfterValidator(_no_nul)]
    """A shell command. It starts in the agent's workspace."""
    requirements: list[_Text] = Field(default_factory=list)
    """Python packages, installed once into an environment that only this server has."""
    folders: _Variables = Field(default_factory=dict)
    """Host folders that it may read, by the variable that will hold each one's path."""
    env: _Variables = Field(default_factory=dict)
    """Further variables. They are frozen in the protocol as written, so put no secret here."""


class McpTool(Settings):
    """A tool as its MCP server lists it."""

    server: str
    name: str
    description: str
    parameters: dict[str, Any]


class Equipment(Settings):
    """What an arm's agents are given beside the task."""

    files: dict[str, _Text] = Field(default_factory=dict)
    """Files or folders to lay into the arm's checkouts, by their path there. They are no part of its patch."""
    mcp: dict[str, McpServer] = Field(default_factory=dict)
    """MCP servers whose tools the arm's agents get, by name."""

    @field_validator("files", mode="before")
    @classmethod
    def _quoted_paths(cls, value: object) -> object:
        if not isinstance(value, dict) or any(isinstance(source, dict) for source in value.values()):
            raise ValueError('write each path in quotes, as in files."AGENTS.md" = "long.md"')
        return value

    @field_validator("files")
    @classmethod
    def _inside_the_checkout(cls, files: dict[str, str]) -> dict[str, str]:
        plain: dict[str, str] = {}
        for typed, source in files.items():
            path = PurePosixPath(_no_nul(typed))
            if path.is_absolute() or not path.parts or {"..", ".git"} & set(map(str.lower, path.parts)):
                raise ValueError(
                    f'"{typed}" is not inside the checkout. Use a relative path without .. or .git'
                )
            for other in plain:
                if path.is_relative_to(other) or PurePosixPath(other).is_relative_to(path):
                    raise ValueError(f'"{typed}" and "{other}" overlap. Remove one of them')
            plain[str(path)] = source
        return plain

    @field_validator("mcp")
    @classmethod
    def _plain_names(cls, servers: dict[str, McpServer]) -> dict[str, McpServer]:
        for name in servers:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,23}", name):
                raise ValueError(
                    f'"{name}" cannot name a server: use a letter and up to 23 letters, digits, _ and -'
                )
        return servers
