"""Number formats that every rendering shares. An unknown value is written as "unknown", never as zero."""

import math
from collections.abc import Callable

from harness.analysis.runs import Cost
from harness.ledger.tally import Tally
from harness.text import some

UNKNOWN = "unknown"

Format = Callable[[float], str]


def count(value: float) -> str:
    return f"{value:,.0f}"


def seconds(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f} s"
    if value >= 10:
        return f"{value:,.1f} s"
    return f"{value:,.2f} s"


def dollars(value: float) -> str:
    """Writes an amount to the cent, or to two significant digits if it is under ten cents."""
    if value >= 0.1 or value == 0:
        return f"${value:,.2f}"
    decimals = 1 - math.floor(math.log10(value))
    return f"${value:.{decimals}f}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(share: float) -> str:
    """Writes a difference of shares in signed percentage points, so that −0.3 is "−30.0"."""
    return f"{share * 100:+z.1f}".replace("-", "−")


def times(ratio: float) -> str:
    return f"{ratio:,.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def p_value(p: float) -> str:
    """Writes four significant digits, or five if those are exact, as they often are for a small exact test."""
    if p < 1e-5:
        return "p < 0.00001"
    return f"p = {p:.5g}" if math.isclose(p, float(f"{p:.5g}")) else f"p = {p:.4g}"


def level(alpha: float) -> str:
    """Writes the confidence level for `alpha`, so that 0.05 is "95%"."""
    return f"{(1 - alpha) * 100:.4g}%"


def span(low: float, high: float, form: Format) -> str:
    """Writes a range, whose upper end may be infinite."""
    return f"{form(low)} to {form(high)}" if math.isfinite(high) else f"{form(low)} or more"


def maybe(value: float | None, form: Format) -> str:
    """Writes a value that may be unknown."""
    return UNKNOWN if value is None else form(value)


def tally(total: Tally, form: Format = count) -> str:
    """Writes a sum. If some of its terms are unknown, that is its bound: "1,000 to 9,000" or "at least 1,000"."""
    if not total.missing:
        return form(total.known)
    if not total.known:
        return f"{UNKNOWN}, at most {form(total.high)}" if total.high else UNKNOWN
    return f"at least {form(total.known)}" if total.high is None else span(total.known, total.high, form)


def tokens_used(total: Tally, term: str = "call") -> str:
    """Writes a sum of tokens in words, as in "at least 1,000 tokens; 2 calls unknown, so at most 9,000"."""
    if not total.missing:
        return f"{count(total.known)} tokens"
    known = f"at least {count(total.known)}" if total.known else "an unknown number of"
    bound = "" if total.high is None else f", so at most {count(total.high)}"
    return f"{known} tokens; {some(total.missing, term)} {UNKNOWN}{bound}"


def amount(value: float, cost: Cost) -> str:
    """Writes an amount with its unit."""
    return f"{count(value)} tokens" if cost == "tokens" else COST_FORMS[cost](value)


def recorded(total: Tally) -> bool:
    """Returns whether a sum is worth showing. The cost of a model without a price, for example, is not."""
    return bool(total.known or (total.missing and total.high))


def price_in_brackets(usd: Tally) -> str:
    """Writes a cost to follow a count of tokens, as in " ($1.20)", or nothing if none is recorded."""
    return f" ({tally(usd, dollars)})" if recorded(usd) else ""


COST_FORMS: dict[Cost, Format] = {"tokens": count, "wall_seconds": seconds, "cost_usd": dollars}
COST_NAMES: dict[Cost, str] = {"tokens": "tokens", "wall_seconds": "wall time", "cost_usd": "cost"}
