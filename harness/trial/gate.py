"""Lets runs share a machine, or one of them have it alone."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Gate:
    """Admits in order of arrival. One that asks to be alone waits for those inside, and holds back the rest."""

    def __init__(self) -> None:
        self._entrance = anyio.Lock(fast_acquire=True)
        self._inside = 0
        self._one_left = anyio.Event()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._entrance:
            self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
            self._one_left.set()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        async with self._entrance:
            while self._inside:
                self._one_left = anyio.Event()
                await self._one_left.wait()
            yield
