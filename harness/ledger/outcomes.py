"""The ways in which a run can end, and the groups of them that other code asks about.

A ledger holds an outcome as a plain string, because an arm may raise `AgentStopped` with a word of its own and an
imported table may hold any word. Each member here equals its string.
"""

from enum import StrEnum


class Outcome(StrEnum):
    DELIVERED = "delivered"
    EMPTY_PATCH = "empty_patch"
    NO_WINNER = "no_winner"
    BUDGET_EXHAUSTED = "budget_exhausted"
    TIMED_OUT = "timed_out"
    STEP_LIMIT = "step_limit"
    CONTEXT_OVERFLOW = "context_overflow"
    LIMIT_EXCEEDED = "limit_exceeded"
    STALLED = "stalled"
    CRASHED = "crashed"
    REFUSED = "refused"
    MALFORMED_REPLY = "malformed_reply"
    INJECTED_FAILURE = "injected_failure"
    ENDPOINT_FAILED = "endpoint_failed"


NOTHING_DELIVERED = frozenset({Outcome.EMPTY_PATCH, Outcome.NO_WINNER})
"""The arm's `solve` returned, and the checkout was unchanged."""

SOLVE_RETURNED = NOTHING_DELIVERED | {Outcome.DELIVERED}
"""The arm's `solve` returned without being stopped."""

AGENT_CAPS = frozenset({Outcome.STEP_LIMIT, Outcome.CONTEXT_OVERFLOW})
"""One agent ran out of steps or of context. The other agents of its run can go on."""

RUN_CAPS = frozenset(
    {Outcome.BUDGET_EXHAUSTED, Outcome.TIMED_OUT, Outcome.STEP_LIMIT, Outcome.LIMIT_EXCEEDED}
)
"""A cap of the trial ended the run, so its cost says more about the cap than about the arm."""

STOPPED_BY_THE_HARNESS = frozenset(
    {
        Outcome.BUDGET_EXHAUSTED,
        Outcome.TIMED_OUT,
        Outcome.STALLED,
        Outcome.ENDPOINT_FAILED,
        Outcome.LIMIT_EXCEEDED,
    }
)
"""The stop came from outside the arm's code, so a replay takes it from the record."""
