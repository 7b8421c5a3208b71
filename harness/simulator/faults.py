"""Injects errors, cut replies, missing usage and latency into a script, by role and by seeded chance."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.simulator.script import Reply, Request, Script


@dataclass(frozen=True)
class Trouble:
    """The faults that the calls of one role meet. Each rate is a probability per attempt."""

    error_rate: float = 0.0
    status: int = 503
    """The HTTP status of an error."""
    cut_rate: float = 0.0
    missing_usage_rate: float = 0.0
    latency_seconds: float = 0.0


def with_faults(script: Script, trouble: Mapping[str, Trouble], seed: int = 1) -> Script:
    """Wrap a script so that each role meets its faults. The role "*" stands for every role that is not named.

    The random draws depend on the call and not on the order of arrival, so a call that fails at one rate also
    fails at any higher rate.
    """
    attempts: Counter[str] = Counter()

    def faulty_script(request: Request) -> Reply:
        faults = trouble.get(request.role, trouble.get("*"))
        if faults is None:
            return script(request)
        call = f"{seed}/{request.run}/{request.agent}/{request.step}"
        attempts[call] += 1
        draw = random.Random(f"{call}/{attempts[call]}").random
        error = draw() < faults.error_rate
        cut = draw() < faults.cut_rate
        missing = draw() < faults.missing_usage_rate
        reply = Reply("an injected error", status=faults.status) if error else script(request)
        return replace(
            reply,
            seconds=reply.seconds + faults.latency_seconds,
            cut=reply.cut or cut,
            usage=reply.usage and not missing,
        )

    return faulty_script
