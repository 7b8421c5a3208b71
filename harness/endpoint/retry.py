"""The decision that follows a failed model call: send it again, probe the endpoint, or give up.

A probe is a tiny call that tells a request that fails alone from an endpoint that fails every request. A run is
given up only if its request fails between two probes that were served, or is rejected while a probe is served.
So an outage never ends a run, and one bad request never halts a trial.

`next_step` is a pure function. The loop that acts on it is `Meter.call`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from harness.config.tables import Limits
from harness.endpoint.failures import Failure

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30.0
MAX_OUTAGES = 5
"""A request that never gets through between this many outages is taken to be what brings the server down."""


@dataclass(frozen=True)
class Observation:
    """What the latest attempt showed, and the circumstances in which it ended."""

    failure: Failure | None
    """None means that a probe was served. A request that succeeds needs no decision."""
    is_probe: bool
    now: float
    seconds_since_success: float
    """The time since the endpoint last served any run."""
    costly: bool = False
    """Whether the failures are using up the run's budget or time, which makes a probe urgent."""
    jitter: float = 1.0
    """A random factor for the wait, so that runs do not retry in step."""


@dataclass(frozen=True)
class RetryState:
    """What the earlier attempts at one call have shown."""

    failure: Failure | None = None
    """The request's own latest failure."""
    strikes: int = 0
    """The request's unexplained failures since the last outage."""
    outages: int = 0
    failing_since: float | None = None
    wait_seconds: float = 0.0
    """The wait that the latest failure called for."""
    backoff_seconds: float = 0.0
    overdue: Failure | None = None
    """The reason to halt, if that wait would pass `outage_seconds`."""


@dataclass(frozen=True)
class Step:
    """What to do next, after waiting `wait_seconds`."""

    action: Literal["send", "probe", "give_up"]
    state: RetryState
    wait_seconds: float = 0.0
    failure: Failure | None = None
    """For "give_up", the cause. Its remedy says whether the run ends or the trial halts."""


def next_step(state: RetryState, seen: Observation, limits: Limits) -> Step:
    """Decide what follows a failed request, or a probe that was sent because of one."""
    if not seen.is_probe:
        return _after_request(replace(state, failure=seen.failure), seen, limits)
    assert state.failure, "a probe follows a failed request"
    if state.failure.rejected:
        return _after_probe_of_rejection(state, state.failure, seen, limits)
    if seen.failure is None or seen.failure.remedy == "end_run":  # A rejected probe shows life too.
        return _after_served_probe(state, state.failure, limits)
    return _after_failed_probe(state, seen.failure, seen, limits)


def _after_request(state: RetryState, seen: Observation, limits: Limits) -> Step:
    failure = seen.failure
    assert failure, "a request that succeeds needs no decision"
    if failure.rejected:
        return Step("probe", state)
    if failure.remedy != "retry":
        return _give_up(state, failure)

    state = _back_off(state, failure, seen, limits)
    if failure.cause != "unclear":
        return _wait_then("send", state)

    strikes = state.strikes + 1
    last_but_one = limits.max_attempts - 1
    if state.overdue:  # There is no time for more attempts, so find out now who is at fault.
        strikes = max(strikes, last_but_one)
    state = replace(state, strikes=strikes)
    if strikes >= last_but_one or seen.costly:
        return Step("probe", state)
    return _wait_then("send", state)


def _after_probe_of_rejection(
    state: RetryState, rejection: Failure, seen: Observation, limits: Limits
) -> Step:
    if seen.failure is None:
        return _give_up(state, rejection)
    if seen.failure.remedy == "retry":  # The probe showed nothing, so the request is tried again.
        return _wait_then("send", _back_off(state, seen.failure, seen, limits))
    message = f"it refuses even a minimal call: {seen.failure.message}"
    return _give_up(state, replace(rejection, remedy="halt", message=message))


def _after_failed_probe(state: RetryState, failure: Failure, seen: Observation, limits: Limits) -> Step:
    """The endpoint is down. The outage is waited out with probes, which cost next to nothing."""
    if failure.remedy == "halt":
        return _give_up(state, failure)
    if state.overdue:
        return _give_up(state, state.overdue)
    return _wait_then("probe", _back_off(replace(state, strikes=0), failure, seen, limits))


def _after_served_probe(state: RetryState, failure: Failure, limits: Limits) -> Step:
    outage_ended = state.strikes == 0
    if outage_ended:
        state = RetryState(failure=failure, outages=state.outages + 1)
    if state.strikes >= limits.max_attempts or state.outages > MAX_OUTAGES:
        return _give_up(state, replace(failure, remedy="end_run"))
    if state.overdue and state.wait_seconds > LONGEST_WAIT_SECONDS:
        return _give_up(state, state.overdue)  # The endpoint asked for a longer wait than the trial allows.
    return Step("send", state, state.wait_seconds)


def _back_off(state: RetryState, failure: Failure, seen: Observation, limits: Limits) -> RetryState:
    """Work out the wait that a failure calls for, and whether the trial can afford it."""
    failing_since = seen.now if state.failing_since is None else state.failing_since
    backoff_seconds = min(2 * state.backoff_seconds or FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS)
    wait_seconds = failure.retry_after_seconds or backoff_seconds * seen.jitter
    unserved_seconds = min(seen.now - failing_since, seen.seconds_since_success)
    overdue = None
    if unserved_seconds + wait_seconds > limits.outage_seconds:
        message = f"no service within outage_seconds = {limits.outage_seconds:g}; last: {failure.message}"
        overdue = replace(failure, remedy="halt", message=message)
    return replace(
        state,
        failing_since=failing_since,
        backoff_seconds=backoff_seconds,
        wait_seconds=wait_seconds,
        overdue=overdue,
    )


def _wait_then(action: Literal["send", "probe"], state: RetryState) -> Step:
    if state.overdue:
        return _give_up(state, state.overdue)
    return Step(action, state, state.wait_seconds)


def _give_up(state: RetryState, failure: Failure) -> Step:
    return Step("give_up", state, failure=failure)
