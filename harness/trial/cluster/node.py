"""A node's side of a cluster: `LocalExecutor`, with the driver's ledger, rate limits and terminal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import anyio
import structlog
from anyio.to_thread import run_sync
from structlog.typing import EventDict

from harness.config.task import Task
from harness.endpoint.rate_limit import RateLimiter
from harness.errors import Halted
from harness.host import remove_tree
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import RunKey
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.trial.cluster.channel import Channel, Handlers
from harness.trial.cluster.payload import TaskPayload, TrialPayload, with_models
from harness.trial.endpoints import open_endpoints
from harness.trial.executor import LocalExecutor, RunGroup, allow_many_open_files
from harness.trial.load import LoadedTrial

if TYPE_CHECKING:
    from harness.simulator.script import Reply, Request


class Node:
    """The actor. Sandboxes start from its event loop's thread, which lasts as long as its process does."""

    def __init__(self) -> None:
        self._ready, self._cleaned_up, self._stack = asyncio.Event(), asyncio.Event(), AsyncExitStack()
        self._tasks: dict[str, Task] = {}
        self._task_folders: dict[str, Path] = {}

    async def version(self) -> str:
        return version("pairtrial")

    async def serve(self) -> None:
        """Handle the driver's messages until `stop`."""
        self._halt = HaltSignal()
        self._stack.callback(self._cleaned_up.set)
        async with self._stack, anyio.create_task_group() as task_group:
            jobs: Handlers = {
                "prepare": self._prepare,
                "run_group": self._run_group,
                "release": self._release,
            }
            self._channel = Channel(task_group, {**jobs, "halt": self._halt.set})
            self._scope = task_group.cancel_scope
            self._ready.set()
            await self._halt.wait()
            self._channel.tell("halt", self._halt.reason)
            await anyio.sleep_forever()

    async def outgoing(self) -> list[bytes]:
        await self._ready.wait()
        return await self._channel.outgoing()

    async def incoming(self, batch: list[bytes]) -> None:
        await self._ready.wait()
        self._channel.incoming(batch)

    async def take_task(self, payload: TaskPayload) -> str | None:
        """What went wrong, if anything. This bypasses the channel, where a large task would hold up calls."""
        try:
            folder = self._task_folders[payload.task.id] = self._executor.work_area.new_folder()
            self._tasks[payload.task.id] = await run_sync(payload.unpack, folder)
        except Exception as error:
            return str(error)
        return None

    async def stop(self) -> None:
        await self._ready.wait()
        self._channel.close()
        self._scope.cancel()
        await self._cleaned_up.wait()

    async def _prepare(self, payload: TrialPayload, name: str) -> None:
        allow_many_open_files()
        secrets = filter(Path.is_dir, [*payload.secrets, Path(__file__).parents[2]])  # it holds a suite
        work_area = self._stack.enter_context(
            open_work_area(choose_sandbox(payload.sandbox, [], list(secrets)))
        )
        loaded = payload.unpack(work_area.new_folder())
        if loaded.file.simulation:
            loaded = self._simulated(loaded)
        endpoints = await self._stack.enter_async_context(open_endpoints(loaded))
        for arm_and_role, endpoint in endpoints.by_role.items():
            endpoint.rate_limiter = _RemoteRateLimiter(self._channel, arm_and_role)
        resources = LaunchResources(
            endpoints.of, loaded.file.limits, partial(self._channel.ask, "ask_user"), node=name
        )
        self._executor = LocalExecutor(loaded.arms, self._tasks, work_area, resources, self._halt)
        structlog.configure(processors=[self._forward_log])

    def _simulated(self, loaded: LoadedTrial) -> LoadedTrial:
        """The node serves the endpoint, but the agents know the gold patch, so they stay with the driver."""
        from harness.simulator.server import Simulator  # a real trial need not load a web server

        loop = asyncio.get_running_loop()

        def script(request: "Request") -> "Reply":
            asking = self._channel.ask("simulate", replace(request, body={}, headers={}))
            reply: Reply = asyncio.run_coroutine_threadsafe(asking, loop).result()
            return reply

        simulator = Simulator(script).__enter__()
        self._stack.push_async_callback(run_sync, simulator.__exit__)  # its script needs this loop running
        local: dict[str, object] = {
            "base_url": simulator.url,
            "api_key_env": None,
            "headers": {},
            "proxy": "",
        }
        file = with_models(loaded.file, lambda _: local).model_copy(update={"simulation": None})
        return replace(loaded, file=file)

    async def _run_group(self, group: RunGroup) -> None:
        await self._executor.run_group(group, self._journal)
        if self._halt.reason:
            raise Halted(self._halt.reason)

    async def _release(self, task: str) -> None:
        await self._executor.release(task)
        await run_sync(remove_tree, self._task_folders.pop(task))

    @asynccontextmanager
    async def _journal(self, key: RunKey) -> AsyncIterator[AttemptJournal]:
        attempt = await self._channel.ask("open", key)
        yield _RemoteJournal(self._channel, key, attempt)
        await self._channel.ask("seal", key)  # the driver seals a cut-off attempt by itself

    def _forward_log(self, _: object, level: str, fields: EventDict) -> NoReturn:
        self._channel.tell("log", level, {name: str(value) for name, value in fields.items()})
        raise structlog.DropEvent


@dataclass(frozen=True)
class _RemoteJournal:
    channel: Channel
    key: RunKey
    attempt: int

    def append(self, event: RunEvent) -> None:
        self.channel.tell("append", self.key, event)

    async def durable(self) -> None:
        await self.channel.ask("durable", self.key)


class _RemoteRateLimiter(RateLimiter):
    def __init__(self, channel: Channel, arm_and_role: tuple[str, str | None]) -> None:
        self._ask = partial(channel.ask, "rate_limiter", arm_and_role)
        self._tell = partial(channel.tell, "rate_limiter", arm_and_role)

    async def wait_turn(self, tokens: int) -> None:
        await self._ask("wait_turn", tokens)

    async def call_ended(self, served: bool, further_tokens: int) -> None:
        self._tell("call_ended", served, further_tokens)

    async def pause(self, seconds: float) -> None:
        self._tell("pause", seconds)

    async def seconds_since_success(self) -> float:
        return float(await self._ask("seconds_since_success"))
