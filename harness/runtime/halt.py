"""The signal that halts all the runs of a launch."""

import anyio


class HaltSignal:
    """Cuts off all the runs of a launch. They stay pending."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._is_set = anyio.Event()

    def set(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._is_set.set()

    async def wait(self) -> None:
        await self._is_set.wait()
