"""The driver's side of a cluster. It hands run groups to the nodes, and writes the ledger for all of them."""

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
from harness.endpoint.token_endpoint import TokenEndpoint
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
    """A handle on a `Node`, which may be on another machine."""

    name: str
    cpus: float
    call: Callable[..., Awaitable[Any]]
    """A function that calls one of the node's methods by name, or raises NodeLost."""


@dataclass(frozen=True)
class Driver:
    """The state that all nodes share, which therefore stays in the driver's process."""

    loaded: LoadedTrial
    out: Path
    work_area: WorkArea
    endpoints: Endpoints
    progress: Progress
    halt: HaltSignal


@dataclass(frozen=True)
class RayExecutor:
    """Sends each run group to the live node that would have the fewest groups per CPU."""

    nodes: list["_RemoteNode"]
    halt: HaltSignal

    async def run_group(self, group: RunGroup, open_journal: OpenJournal) -> None:
        live = [node for node in self.nodes if not node.channel.closed]
        if not live:
            self.halt.set("no node of the Ray cluster is left")
            return
        least_busy = min(live, key=lambda node: (node.running_groups + 1) / node.actor.cpus)
        await least_busy.run_group(group, open_journal)

    async def release(self, task: str) -> None:
        await together(node.release(task) for node in self.nodes)


@asynccontextmanager
async def open_cluster(actors: Sequence[Actor], driver: Driver) -> AsyncIterator[RayExecutor]:
    """Prepare every node for the trial. Raise BadInput, naming the node, if one could not run it faithfully."""
    await together(map(_check_version, actors))
    payload = TrialPayload.pack(driver.loaded, driver.work_area.sandbox.name, driver.out)
    error = None
    async with anyio.create_task_group() as task_group:
        nodes = [_RemoteNode(actor, driver, task_group) for actor in actors]
        try:
            await together(node.prepare(payload) for node in nodes)
            yield RayExecutor(nodes, driver.halt)
        except Exception as failure:  # It is raised below, so that the task group does not wrap it.
            error = failure
        finally:
            with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
                await together(node.stop() for node in nodes)
            task_group.cancel_scope.cancel()
    if error:
        raise error


async def _check_version(actor: Actor) -> None:
    driver_version = version("pairtrial")
    advice = f"Install Pairtrial {driver_version} in the Python that runs Ray there."
    try:
        node_version = await actor.call("version")
    except NodeLost as error:
        raise BadInput(f"Ray node {actor.name}: cannot start Pairtrial: {error}\n{advice}") from None
    if node_version != driver_version:
        raise BadInput(f"Ray node {actor.name}: has Pairtrial {node_version}. {advice}")


class _RemoteNode:
    """The driver's connection to one node. It sends the node work, and answers the node's calls."""

    def __init__(self, actor: Actor, driver: Driver, task_group: TaskGroup) -> None:
        self.actor = actor
        self.running_groups = 0
        self._driver = driver
        self._attempts: dict[RunKey, _RemoteAttempt] = {}
        self._sent_tasks: set[str] = set()
        self._sending_locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._agents = None
        if driver.loaded.file.simulation:
            self._agents = SimulatedAgents(driver.loaded.protocol, driver.loaded.tasks)
        self.channel = Channel(
            task_group,
            {
                "open": lambda key: self._attempts[key].open(),
                "append": self._append,
                "durable": lambda key: self._attempts[key].durable(),
                "seal": lambda key: self._attempts[key].seal(),
                "rate_limiter": self._rate_limiter,
                "token": self._token,
                "simulate": self._simulate,
                "ask_user": driver.progress.ask,
                "log": self._log,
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
        """Run a group on the node. Its attempts are sealed even if the node is lost."""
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
        """Send a task's files to the node, unless it has them already."""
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
        self.channel.tell("halt", self._driver.halt.reason, self._driver.halt.drain_seconds)

    def _log(self, level: str, fields: dict[str, str]) -> None:
        getattr(logger, level)(**fields, node=self.actor.name)

    def _halt(self, reason: str) -> None:
        self._driver.halt.set(f"on Ray node {self.actor.name}: {reason}")

    def _append(self, key: RunKey, event: RunEvent) -> None:
        attempt = self._attempts.get(key)
        if attempt is None:
            return
        if failure := attempt.append(event):
            self._driver.halt.set(f"the ledger cannot be written: {failure.strerror}")

    async def _rate_limiter(
        self, arm_and_role: tuple[str, str | None], method: str, *arguments: float
    ) -> object:
        """Call a method of the driver's rate limiter, so that the limits hold across all nodes."""
        rate_limiter = self._driver.endpoints.by_role[arm_and_role].rate_limiter
        return await getattr(rate_limiter, method)(*arguments)

    async def _token(self, arm_and_role: tuple[str, str | None], refused: str | None) -> str:
        endpoint = self._driver.endpoints.by_role[arm_and_role]
        assert isinstance(endpoint, TokenEndpoint), "only a model with api_key_command asks"
        return await endpoint.tokens.token(refused)

    async def _simulate(self, request: Request) -> Reply:
        assert self._agents, "only a simulated trial's nodes ask"
        return self._agents(request)


class _RemoteAttempt:
    """The driver's journal for a run on a node.

    A lock keeps sealing from overlapping with opening, because the node can be lost at any moment.
    """

    def __init__(self, key: RunKey, open_journal: OpenJournal) -> None:
        self._key = key
        self._open_journal = open_journal
        self._stack = AsyncExitStack()
        self._lock = anyio.Lock()
        self._failure: OSError | None = None

    async def open(self) -> tuple[int, Sequence[RunEvent]]:
        """Start the attempt in the ledger, and return its number and what the earlier attempts recorded."""
        async with self._lock:
            with anyio.CancelScope(shield=True):
                self._journal = await self._stack.enter_async_context(self._open_journal(self._key))
        return self._journal.attempt, self._journal.earlier

    def append(self, event: RunEvent) -> OSError | None:
        """Write an event, unless an earlier write has failed. Return the first failure, if there was one."""
        try:
            if not self._failure:
                self._journal.append(event)
        except OSError as error:
            self._failure = error
        return self._failure

    async def durable(self) -> None:
        if self._failure:
            # The start of a model call may be among the lost events, so the call must not be sent.
            raise self._failure
        await self._journal.durable()

    async def seal(self) -> None:
        async with self._lock:
            await self._stack.aclose()
