"""Running coroutines concurrently, and calling them from synchronous code."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import anyio

from harness import awake
from harness.errors import Halted

Result = TypeVar("Result")


async def together(jobs: Iterable[Awaitable[Result]]) -> list[Result]:
    """Run the jobs concurrently, and return their results in order.

    The first exception cancels the other jobs, and is raised as it is, not in an exception group.
    """
    results: dict[int, Result] = {}
    errors: list[Exception | SystemExit] = []

    async def collect(index: int, job: Awaitable[Result]) -> None:
        try:
            results[index] = await job
        except (Exception, SystemExit) as error:
            # An uncaught SystemExit would end the event loop, and with it every other run.
            errors.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for index, job in enumerate(jobs):
            group.start_soon(collect, index, job)
    if errors:
        raise errors[0]
    await anyio.lowlevel.checkpoint_if_cancelled()
    return [results[index] for index in sorted(results)]


async def is_being_cancelled() -> bool:
    """Return whether the caller itself is cancelled. Awaiting a cancelled task raises CancelledError too.

    If a cancel scope around the caller is cancelled, this raises that scope's cancellation.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def first_error(error: BaseException) -> BaseException:
    """Return the first error inside nested exception groups, or the error itself if it is no group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class Interrupts:
    """Turns SIGTERM and Ctrl-C into the cancellation of some work.

    If the work has set `graceful_stop`, the first Ctrl-C calls that instead, and the second cancels.
    """

    def __init__(self) -> None:
        self.graceful_stop: Callable[[], None] | None = None
        self._scope: anyio.CancelScope | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def guard(self, work: Callable[["Interrupts"], Awaitable[Result]]) -> Result:
        """Run `work` with the signal handlers installed. Raise Halted if a signal cancels it."""
        awake.time_this_loop()
        self._scope = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._scope.cancel}
        with contextlib.ExitStack() as stack, self._scope:
            if threading.current_thread() is threading.main_thread():
                for number, handler in handlers.items():
                    # asyncio would restore the default handler, not the calling program's.
                    previous = signal.getsignal(number)
                    if previous is not None:
                        stack.callback(signal.signal, number, previous)
                    self._loop.add_signal_handler(number, handler)
                    stack.callback(self._loop.remove_signal_handler, number)
            return await work(self)
        raise Halted("interrupted. Finished runs are kept: run the same command again to go on.")

    def interrupt_from_another_thread(self) -> None:
        if self._loop:
            with contextlib.suppress(RuntimeError):  # The loop may have just closed.
                self._loop.call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        graceful_stop = self.graceful_stop
        self.graceful_stop = None
        if graceful_stop:
            graceful_stop()
        elif self._scope:
            self._scope.cancel()


def block_on(work: Callable[[Interrupts], Awaitable[Result]]) -> Result:
    """Run async `work` to its end from synchronous code, and return its result.

    If this thread already has an event loop, as in a notebook, the work runs in another thread.
    """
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
