"""When a model call has taken too long: on silence, and on length only if the trial says so."""

import asyncio
import math
from types import TracebackType

from harness.config.model import Model

SILENCE_SECONDS = 600.0
"""The default, which is what OpenAI's and Anthropic's SDKs allow between two reads."""
WAITING_FACTOR = 2
"""How many times longer than a silence a call may wait for output, if there is reason to think it is coming.

With the default, a server that pings for ever is found out well within a run's default deadline.
"""


class CallTimer:
    """Raises TimeoutError in the call that it is entered around, at a deadline that moves as the reply arrives."""

    def __init__(self, model: Model, streamed: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._whole_seconds = model.timeout_seconds or math.inf
        # A trial that states only `timeout_seconds` allows its calls that long, silent or not.
        self._silence_seconds = model.silence_seconds or model.timeout_seconds or SILENCE_SECONDS
        self._waiting_seconds = WAITING_FACTOR * self._silence_seconds
        if not streamed:  # The reply is silent until it is complete.
            self._silence_seconds = self._waiting_seconds
        self._began = self._loop.time()
        self._last_byte = self._began
        self._last_output = self._began
        self.timeout = asyncio.timeout(None)

    async def __aenter__(self) -> None:
        await self.timeout.__aenter__()
        self._alarm = self._loop.call_at(min(self._deadlines()), self._expire_if_due)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._alarm.cancel()
        await self.timeout.__aexit__(kind, error, traceback)

    def heard(self, *, output: bool) -> None:
        """Note that bytes have come. Keep-alive comments, pings and blank space are not output."""
        self._last_byte = self._loop.time()
        if output:
            self._last_output = self._last_byte

    @property
    def reason(self) -> str:
        """The message for a call that has timed out."""
        whole, silence, waiting = self._deadlines()
        if whole <= min(silence, waiting):
            return f"no whole reply within {self._whole_seconds:g} s"
        if silence <= waiting:
            return f"the endpoint was silent for {self._silence_seconds:g} s (see silence_seconds)"
        return f"the endpoint sent no output for {self._waiting_seconds:g} s (see silence_seconds)"

    def _expire_if_due(self) -> None:
        """The alarm is set again only when it rings, since a stream moves the deadline hundreds of times."""
        deadline = min(self._deadlines())
        if deadline <= self._loop.time():
            self.timeout.reschedule(deadline)
        else:
            self._alarm = self._loop.call_at(deadline, self._expire_if_due)

    def _deadlines(self) -> tuple[float, float, float]:
        return (
            self._began + self._whole_seconds,
            self._last_byte + self._silence_seconds,
            self._last_output + self._waiting_seconds,
        )
