"""The tables that set the arms side by side. A column that is empty or unknown for every arm is left out."""

from collections.abc import Iterator

from harness.analysis.arms import ArmReport
from harness.analysis.populations import MIN_PAIRS_TO_POOL, Pooled, Population
from harness.ledger.tally import Tally
from harness.report.document import PART, Facts, Notes, Table
from harness.report.numbers import (
    UNKNOWN,
    Format,
    count,
    dollars,
    maybe,
    p_value,
    percent,
    points,
    recorded,
    seconds,
    tally,
)
from harness.text import some

Arms = dict[str, ArmReport]


def table_of(titles: str, rows: list[list[str]]) -> Table:
    """Builds a table from column titles separated by "|", and drops the columns that hold no figure."""
    header = titles.split("|")
    kept = [n for n in range(len(header)) if not n or any(row[n] not in ("", UNKNOWN) for row in rows)]
    return Table([header[n] for n in kept], [[row[n] for n in kept] for row in rows])


def _cell(value: float | None, form: Format) -> str:
    return "" if value is None else form(value)


def resolved_count(arm: ArmReport) -> str:
    """Writes how many of an arm's gradeable runs were resolved, as in "3 of 10, 1 unknown"."""
    unknown = f", {arm.ungraded:,} {UNKNOWN}" if arm.ungraded else ""
    return f"{arm.resolved:,} of {arm.gradeable:,}{unknown}"


def totals(arms: Arms) -> Table:
    """Returns each arm's quality and spend, with a row for each role if it has several."""
    rows = []
    partial = any(arm.score not in (None, arm.resolved / max(arm.gradeable, 1)) for arm in arms.values())
    for name, arm in arms.items():
        resolved = resolved_count(arm)
        quality = [count(arm.runs), resolved, maybe(arm.score, percent) if partial else ""]
        spent = [tally(arm.tokens), "", tally(arm.cost_usd, dollars), tally(arm.wall_seconds, seconds)]
        rows.append([name, *quality, *(spent if arm.runs else [""] * len(spent))])
        if len(arm.roles) <= 1:
            continue
        for role, spend in arm.roles.items():
            share = f"{spend.tokens.known / arm.tokens.total:.0%}" if arm.tokens.total else UNKNOWN
            spent = [tally(spend.tokens), share, tally(spend.cost_usd, dollars), ""]
            rows.append([PART + role, *[""] * len(quality), *spent])
    return table_of("arm|runs|resolved|score|tokens|share|cost|wall time", rows)


def outcomes(arms: Arms) -> Facts:
    """Returns one line that counts how each arm's runs ended."""
    lines = []
    for name, arm in arms.items():
        if arm.outcomes:
            counts = ", ".join(f"{runs:,} {outcome}" for outcome, runs in arm.outcomes.items())
            lines.append(f"{name}: {counts}")
    return Facts([("outcomes", "; ".join(lines))] if lines else [])


def unit_costs(arms: Arms) -> Table:
    """Returns each arm's tokens and dollars per run and per resolved run.

    Spend per test passed is left out: tasks differ in their number of tests, so it can favour the dearer arm.
    """
    rows = []
    for name, arm in arms.items():
        spends = ((arm.unit_tokens, count), (arm.unit_cost_usd, dollars))
        per_run = [maybe(unit.per_run, form) for unit, form in spends]
        per_resolved = [maybe(unit.per_resolved, form) for unit, form in spends]
        if not (arm.resolved or arm.ungraded):
            per_resolved = [UNKNOWN if cell == UNKNOWN else "none resolved" for cell in per_run]
        rows.append([name, *per_run, *per_resolved, maybe(arm.median_wall_seconds, seconds)])
    return table_of("arm|tokens per run|cost per run|tokens per resolved|cost per resolved|median time", rows)


def token_parts(arms: Arms) -> Table:
    """Returns each arm's tokens by kind. The table is empty unless some were cached or spent on reasoning."""
    rows = []
    wanted = False
    for name, arm in arms.items():
        spends = [
            (s.input_tokens, s.cache_read_tokens, s.cache_write_tokens, s.output_tokens, s.reasoning_tokens)
            for s in arm.roles.values()
        ]
        if parts := [Tally.sum(part) for part in zip(*spends, strict=True)]:
            wanted |= any(recorded(parts[n]) for n in (1, 2, 4))
            rows.append([name, *map(tally, parts)])
    return table_of("tokens|input|(cache reads)|(cache writes)|output|(reasoning)", rows if wanted else [])


def populations(arms: Arms) -> Iterator[Table | Notes]:
    """Yields the figures of main agents and sub-agents apart, if some arm has sub-agents."""
    rows = []
    reasons = []
    for name, arm in arms.items():
        if found := arm.populations:
            rows.append(_population(f"{name} (main)" if found.sub else name, found.main))
            if found.sub and found.pooled_latency and found.pooled_success:
                rows.append(_population(f"{PART}sub-agents", found.sub))
                latency = _pooled(found.pooled_latency, seconds, seconds)
                success = _pooled(found.pooled_success, percent, lambda share: f"{points(share)[1:]} points")
                apart = f"{name}: latency is {latency}; success is {success}."
                reasons.append(f"{name}: latency and success are {latency}." if latency == success else apart)
    if reasons:
        yield table_of("agents|number|success|calls|latency|queue|tries/call|slot wait|tries/brief", rows)
        yield Notes(reasons)


def _population(name: str, agents: Population) -> list[str]:
    tries: Format = "{:.2f}".format
    return [
        name,
        count(agents.agents),
        _cell(agents.success, percent),
        count(agents.calls),
        _cell(agents.latency_seconds, seconds),
        _cell(agents.queue_seconds, seconds),
        _cell(agents.attempts_per_call, tries),
        _cell(agents.slot_wait_seconds, seconds),
        _cell(agents.attempts_per_brief, tries),
    ]


def _pooled(pooled: Pooled, form: Format, gap: Format) -> str:
    """Gives the pooled figure of main agents and sub-agents, or the reason why they were not pooled."""
    pairs = some(pooled.pairs, "pair")
    if pooled.p is None or pooled.difference is None or pooled.threshold is None:
        return f"not pooled, as that takes {MIN_PAIRS_TO_POOL} pairs and there are {pooled.pairs}"
    if pooled.why_not == "test_rejects":
        return f"not pooled, as the two differ ({p_value(pooled.p)}; {pairs})"
    if pooled.value is None:
        found = gap(abs(pooled.difference))
        allowed = gap(pooled.threshold)
        return f"not pooled, as the gap of {found} is not under the frozen {allowed} ({pairs})"
    return f"{form(pooled.value)} pooled ({pairs})"
