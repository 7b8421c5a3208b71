"""How every rendering writes a number. Unknown is always written as such, never as zero."""

import math
from collections.abc import Callable

from harness.analysis.runs import Cost
from harness.ledger.tally import Tally

UNKNOWN = "unknown"

Format = Callable[[float], str]


def count(value: float) -> str:
    return f"{value:,.0f}"


def seconds(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} s"


def dollars(value: float) -> str:
    return (
        f"${value:,.2f}" if value >= 0.1 or not value else f"${value:.{1 - math.floor(math.log10(value))}f}"
    )


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(share: float) -> str:
    """A difference of shares, with its sign: −0.3 is "−30.0"."""
    return f"{share * 100:+z.1f}".replace("-", "−")


def times(ratio: float) -> str:
    return f"{ratio:,.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def p_value(p: float) -> str:
    """Four digits, or five where those are exact, as a small exact test's often are."""
    if p < 1e-5:
        return "p < 0.00001"
    return f"p = {p:.5g}" if math.isclose(p, float(f"{p:.5g}")) else f"p = {p:.4g}"


def level(alpha: float) -> str:
    return f"{(1 - alpha) * 100:.4g}%"


def span(low: float, high: float, form: Format) -> str:
    return f"{form(low)} to {form(high)}" if math.isfinite(high) else f"{form(low)} or more"


def maybe(value: float | None, form: Format) -> str:
    return UNKNOWN if value is None else form(value)


def tally(sum: Tally, form: Format = count) -> str:
    if not sum.missing:
        return form(sum.known)
    return f"{form(sum.known)} + {sum.missing:,} {UNKNOWN}" if sum.known else UNKNOWN


def recorded(sum: Tally) -> bool:
    """Whether there is anything to say of it: a model without a price has no dollars at all."""
    return bool(sum.known or (sum.missing and sum.high))


COST_FORMS: dict[Cost, Format] = {"tokens": count, "wall_seconds": seconds, "cost_usd": dollars}
COST_NAMES: dict[Cost, str] = {"tokens": "tokens", "wall_seconds": "wall time", "cost_usd": "cost"}
