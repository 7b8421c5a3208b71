"""Divides a sample's tokens among roles. The known tokens add up to Inspect's total for it, if there is one."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from math import fsum

from harness.importers.inspect_logs.agents import MAIN, SCORER, Action
from harness.importers.inspect_logs.log import ModelEvent, ModelUsage, Sample
from harness.importers.rows import WHOLE_RUN
from harness.ledger.run_events import Usage
from harness.ledger.trial_events import ImportedRole

_REFUSED = re.compile(r"Error code: 4(?!08)\d\d\b")
"""How the OpenAI and Anthropic clients word a request that was turned down, and so used nothing."""


@dataclass
class _Share:
    usages: list[ModelUsage] = field(default_factory=list)
    unknown_calls: int = 0
    is_main: bool = True


def usage_of(call: ModelEvent) -> ModelUsage | None:
    """Return what a call used, or None if that is unknown.

    Inspect counts nothing for a reply from its own cache, though the arm would pay for it on a new task.
    """
    usage = call.output.usage
    if usage and usage.total_tokens and call.cache != "read":
        return usage
    return ModelUsage() if _REFUSED.search(call.error or "") else None


def total(usages: list[ModelUsage]) -> Usage:
    """Add up usages. Versions of Inspect differ on whether the input holds cached tokens, but the total does."""

    def part(name: str) -> int | None:
        counts = [getattr(usage, name) for usage in usages if usage.total_tokens]
        return None if None in counts else sum(counts)

    output = sum(usage.output_tokens for usage in usages)
    return Usage(
        input=sum(usage.total_tokens for usage in usages) - output,
        output=output,
        cache_read=part("input_tokens_cache_read"),
        cache_write=part("input_tokens_cache_write"),
        reasoning=part("reasoning_tokens"),
    )


def roles_of(sample: Sample, actions: list[Action]) -> list[ImportedRole]:
    """Return each role's spend. A call's role is its model role if it has one, and else its agent's name."""
    shares: defaultdict[str, _Share] = defaultdict(_Share)
    for agent, call in actions:
        if isinstance(call, ModelEvent):
            share = shares[SCORER if agent.role == SCORER else call.role or agent.role]
            share.is_main &= agent.parent is None and agent.role != SCORER
            if usage := usage_of(call):
                share.usages.append(usage)
            else:
                share.unknown_calls += 1
    whole = list(sample.model_usage.values())
    in_calls = total([usage for share in shares.values() for usage in share.usages]).tokens
    if total(whole).tokens not in (0, in_calls):  # A sample with no total still has its calls.
        unknown_calls = sum(share.unknown_calls for share in shares.values())
        shares = defaultdict(_Share, {WHOLE_RUN: _Share(whole, unknown_calls)})
    if shares.keys() <= {SCORER}:  # The solver may have called a model that Inspect did not see.
        shares[MAIN].unknown_calls = 1
    if sample.error_retries:  # A sample that was tried again keeps only the usage of its last try.
        next(iter(shares.values())).unknown_calls += len(sample.error_retries)
    return [_role(role, shares[role]) for role in sorted(shares)]


def known_tokens(role: ImportedRole) -> int:
    return sum(count for count in (role.tokens, role.known_tokens) if count is not None)


def with_unknown_call(roles: list[ImportedRole]) -> list[ImportedRole]:
    """Return the roles with one more call of unknown usage each, since the log does not say which made it."""
    return [
        ImportedRole(
            role=role.role,
            known_tokens=known_tokens(role),
            unknown_calls=1 if role.unknown_calls is None else role.unknown_calls + 1,
            is_main=role.is_main,
        )
        for role in roles
    ]


def _role(name: str, share: _Share) -> ImportedRole:
    usage = total(share.usages)
    if share.unknown_calls:
        return ImportedRole(
            role=name, known_tokens=usage.tokens, unknown_calls=share.unknown_calls, is_main=share.is_main
        )
    costs = [part.total_cost for part in share.usages if part.total_tokens]
    known_costs = [cost for cost in costs if cost is not None]
    cost_usd = fsum(known_costs) if len(known_costs) == len(costs) else None
    return ImportedRole(role=name, tokens=usage.tokens, cost_usd=cost_usd, usage=usage, is_main=share.is_main)
