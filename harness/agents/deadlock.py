"""Proves that a waiting coroutine can never be woken, so that a deadlock is not mistaken for outside work.

A socket, a thread, a subprocess or a timer can only wake a task if it holds a reference that leads to the future
which the task awaits. As in Python's cycle collector, an object is held from outside if it has more references
than the waiting tasks account for. In any doubt the answer is "not deadlocked".
"""

import asyncio
import gc
import sys
from collections import Counter
from collections.abc import Iterable
from types import ModuleType
from typing import Any

MAX_OBJECTS = 20_000
"""The search gives up on a coroutine that holds more objects than this."""

_SHARED = (type, ModuleType, asyncio.AbstractEventLoop)


class Waiter:
    """A coroutine that the current task is about to await, together with the tasks that it starts."""

    def __init__(self, coroutine: object, outside: Iterable[object], outside_types: tuple[type, ...]) -> None:
        """The search does not enter the objects in `outside` or instances of `outside_types`: they are shared."""
        self._coroutine = coroutine
        self._task = asyncio.current_task()
        self._outside = [self._task, *outside]
        self._outside_types = (*_SHARED, *outside_types)

    def is_deadlocked(self, withheld: Iterable[int] = ()) -> bool:
        """Return whether nothing can wake it. `withheld` has the `id` of each future that the caller holds back."""
        # Another thread may move a reference during a search, so a second search must agree.
        never_set = set(withheld)
        return self._is_unreachable(never_set) and self._is_unreachable(never_set)

    def _is_unreachable(self, withheld: set[int]) -> bool:
        graph = self._graph()
        if graph is None:
            return False
        objects, edges = graph
        tasks = {key for key in objects if isinstance(objects[key], asyncio.Task)}
        unfinished = [self._task, *(objects[key] for key in tasks if not objects[key].done())]
        if any(_awaited_by(task) is None or _awaited_by(task).done() for task in unfinished):
            return False
        awaited = {id(_awaited_by(task)) for task in unfinished}

        inside = Counter(key for targets in edges.values() for key in targets)
        inside[id(_awaited_by(self._task))] += 1
        # An object that only `objects` holds shows how many references the counting itself adds.
        objects[0] = []
        counts = dict(zip(objects, map(sys.getrefcount, objects.values()), strict=True))
        held = [key for key in edges if counts[key] - counts[0] > inside[key]]
        # To hold a task or a suspended coroutine is not to wake it.
        seen = tasks | withheld | {id(self._coroutine)}
        while held:
            key = held.pop()
            if key not in seen:
                if key in awaited:
                    return False
                seen.add(key)
                held += edges[key]
        return True

    def _graph(self) -> tuple[dict[int, Any], dict[int, list[int]]] | None:
        """Return what the coroutine holds and the references among it, by `id`, or None if it may yet go on."""
        objects: dict[int, Any] = {}
        edges: dict[int, list[int]] = {}
        outside = set(map(id, self._outside))
        unvisited: list[Any] = [self._coroutine, _awaited_by(self._task)]
        while unvisited:
            found = unvisited.pop()
            if id(found) in objects:
                continue
            is_timer = issubclass(type(found), asyncio.TimerHandle) and not found.cancelled()
            if is_timer or len(objects) > MAX_OBJECTS:  # A time-out wakes a task by cancelling it.
                return None
            held = [
                each for each in gc.get_referents(found) if id(each) not in outside and self._is_entered(each)
            ]
            objects[id(found)] = found
            edges[id(found)] = list(map(id, held))
            unvisited += held
        return objects, edges

    def _is_entered(self, found: object) -> bool:
        is_namespace = type(found) is dict and "__spec__" in found
        return gc.is_tracked(found) and not is_namespace and not issubclass(type(found), self._outside_types)


def _awaited_by(task: object) -> Any:
    """Return the future that a task waits for, or None if it can run. asyncio has no public name for this."""
    return getattr(task, "_fut_waiter", None)
