"""Getting a token that expires from `api_key_command`. Neither the command nor its output is stored or shown."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from harness import awake
from harness.config.model import Model

COMMAND_SECONDS = 60.0
MAX_TOKEN_CHARACTERS = 16_384
_MAY_BE_A_TOKEN = re.compile(r"[\w.+/=~-]{24,}")


class KeyCommandFailed(Exception):
    """The command gave no token. The message says why, and holds no secret."""


class TokenSource(Protocol):
    """Where an endpoint gets its token: from the command, or on a cluster's node from the driver."""

    async def token(self, refused: str | None = None) -> str:
        """Return the token to send, renewed first if it is the `refused` one. Raise KeyCommandFailed."""


class KeyCommand:
    """Runs a model's `api_key_command` when its token is old or refused, once for all the calls that wait."""

    def __init__(self, model: Model, folder: Path) -> None:
        assert model.api_key_command
        self._command = model.api_key_command
        self._refresh_seconds = model.api_key_refresh_seconds
        self._folder = folder
        self._token: str | None = None
        self._due = 0.0
        self._renewal: asyncio.Task[str | None] | None = None

    async def token(self, refused: str | None = None) -> str:
        """Return the token to send, renewed first if it is the `refused` one. Raise KeyCommandFailed."""
        if self._token in (None, refused) or awake.now() >= self._due:
            # The renewal is a task of its own, so that it outlives a caller who is stopped.
            self._renewal = self._renewal or asyncio.create_task(self._renew())
            problem = await asyncio.shield(self._renewal)
            if problem and self._token in (None, refused):  # A token that is only old may still be good.
                raise KeyCommandFailed(problem)
        assert self._token
        return self._token

    async def _renew(self) -> str | None:
        """Run the command and keep its token. Return what went wrong, if anything did."""
        try:
            self._token = await asyncio.to_thread(run_key_command, self._command, self._folder)
        except KeyCommandFailed as failure:
            return str(failure)
        finally:
            self._due = awake.now() + self._refresh_seconds
            self._renewal = None
        return None


def run_key_command(command: str, folder: Path) -> str:
    """Run the command in `folder`, outside any sandbox, and return the token that it prints. This blocks."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise _failure(f"could not start: {error}") from None
    with process:
        try:
            output, errors = process.communicate(timeout=COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            raise _failure(f"did not end within {COMMAND_SECONDS:g} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    token = output.decode(errors="replace").strip()
    if process.returncode:
        said = _without_secrets(errors.decode(errors="replace"), token)
        raise _failure(f"exited with {process.returncode}" + (f": {said}" if said else ""))
    if not token:
        raise _failure("printed nothing")
    if len(token) > MAX_TOKEN_CHARACTERS or not re.fullmatch(r"[!-~]+", token):
        raise _failure("printed more than a token")
    return token


def _without_secrets(errors: str, output: str) -> str:
    """Return the end of a command's error output, without anything that it printed or that may be a token."""
    printed = set(output.split())
    words = ["[key]" if word in printed else word for word in errors.split()]
    return _MAY_BE_A_TOKEN.sub("[key]", " ".join(words))[-300:].rstrip(".")


def _failure(what: str) -> KeyCommandFailed:
    return KeyCommandFailed(
        f"api_key_command {what}. Run it by hand, and sign in again if it asks: it must print only the token"
    )
