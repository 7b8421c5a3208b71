"""The driver's side of a cluster: it hands out pairs, and writes the one ledger for all the nodes."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from harness.concurrency import together
from harness.config.task import Task
from harness.errors import BadInput, Halted
from harness.host import SandboxFault
from harness.ledger.run_events import RunEvent
from harness.ledger.trial_events import RunKey
from harness.progress import Progress
from harness.runtime.halt import HaltSignal
from harness.sandbox.work_area import WorkArea
from harness.simulator.agents import SimulatedAgents
from harness.simulator.script import Reply, Request
from harness.trial.cluster.channel import Channel, NodeLost
from harness.trial.cluster.payload import TaskPayload, TrialPayload
from harness.trial.endpoints import Endpoints
from harness.trial.executor import OpenJournal, RunGroup
from harness.trial.load import LoadedTrial

logger = structlog.get_logger()

CLEANUP_SECONDS = 10.0


@dataclass(frozen=True)
class Actor:
    """A `Node` on another machine."""

    name: str
    cpus: float
    call: Callable[..., Awaitable[Any]]
    """Calls one of its methods by name, or raises NodeLost."""


@dataclass(frozen=True)
class Driver:
    """What the nodes share, and so what stays on this machine."""

    loaded: LoadedTrial
    out: Path
    work_area: WorkArea
    endpoints: Endpoints
    progress: Progress
    halt: HaltSignal


@dataclass(frozen=True)
class RayExecutor:
    nodes: list["_RemoteNode"]
    halt: HaltSignal

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        if live := [node for node in self.nodes if not node.channel.closed]:
            least_busy = min(live, key=lambda node: (node.running_groups + 1) / node.actor.cpus)
            await least_busy.run_group(group, open_journal)
        else:
            self.halt.set("no node of the Ray cluster is left")

    async def release(self, task: str) -> None:
        await together(node.release(task) for node in self.nodes)


@asynccontextmanager
async def open_cluster(actors: Sequence[Actor], driver: Driver) -> AsyncIterator[RayExecutor]:
    """Refuses, by name, a node that could not run the trial as the driver would."""
    await together(map(_check_version, actors))
    payload = TrialPayload.pack(driver.loaded, driver.work_area.sandbox.name, driver.out)
    error = None
    async with anyio.create_task_group() as task_group:
        nodes = [_RemoteNode(actor, driver, task_group) for actor in actors]
        try:
            await together(node.prepare(payload) for node in nodes)
            yield RayExecutor(nodes, driver.halt)
        except Exception as failure:  # a task group would wrap it
            error = failure
        finally:
            with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
                await together(node.stop() for node in nodes)
            task_group.cancel_scope.cancel()
    if error:
        raise error


async def _check_version(actor: Actor) -> None:
    advice = (
        f"Install Pairtrial {(driver_version := version('pairtrial'))} in the Python that runs Ray there."
    )
    try:
        node_version = await actor.call("version")
    except NodeLost as error:
        raise BadInput(f"Ray node {actor.name}: cannot start Pairtrial: {error}\n{advice}") from None
    if node_version != driver_version:
        raise BadInput(f"Ray node {actor.name}: has Pairtrial {node_version}. {advice}")


class _RemoteNode:
    """One node, as the driver sees it."""

    def __init__(self, actor: Actor, driver: Driver, task_group: TaskGroup) -> None:
        self.actor, self.running_groups, self._driver = actor, 0, driver
        self._attempts: dict[RunKey, _RemoteAttempt] = {}
        self._sent_tasks: set[str] = set()
        self._sending_locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._agents = (
            SimulatedAgents(driver.loaded.protocol, driver.loaded.tasks)
            if driver.loaded.file.simulation
            else None
        )
        self.channel = Channel(
            task_group,
            {
                "open": lambda key: self._attempts[key].open(),
                "append": self._append,
                "durable": lambda key: self._attempts[key].durable(),
                "seal": lambda key: self._attempts[key].seal(),
                "rate_limiter": self._rate_limiter,
                "simulate": self._simulate,
                "ask_user": driver.progress.ask,
                "log": lambda level, fields: getattr(logger, level)(**fields, node=actor.name),
                "halt": self._halt,
            },
        )
        for job in (self._serve, self._send, self._receive, self._forward_halt):
            task_group.start_soon(self._until_lost, job)

    async def prepare(self, payload: TrialPayload) -> None:
        try:
            with suppress(NodeLost):
                await self.channel.ask("prepare", payload, self.actor.name)
        except (BadInput, OSError, SandboxFault) as error:
            raise BadInput(f"Ray node {self.actor.name}: {error}") from None

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        self.running_groups += 1
        self._attempts |= {plan.key: _RemoteAttempt(plan.key, open_journal) for plan in group}
        try:
            await self._send_task(self._driver.loaded.tasks[group[0].key.task])
            await self.channel.ask("run_group", group)
        except NodeLost as error:
            self._mark_lost(error)
        except Halted as halt:
            self._halt(str(halt))
        except (OSError, SandboxFault) as error:
            self._halt(f"task {group[0].key.task}: {error}")
        finally:
            self.running_groups -= 1
            with anyio.CancelScope(shield=True):
                await together([self._attempts.pop(plan.key).seal() for plan in group])

    async def release(self, task: str) -> None:
        if task in self._sent_tasks:
            with suppress(NodeLost):
                await self.channel.ask("release", task)

    async def stop(self) -> None:
        """Let the node end its sandboxes and remove its files."""
        self.channel.close()
        with suppress(NodeLost):
            await self.actor.call("stop")

    async def _send_task(self, task: Task) -> None:
        async with self._sending_locks[task.id]:
            if task.id not in self._sent_tasks:
                payload = await run_sync(TaskPayload.pack, task, self._driver.work_area.folder)
                if problem := await self.actor.call("take_task", payload):
                    raise SandboxFault(problem)
                self._sent_tasks.add(task.id)

    async def _until_lost(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except NodeLost as error:
            self._mark_lost(error)

    def _mark_lost(self, error: NodeLost) -> None:
        if not self.channel.closed:
            self._driver.progress.warn(
                f"Ray node {self.actor.name} was lost, with its running pairs: {error}"
            )
        self.channel.close()

    async def _serve(self) -> None:
        await self.actor.call("serve")

    async def _send(self) -> None:
        while True:
            await self.actor.call("incoming", await self.channel.outgoing())

    async def _receive(self) -> None:
        while True:
            self.channel.incoming(await self.actor.call("outgoing"))

    async def _forward_halt(self) -> None:
        await self._driver.halt.wait()
        self.channel.tell("halt", self._driver.halt.reason)

    def _halt(self, reason: str) -> None:
        self._driver.halt.set(f"on Ray node {self.actor.name}: {reason}")

    def _append(self, key: RunKey, event: RunEvent) -> None:
        if (attempt := self._attempts.get(key)) and (failure := attempt.append(event)):
            self._driver.halt.set(f"the ledger cannot be written: {failure.strerror}")

    async def _rate_limiter(
        self, arm_and_role: tuple[str, str | None], method: str, *arguments: float
    ) -> object:
        return await getattr(self._driver.endpoints.by_role[arm_and_role].rate_limiter, method)(*arguments)

    async def _simulate(self, request: Request) -> Reply:
        assert self._agents, "only a simulated trial's nodes ask"
        return self._agents(request)


class _RemoteAttempt:
    """The journal of a run on a node. It is opened and sealed whole, whenever the node is lost."""

    def __init__(self, key: RunKey, open_journal: OpenJournal) -> None:
        self._key, self._open_journal = key, open_journal
        self._stack, self._lock = AsyncExitStack(), anyio.Lock()
        self._failure: OSError | None = None

    async def open(self) -> int:
        """Start the attempt in the ledger, and return its number."""
        async with self._lock:
            with anyio.CancelScope(shield=True):
                self._journal = await self._stack.enter_async_context(self._open_journal(self._key))
        return self._journal.attempt

    def append(self, event: RunEvent) -> OSError | None:
        try:
            if not self._failure:
                self._journal.append(event)
        except OSError as error:
            self._failure = error
        return self._failure

    async def durable(self) -> None:
        if self._failure:  # the call's start may be among the lost lines, so it must not leave
            raise self._failure
        await self._journal.durable()

    async def seal(self) -> None:
        async with self._lock:
            await self._stack.aclose()
