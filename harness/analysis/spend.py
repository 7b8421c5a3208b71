"""Tallies the tokens and money that calls used, in a form that adds up from roles to runs to arms."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from math import fsum

from harness.analysis.event_index import Call
from harness.ledger.tally import Tally

UNKNOWN = Tally.of(None)


@dataclass(frozen=True, slots=True)
class Spend:
    """What some calls used. Cached tokens are part of the input, and reasoning tokens part of the output."""

    tokens: Tally
    cost_usd: Tally
    input_tokens: Tally = UNKNOWN
    output_tokens: Tally = UNKNOWN
    cache_read_tokens: Tally = UNKNOWN
    cache_write_tokens: Tally = UNKNOWN
    reasoning_tokens: Tally = UNKNOWN

    @classmethod
    def of(cls, calls: list[Call]) -> "Spend":
        """Sum the calls. This is the report's hot loop, so it builds no object for each call."""
        usages = [end.usage for _, end in calls if end and end.usage]
        lost = [start.max_tokens for start, end in calls if not (end and end.usage)]
        prices = [end.cost_usd for _, end in calls if end and end.cost_usd is not None]
        unpriced = [start.max_cost_usd for start, end in calls if not end or end.cost_usd is None]
        limits = [limit for limit in unpriced if limit is not None]
        # A refused request used nothing, so the parts that it did not report are not unknown.
        used = [usage for usage in usages if usage.input or usage.output]
        inputs = sum([usage.input for usage in used])
        outputs = sum([usage.output for usage in used])

        def part(counts: list[int]) -> Tally:
            missing = len(lost) + len(used) - len(counts)
            return Tally(sum(counts), missing, None if missing else 0)

        return cls(
            tokens=Tally(inputs + outputs, len(lost), sum(lost)),
            cost_usd=Tally(
                fsum(prices), len(unpriced), fsum(limits) if len(limits) == len(unpriced) else None
            ),
            input_tokens=Tally(inputs, len(lost), sum(lost)),
            output_tokens=Tally(outputs, len(lost), sum(lost)),
            cache_read_tokens=part([usage.cache_read for usage in used if usage.cache_read is not None]),
            cache_write_tokens=part([usage.cache_write for usage in used if usage.cache_write is not None]),
            reasoning_tokens=part([usage.reasoning for usage in used if usage.reasoning is not None]),
        )

    @classmethod
    def sum(cls, spends: Iterable["Spend"]) -> "Spend":
        parts = list(spends)
        totals = {}
        for field in fields(cls):
            totals[field.name] = Tally.sum([getattr(part, field.name) for part in parts])
        return cls(**totals)
