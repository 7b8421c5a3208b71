"""The signal that halts all the runs of a launch."""

import anyio


class HaltSwitch:
    """Cuts off all the runs of a launch. They stay pending."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._thrown = anyio.Event()

    def throw(self, reason: str) -> None:
        self.reason = self.reason or reason
        self._thrown.set()

    async def wait(self) -> None:
        await self._thrown.wait()
