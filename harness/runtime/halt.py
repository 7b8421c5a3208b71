"""The signal that halts all the runs of a launch."""

import anyio

DRAIN_SECONDS = 10.0
"""How long a halt waits for the calls in flight, if the endpoint or the machine may be at fault."""


class HaltSignal:
    """Cuts off all the runs of a launch. They stay pending."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.drain_seconds = DRAIN_SECONDS
        self._is_set = anyio.Event()

    def set(self, reason: str, drain_seconds: float = DRAIN_SECONDS) -> None:
        if self.reason is None:
            self.reason = reason
            self.drain_seconds = drain_seconds
        self._is_set.set()

    async def wait(self) -> None:
        await self._is_set.wait()
