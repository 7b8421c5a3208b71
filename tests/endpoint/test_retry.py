"""The retry decision as a table. The expected steps follow the rules in docs/endpoints.md."""

import math

import pytest

from harness.config.tables import Limits
from harness.endpoint.failures import Failure
from harness.endpoint.retry import Observation, RetryState, next_step

SERVED = None
UNCLEAR = Failure("HTTP 500")
DOWN = Failure("no connection", cause="endpoint")
THROTTLED = Failure("HTTP 429", cause="rate_limit", retry_after_seconds=7)
GO_AWAY = Failure("HTTP 503", retry_after_seconds=3600)
REJECTED = Failure("HTTP 400", "end_run", cause="request")
OVERFLOW = Failure("too long", "end_run", "context_overflow")
BAD_KEY = Failure("HTTP 401", "halt")
ODD_400 = Failure("HTTP 400", "end_run", cause="request", may_be_too_large=True)
SLIP = Failure("tool_use_failed", outcome="malformed_reply", cause="model")
FILTERED = Failure("content_filter", "end_run", "refused")


def play(results, costly=False, others_are_served=False, known_to_fit=False, from_program=False, **limits):
    """Feed each result to the attempt that the step before asked for, and describe the steps."""
    state, action, now, steps = RetryState(), "send", 0.0, []
    for failure in results:
        sent = "request" if action == "send" else action
        since_success = 0 if others_are_served else math.inf
        seen = Observation(failure, sent, now, since_success, costly, 1.0, known_to_fit, from_program)
        step = next_step(state, seen, Limits(**limits))
        state, action, now = step.state, step.action, now + step.wait_seconds
        steps.append(ending(step.failure) if step.failure else f"{action} {step.wait_seconds:g}")
    return ", ".join(steps)


def ending(failure):
    return failure.remedy if failure.outcome == "endpoint_failed" else f"{failure.remedy} {failure.outcome}"


@pytest.mark.parametrize(
    ("results", "options", "steps"),
    [
        pytest.param([BAD_KEY], {}, "halt", id="a bad key halts"),
        pytest.param([OVERFLOW], {}, "end_run context_overflow", id="a full context needs no probe"),
        pytest.param([THROTTLED] * 2, {"max_attempts": 1}, "send 7, send 7", id="a 429 is no strike"),
        pytest.param([DOWN] * 3, {}, "send 0.25, send 0.5, send 1", id="waits double"),
        pytest.param(
            [DOWN] * 3, {"outage_seconds": 1.0}, "send 0.25, send 0.5, halt", id="a long outage halts"
        ),
        pytest.param(
            [DOWN] * 3,
            {"outage_seconds": 1.0, "others_are_served": True},
            "send 0.25, send 0.5, send 1",
            id="it is no outage while others are served",
        ),
        pytest.param([REJECTED, SERVED], {}, "probe 0, end_run", id="a rejection of this request alone"),
        pytest.param([REJECTED, REJECTED], {}, "probe 0, halt", id="a rejection of every request"),
        pytest.param([REJECTED, UNCLEAR], {}, "probe 0, send 0.25", id="a rejection during an outage"),
        pytest.param(
            [UNCLEAR, UNCLEAR, SERVED, UNCLEAR, SERVED],
            {"max_attempts": 3},
            "send 0.25, probe 0, send 0.5, probe 0, end_run",
            id="a request that fails between two served probes",
        ),
        pytest.param(
            [UNCLEAR, UNCLEAR, UNCLEAR, UNCLEAR, SERVED, UNCLEAR],
            {"max_attempts": 3},
            "send 0.25, probe 0, probe 1, probe 2, send 0, send 0.25",
            id="an outage clears the strikes and the backoff",
        ),
        pytest.param(
            [UNCLEAR, REJECTED], {"costly": True}, "probe 0, send 0.25", id="a costly failure is probed"
        ),
        pytest.param([UNCLEAR, BAD_KEY], {"costly": True}, "probe 0, halt", id="a probe can halt"),
        pytest.param([UNCLEAR, UNCLEAR], {"outage_seconds": 0.0}, "probe 0, halt", id="no time to wait"),
        pytest.param([GO_AWAY, SERVED], {}, "probe 0, halt", id="a wait past outage_seconds"),
        pytest.param(
            [ODD_400, SERVED, ODD_400],
            {},
            "probe 0, filler 0, end_run context_overflow",
            id="a refused filler",
        ),
        pytest.param(
            [ODD_400, SERVED, OVERFLOW],
            {},
            "probe 0, filler 0, end_run context_overflow",
            id="in known words",
        ),
        pytest.param([ODD_400, SERVED, SERVED], {}, "probe 0, filler 0, end_run", id="a served filler"),
        pytest.param([ODD_400, SERVED, FILTERED], {}, "probe 0, filler 0, end_run", id="a filtered filler"),
        pytest.param([ODD_400, SERVED, BAD_KEY], {}, "probe 0, filler 0, halt", id="a filler can halt"),
        pytest.param([ODD_400, ODD_400], {}, "probe 0, halt", id="no filler without a served probe"),
        pytest.param([ODD_400, SERVED], {"known_to_fit": True}, "probe 0, end_run", id="a size that fits"),
        pytest.param(
            [ODD_400, SERVED, THROTTLED, THROTTLED, ODD_400],
            {},
            "probe 0, filler 0, filler 7, filler 7, end_run context_overflow",
            id="a throttled filler",
        ),
        pytest.param(
            [ODD_400, SERVED, UNCLEAR, UNCLEAR],
            {},
            "probe 0, filler 0, filler 0.25, end_run",
            id="fillers that break",
        ),
        pytest.param([REJECTED], {"from_program": True}, "end_run", id="a program's rejection"),
        pytest.param([ODD_400, ODD_400], {"from_program": True}, "probe 0, end_run", id="it never halts"),
        pytest.param(
            [ODD_400, SERVED, ODD_400],
            {"from_program": True},
            "probe 0, filler 0, end_run context_overflow",
            id="a program's full context",
        ),
        pytest.param(
            [SLIP] * 4,
            {"costly": True, "max_attempts": 1},
            "send 0, send 0, send 0, end_run malformed_reply",
            id="slips are the arm's",
        ),
        pytest.param([REJECTED, SLIP], {}, "probe 0, end_run", id="a slip in a probe is service"),
    ],
)
def test_the_steps_that_follow_each_series_of_results(results, options, steps):
    assert play(results, **options) == steps


def test_a_request_that_brings_the_server_down_six_times_ends_its_run():
    steps = play([UNCLEAR, DOWN, SERVED] * 6, costly=True).split(", ")
    assert steps[2::3] == ["send 0"] * 5 + ["end_run"]


def test_no_wait_is_longer_than_thirty_seconds():
    assert play([DOWN] * 9).endswith("send 16, send 30, send 30")
