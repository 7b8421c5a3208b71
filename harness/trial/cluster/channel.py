"""Calls in both directions between the driver and one node, in order, over whatever carries the batches."""

import asyncio
import itertools
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

Handlers = dict[str, Callable[..., Any]]


class NodeLost(Exception):
    """The other end is gone."""


class Channel:
    """One end. A plain handler runs as its message arrives; an async one runs as a task of `group`."""

    def __init__(self, task_group: TaskGroup, handlers: Handlers) -> None:
        self._task_group = task_group
        own: Handlers = {"ask": self._begin, "answer": self._settle, "cancel": self._cancel}
        self._handlers = own | handlers
        self._outbox: list[bytes] = []
        self._has_messages, self._numbers = asyncio.Event(), itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, anyio.CancelScope] = {}
        self.closed = False

    def tell(self, name: str, *arguments: object) -> None:
        if not self.closed:
            self._outbox.append(pickle.dumps((name, arguments)))  # now, as the caller may change them
            self._has_messages.set()

    async def ask(self, name: str, *arguments: object) -> Any:
        """What the async handler returns or raises. All that was told before has been handled by then."""
        if self.closed:
            raise NodeLost
        answer = self._asked[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self.tell("ask", number, name, arguments)
        try:
            return await answer
        finally:
            if self._asked.pop(number, None):
                self.tell("cancel", number)

    async def outgoing(self) -> list[bytes]:
        await self._has_messages.wait()
        self._has_messages.clear()
        batch, self._outbox = self._outbox, []
        return batch

    def incoming(self, batch: list[bytes]) -> None:
        for name, arguments in [] if self.closed else map(pickle.loads, batch):
            if isinstance(job := self._handlers[name](*arguments), Awaitable):
                self._task_group.start_soon(_finish, job)

    def close(self) -> None:
        self.closed = True
        for number in list(self._asked):
            self._settle(number, None, NodeLost())
        for scope in self._answering.values():
            scope.cancel()

    def _begin(self, number: int, name: str, arguments: tuple[object, ...]) -> None:
        scope = self._answering[number] = anyio.CancelScope()

        async def answer() -> None:
            with scope:
                try:
                    self.tell("answer", number, await self._handlers[name](*arguments), None)
                except Exception as error:
                    self.tell("answer", number, None, _picklable(error))
            del self._answering[number]

        self._task_group.start_soon(answer)

    def _settle(self, number: int, result: object, error: Exception | None) -> None:
        if (answer := self._asked.pop(number, None)) and not answer.done():
            answer.set_exception(error) if error else answer.set_result(result)

    def _cancel(self, number: int) -> None:
        if scope := self._answering.get(number):
            scope.cancel()


async def _finish(job: Awaitable[object]) -> None:
    await job


def _picklable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error
