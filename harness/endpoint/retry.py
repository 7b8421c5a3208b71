"""The decision that follows a failed model call: send it again, probe the endpoint, or give up.

A probe is a tiny call that tells a request that fails alone from an endpoint that fails every request. A run is
given up only if its request fails between two probes that were served, or is rejected while a probe is served.
So an outage never ends a run, and one bad request never halts a trial.

A filler is a probe that is padded to the size of a rejected request. If it is refused while the tiny probe is
served, the context is full, whatever the server's words.

`next_step` is a pure function. The loop that acts on it is `Meter.call`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from harness.config.tables import Limits
from harness.endpoint.failures import Failure
from harness.ledger.outcomes import Outcome

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30.0
MAX_OUTAGES = 5
"""A request that never gets through between this many outages is taken to be what brings the server down."""
MAX_SLIPS = 4
"""How often the model is asked for one reply, while the server cannot parse what it writes."""
MAX_BROKEN_FILLERS = 2
"""A filler that breaks off may have been charged in full, so few are risked."""

Sent = Literal["request", "probe", "filler"]


@dataclass(frozen=True)
class Observation:
    """What the latest attempt showed, and the circumstances in which it ended."""

    failure: Failure | None
    """None means that a probe or a filler was served. A request that succeeds needs no decision."""
    sent: Sent
    now: float
    seconds_since_success: float
    """The time since the endpoint last served any run."""
    costly: bool = False
    """Whether the failures are using up the run's budget or time, which makes a probe urgent."""
    jitter: float = 1.0
    """A random factor for the wait, so that runs do not retry in step."""
    known_to_fit: bool = False
    """Whether the endpoint has already served a call as large as the request, so a filler would add nothing."""
    from_program: bool = False
    """Whether an outside program made the request. A rejection goes back to it, and never halts the trial."""


@dataclass(frozen=True)
class RetryState:
    """What the earlier attempts at one call have shown."""

    failure: Failure | None = None
    """The request's own latest failure."""
    strikes: int = 0
    """The request's unexplained failures since the last outage."""
    outages: int = 0
    slips: int = 0
    broken_fillers: int = 0
    failing_since: float | None = None
    wait_seconds: float = 0.0
    """The wait that the latest failure called for."""
    backoff_seconds: float = 0.0
    overdue: Failure | None = None
    """The reason to halt, if that wait would pass `outage_seconds`."""


@dataclass(frozen=True)
class Step:
    """What to do next, after waiting `wait_seconds`."""

    action: Literal["send", "probe", "filler", "give_up"]
    state: RetryState
    wait_seconds: float = 0.0
    failure: Failure | None = None
    """For "give_up", the cause. Its remedy says whether the run ends or the trial halts."""


def next_step(state: RetryState, seen: Observation, limits: Limits) -> Step:
    """Decide what follows a failed request, or a probe that was sent because of one."""
    if seen.sent == "request":
        return _after_request(replace(state, failure=seen.failure), seen, limits)
    assert state.failure, "a probe follows a failed request"
    if seen.failure and seen.failure.cause == "model":  # The model wrote something, so the call was served.
        seen = replace(seen, failure=None)
    if seen.sent == "filler":
        return _after_filler(state, state.failure, seen, limits)
    if state.failure.rejected:
        return _after_probe_of_rejection(state, state.failure, seen, limits)
    if seen.failure is None or seen.failure.remedy == "end_run":  # A rejected probe shows life too.
        return _after_served_probe(state, state.failure, limits)
    return _after_failed_probe(state, seen.failure, seen, limits)


def _after_request(state: RetryState, seen: Observation, limits: Limits) -> Step:
    failure = seen.failure
    assert failure, "a request that succeeds needs no decision"
    if failure.rejected:
        if seen.from_program and not _needs_filler(failure, seen):
            return _give_up(state, failure)
        return Step("probe", state)
    if failure.remedy != "retry":
        return _give_up(state, failure)
    if failure.cause == "model":
        return _after_slip(state, failure)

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


def _after_slip(state: RetryState, slip: Failure) -> Step:
    """The endpoint is in service, so the model is asked again at once, and no probe is needed."""
    state = RetryState(failure=slip, outages=state.outages, slips=state.slips + 1)
    if state.slips >= MAX_SLIPS:
        return _give_up(state, replace(slip, remedy="end_run"))
    return Step("send", state)


def _needs_filler(rejection: Failure, seen: Observation) -> bool:
    return rejection.may_be_too_large and not seen.known_to_fit


def _after_probe_of_rejection(
    state: RetryState, rejection: Failure, seen: Observation, limits: Limits
) -> Step:
    if seen.failure is None and _needs_filler(rejection, seen):
        return Step("filler", state)
    if seen.failure is None or seen.from_program:
        return _give_up(state, rejection)
    if seen.failure.remedy == "retry":  # The probe showed nothing, so the request is tried again.
        return _wait_then("send", _back_off(state, seen.failure, seen, limits))
    message = f"it refuses even a minimal call: {seen.failure.message}"
    return _give_up(state, replace(rejection, remedy="halt", message=message))


def _after_filler(state: RetryState, rejection: Failure, seen: Observation, limits: Limits) -> Step:
    """The tiny probe was served, so a filler that is refused was refused for its size."""
    failure = seen.failure
    if failure is None:
        return _give_up(state, rejection)
    if failure.may_be_too_large or failure.outcome == Outcome.CONTEXT_OVERFLOW:
        overflow = replace(rejection, outcome=Outcome.CONTEXT_OVERFLOW, cause="unclear")
        return _give_up(state, overflow)
    if failure.remedy == "halt":
        return _give_up(state, failure)
    if failure.cause == "unclear":
        state = replace(state, broken_fillers=state.broken_fillers + 1)
    if failure.remedy == "end_run" or state.broken_fillers >= MAX_BROKEN_FILLERS:
        return _give_up(state, rejection)
    return _wait_then("filler", _back_off(state, failure, seen, limits))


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
        state = RetryState(failure=failure, outages=state.outages + 1, slips=state.slips)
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


def _wait_then(action: Literal["send", "probe", "filler"], state: RetryState) -> Step:
    if state.overdue:
        return _give_up(state, state.overdue)
    return Step(action, state, state.wait_seconds)


def _give_up(state: RetryState, failure: Failure) -> Step:
    return Step("give_up", state, failure=failure)
