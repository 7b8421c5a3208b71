"""A node's side of a cluster. It runs a `LocalExecutor` with the driver's ledger, rate limits and terminal."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

import anyio
import structlog
from anyio.to_thread import run_sync
from structlog.typing import EventDict

from harness import awake
from harness.config.task import Task
from harness.endpoint.rate_limit import RateLimiter
from harness.endpoint.token_endpoint import TokenEndpoint
from harness.errors import Halted
from harness.host import remove_tree
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import RunKey
from harness.runtime.halt import HaltSignal
from harness.runtime.journal import AttemptJournal
from harness.runtime.live import LaunchResources
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.simulator.script import Reply, Request
from harness.simulator.server import Simulator
from harness.trial.cluster.channel import Channel, Handlers
from harness.trial.cluster.payload import TaskPayload, TrialPayload
from harness.trial.endpoints import open_endpoints, redirect_to_simulator
from harness.trial.executor import LocalExecutor, RunGroup, allow_many_open_files
from harness.trial.load import LoadedTrial


class Node:
    """The Ray actor that carries out runs on one machine.

    Its methods are async so that sandboxes start from the event loop's thread, which lives as long as the process.
    """

    def __init__(self) -> None:
        self._ready = asyncio.Event()
        self._cleaned_up = asyncio.Event()
        self._stack = AsyncExitStack()
        self._tasks: dict[str, Task] = {}
        self._task_folders: dict[str, Path] = {}

    async def version(self) -> str:
        return version("pairtrial")

    async def serve(self) -> None:
        """Handle the driver's messages until `stop`."""
        awake.time_this_loop()
        self._halt = HaltSignal()
        self._stack.callback(self._cleaned_up.set)
        async with self._stack, anyio.create_task_group() as task_group:
            handlers: Handlers = {
                "prepare": self._prepare,
                "run_group": self._run_group,
                "release": self._release,
                "halt": self._halt.set,
            }
            self._channel = Channel(task_group, handlers)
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
        """Unpack a task's files, and return an error message if that fails.

        The driver calls this directly, because a large task in the channel would delay model calls.
        """
        try:
            folder = self._executor.work_area.new_folder()
            self._task_folders[payload.task.id] = folder
            self._tasks[payload.task.id] = await run_sync(payload.unpack, folder)
        except Exception as error:
            return str(error)
        return None

    async def stop(self) -> None:
        """Cancel all runs, and wait until the sandboxes and files are gone."""
        await self._ready.wait()
        self._channel.close()
        self._scope.cancel()
        await self._cleaned_up.wait()

    async def _prepare(self, payload: TrialPayload, name: str) -> None:
        """Set up this node's work area, endpoints and executor for the trial."""
        allow_many_open_files()
        package_folder = Path(__file__).parents[2]  # It holds the starter suite's hidden tests.
        secrets = [path for path in (*payload.secrets, package_folder) if path.is_dir()]
        sandbox = choose_sandbox(payload.sandbox, [], secrets)
        budgets = [arm.budget for arm in payload.loaded.file.arms.values()]
        work_area = self._stack.enter_context(open_work_area(sandbox, budgets))
        loaded = payload.unpack(work_area.new_folder())
        if loaded.file.simulation:
            loaded = self._start_simulator(loaded)
        endpoints = await self._stack.enter_async_context(open_endpoints(loaded))
        for arm_and_role, endpoint in endpoints.by_role.items():
            endpoint.rate_limiter = _RemoteRateLimiter(self._channel, arm_and_role)
            if isinstance(endpoint, TokenEndpoint):
                endpoint.tokens = _RemoteTokens(self._channel, arm_and_role)
        ask_user = partial(self._channel.ask, "ask_user")
        resources = LaunchResources(endpoints.of, loaded.file.limits, ask_user, node=name)
        self._executor = LocalExecutor(
            loaded.arms, self._tasks, work_area, resources, self._halt, loaded.supplies
        )
        structlog.configure(processors=[self._forward_log])

    def _start_simulator(self, loaded: LoadedTrial) -> LoadedTrial:
        """Serve a simulated endpoint on this node, and return the trial with its models pointed at it.

        The replies come from the driver, because simulated agents need the gold patches, which no node gets.
        """
        loop = asyncio.get_running_loop()

        def script(request: Request) -> Reply:
            asking = self._channel.ask("simulate", replace(request, body={}, headers={}))
            reply: Reply = asyncio.run_coroutine_threadsafe(asking, loop).result()
            return reply

        simulator = Simulator(script).__enter__()
        # The simulator is stopped from another thread, because its script needs this loop to keep running.
        self._stack.push_async_callback(run_sync, simulator.__exit__)
        file = redirect_to_simulator(loaded.file, simulator.url)
        # Clearing `simulation` keeps `open_endpoints` from starting a second simulator.
        return replace(loaded, file=file.model_copy(update={"simulation": None}))

    async def _run_group(self, group: RunGroup) -> None:
        await self._executor.run_group(group, self._journal)
        if self._halt.reason:
            raise Halted(self._halt.reason)

    async def _release(self, task: str) -> None:
        await self._executor.release(task)
        await run_sync(remove_tree, self._task_folders.pop(task))

    @asynccontextmanager
    async def _journal(self, key: RunKey) -> AsyncIterator[AttemptJournal]:
        attempt, earlier = await self._channel.ask("open", key)
        yield _RemoteJournal(self._channel, key, attempt, earlier)
        await self._channel.ask("seal", key)  # If the run is cut off, the driver seals it unasked.

    def _forward_log(self, _: object, level: str, fields: EventDict) -> NoReturn:
        """Send a structlog event to the driver instead of printing it here."""
        self._channel.tell("log", level, {name: str(value) for name, value in fields.items()})
        raise structlog.DropEvent


@dataclass(frozen=True)
class _RemoteJournal:
    """A run's journal that forwards its events to the driver's ledger."""

    channel: Channel
    key: RunKey
    attempt: int
    earlier: Sequence[RunEvent]

    def append(self, event: RunEvent) -> None:
        self.channel.tell("append", self.key, event)

    async def durable(self) -> None:
        await self.channel.ask("durable", self.key)


@dataclass(frozen=True)
class _RemoteTokens:
    """A source of tokens that asks the driver, where the user is signed in. No node runs `api_key_command`."""

    channel: Channel
    arm_and_role: tuple[str, str | None]

    async def token(self, refused: str | None = None) -> str:
        return str(await self.channel.ask("token", self.arm_and_role, refused))


class _RemoteRateLimiter(RateLimiter):
    """A rate limiter that forwards each call to the driver's."""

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
