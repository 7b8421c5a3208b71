"""Running children side by side."""

from collections.abc import Awaitable, Iterable
from typing import TypeVar

import anyio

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
