"""Running coroutines side by side, and calling them from plain code."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import anyio

from harness.errors import Halted

Result = TypeVar("Result")


async def together(jobs: Iterable[Awaitable[Result]]) -> list[Result]:
    """Await all at once, for results in order. The first exception ends the others and is raised bare."""
    results: dict[int, Result] = {}
    errors: list[Exception | SystemExit] = []

    async def collect(index: int, job: Awaitable[Result]) -> None:
        try:
            results[index] = await job
        except (Exception, SystemExit) as error:  # SystemExit would end the event loop, and every run
            errors.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for index, job in enumerate(jobs):
            group.start_soon(collect, index, job)
    if errors:
        raise errors[0]
    await anyio.lowlevel.checkpoint_if_cancelled()
    return [results[index] for index in sorted(results)]


class Interrupts:
    """SIGTERM stops the work promptly. So does Ctrl-C, unless the work has a gentler way for the first."""

    def __init__(self) -> None:
        self.graceful_stop: Callable[[], None] | None = None
        self._scope: anyio.CancelScope | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def guard(self, work: Callable[["Interrupts"], Awaitable[Result]]) -> Result:
        self._scope, self._loop = anyio.CancelScope(), asyncio.get_running_loop()
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._scope.cancel}
        with contextlib.ExitStack() as stack, self._scope:
            for number in handlers if threading.current_thread() is threading.main_thread() else ():
                if (previous := signal.getsignal(number)) is not None:  # asyncio would put back the default
                    stack.callback(signal.signal, number, previous)
                self._loop.add_signal_handler(number, handlers[number])
                stack.callback(self._loop.remove_signal_handler, number)
            return await work(self)
        raise Halted("interrupted. Finished runs are kept: run the same command again to go on.")

    def interrupt_from_another_thread(self) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the loop has just ended
                self._loop.call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        graceful_stop, self.graceful_stop = self.graceful_stop, None
        if graceful_stop:
            graceful_stop()
        elif self._scope:
            self._scope.cancel()


def block_on(work: Callable[[Interrupts], Awaitable[Result]]) -> Result:
    interrupts = Interrupts()
    if not _loop_is_running():
        return asyncio.run(interrupts.guard(work))
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(asyncio.run, interrupts.guard(work))
        while True:
            try:
                return result.result()
            except KeyboardInterrupt:
                if result.done():
                    raise
                interrupts.interrupt_from_another_thread()


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
