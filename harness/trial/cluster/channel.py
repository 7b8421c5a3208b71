"""Ordered calls in both directions between the driver and one node.

Ray's own actor calls carry the messages, but cannot replace this layer, for three reasons:

- A node must call the driver, which holds the ledger's lock and writer, the rate limiters and the terminal. The
  driver is not an actor, so Ray cannot call it. It has to poll each node for messages instead.
- Ray does not promise to run the calls of an async actor in order. A run's events must be written in order, and
  before the request to make them durable is answered.
- When a node is lost, `close` fails every waiting call and drops every later message in one step, so that nothing
  is appended to an attempt after it has been sealed.
"""

import asyncio
import itertools
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

Handlers = dict[str, Callable[..., Any]]


class NodeLost(Exception):
    """The other end of the channel can no longer be reached."""


class Channel:
    """One end of a connection. Its owner moves each batch from `outgoing` to the other end's `incoming`.

    A message names one of the other end's handlers. A synchronous handler runs as soon as its message arrives, and
    an async handler runs as a task of `task_group`.
    """

    def __init__(self, task_group: TaskGroup, handlers: Handlers) -> None:
        self._task_group = task_group
        built_in: Handlers = {"ask": self._begin, "answer": self._settle, "cancel": self._cancel}
        self._handlers = built_in | handlers
        self._outbox: list[bytes] = []
        self._has_messages = asyncio.Event()
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._answering: dict[int, anyio.CancelScope] = {}
        self.closed = False

    def tell(self, name: str, *arguments: object) -> None:
        """Call a handler at the other end without waiting for it."""
        if not self.closed:
            # The arguments are pickled now, because the caller may change them before they are sent.
            self._outbox.append(pickle.dumps((name, arguments)))
            self._has_messages.set()

    async def ask(self, name: str, *arguments: object) -> Any:
        """Call an async handler at the other end, and return its result or raise its error.

        Earlier messages are delivered first. Cancelling this call cancels the handler.
        """
        if self.closed:
            raise NodeLost
        number = next(self._numbers)
        answer = asyncio.get_running_loop().create_future()
        self._asked[number] = answer
        self.tell("ask", number, name, arguments)
        try:
            return await answer
        finally:
            if self._asked.pop(number, None):
                self.tell("cancel", number)

    async def outgoing(self) -> list[bytes]:
        """Wait until there are messages to send, and take them all."""
        await self._has_messages.wait()
        self._has_messages.clear()
        batch = self._outbox
        self._outbox = []
        return batch

    def incoming(self, batch: list[bytes]) -> None:
        """Pass each message from the other end to its handler, in order."""
        if self.closed:
            return
        for message in batch:
            name, arguments = pickle.loads(message)
            result = self._handlers[name](*arguments)
            if isinstance(result, Awaitable):
                self._task_group.start_soon(_finish, result)

    def close(self) -> None:
        """Fail every waiting `ask` with NodeLost, and cancel the handlers that are answering the other end."""
        self.closed = True
        for number in list(self._asked):
            self._settle(number, None, NodeLost())
        for scope in self._answering.values():
            scope.cancel()

    def _begin(self, number: int, name: str, arguments: tuple[object, ...]) -> None:
        """Start answering an `ask` from the other end."""
        scope = anyio.CancelScope()
        self._answering[number] = scope

        async def answer() -> None:
            with scope:
                try:
                    self.tell("answer", number, await self._handlers[name](*arguments), None)
                except Exception as error:
                    self.tell("answer", number, None, _picklable(error))
            del self._answering[number]

        self._task_group.start_soon(answer)

    def _settle(self, number: int, result: object, error: Exception | None) -> None:
        """Hand a result or an error to the `ask` that is waiting for it, if it still is."""
        answer = self._asked.pop(number, None)
        if answer is None or answer.done():
            return
        if error:
            answer.set_exception(error)
        else:
            answer.set_result(result)

    def _cancel(self, number: int) -> None:
        if scope := self._answering.get(number):
            scope.cancel()


async def _finish(job: Awaitable[object]) -> None:
    await job


def _picklable(error: Exception) -> Exception:
    """Return the error, or a RuntimeError that describes it if it would not survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error
