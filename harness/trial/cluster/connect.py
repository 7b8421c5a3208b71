"""Joining a Ray cluster that is already running. No other file uses Ray itself."""

import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from anyio.to_thread import run_sync

from harness.errors import BadInput
from harness.text import last_line
from harness.trial.cluster.channel import NodeLost
from harness.trial.cluster.driver import Actor
from harness.trial.cluster.node import Node

CONNECT_SECONDS = 10.0


def checked_address(given: str) -> str:
    """Return the address of a running cluster, or raise BadInput.

    Other forms of address are refused because Ray, given "local" or nothing, would start a cluster of its own.
    """
    address = given
    if given == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    host, _, port = address.rpartition(":")
    is_host_and_port = host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16
    if address != "auto" and not is_host_and_port:
        origin = "The Ray address (--ray)" if address == given else "RAY_ADDRESS"
        raise BadInput(
            f'{origin} is "{address}", but should be the HOST:PORT of a running cluster\'s head, or "auto". '
            "Start one with `ray start`, and run Pairtrial on one of its machines."
        )
    if not find_spec("ray"):
        raise BadInput(
            "Running on a cluster (--ray) needs Ray, which is not installed. "
            "In Pairtrial's clone: pip install '.[ray]'"
        )
    if address != "auto":
        # Fail now, before calibration. Ray itself would keep trying for many minutes.
        try:
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise _cannot_join(address, error) from None
    return address


@asynccontextmanager
async def open_actors(address: str) -> AsyncIterator[list[Actor]]:
    """Start a `Node` actor on each live machine that has CPUs. Ray ends the actors if this process dies."""
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # Ray would treat SIGTERM as a crash.
    ray = import_module("ray")  # Ray is an optional extra.
    pinned_to = import_module("ray.util.scheduling_strategies").NodeAffinitySchedulingStrategy

    async def call(handle: Any, method: str, *arguments: object) -> Any:
        try:
            return await getattr(handle, method).remote(*arguments)
        except ray.exceptions.RayError as error:
            raise NodeLost(last_line(str(error))) from None

    with ExitStack() as stack:
        if not ray.is_initialized():  # If the calling program is connected already, its connection is used.
            stack.callback(ray.shutdown)
            await run_sync(_connect, ray, address, abandon_on_cancel=True)
        actors = []
        for node in sorted(ray.nodes(), key=lambda node: node["NodeName"]):
            cpus = node["Resources"].get("CPU")
            if node["Alive"] and cpus:
                strategy = pinned_to(node["NodeID"], soft=False)
                handle = ray.remote(Node).options(num_cpus=0, scheduling_strategy=strategy).remote()
                stack.callback(ray.kill, handle)
                actors.append(Actor(node["NodeName"], cpus, partial(call, handle)))
        if not actors:
            raise BadInput(
                f"The cluster at {address} (--ray) has no live node with a CPU. Add one: `ray start`."
            )
        yield actors


def _connect(ray: Any, address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        raise _cannot_join(address, error) from None


def _cannot_join(address: str, error: Exception) -> BadInput:
    return BadInput(
        f"Pairtrial cannot join the cluster at {address} (--ray): {last_line(str(error))}\n"
        "Check that `ray status` works on this machine, and that this machine is one of the nodes."
    )
