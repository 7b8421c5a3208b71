"""Words the ranking: a headline, a table of the arms, the steps along the front, and the arms at equal spend."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from harness.analysis.ranking.figures import Estimate, WithinSpend
from harness.analysis.ranking.ranking import Rank, RankingBasis
from harness.analysis.ranking.standard import Standard
from harness.analysis.report import Report
from harness.report.document import Block, Notes, Table
from harness.report.doubts import caveat
from harness.report.numbers import (
    COST_FORMS,
    COST_NAMES,
    Format,
    amount,
    count,
    level,
    maybe,
    percent,
    points,
    span,
)
from harness.report.tables import table_of
from harness.stats.interval import Interval
from harness.text import listed, some


def ranking_headline(report: Report) -> str | None:
    """Says which arms are left, or returns None if nothing has been compared."""
    ranks = report.ranking
    basis = report.ranking_basis
    if not (basis and has_results(report)):
        return None
    left = [rank.arm for rank in unbeaten(report, basis)]
    outdone = "shown worse than another" if by_quality(basis) else "shown to be beaten"
    if len(left) == len(ranks):
        result = f"none of the {len(ranks)} arms is {outdone}"
    elif len(left) == 1:
        result = f"of {len(ranks)} arms, only {left[0]} is not {outdone}"
    else:
        result = f"{len(left)} of {len(ranks)} arms are not {outdone}: {listed(left, 8)}"
    word = "race" if basis.race else "exploratory"
    so_far = "so far, " if report.interim else ""
    simulated = " (Simulated.)" if report.simulated else ""
    return f"{word}: {caveat(report, list(report.arms))}{so_far}{result}.{simulated}"


def ranking_blocks(report: Report) -> list[Block]:
    """Returns the table of the arms and the notes on it, or the reason why there is none."""
    basis = report.ranking_basis
    if basis is None:
        return []
    if basis.refusal:
        return [
            Notes(
                [f"The arms are not ranked: {basis.refusal}. Use --common-tasks for the work that all ran."]
            )
        ]
    if not has_results(report):
        return [Notes(["The arms are not ranked, as they have no graded task in common."])]
    return [
        _standings(report.ranking, basis),
        Notes(
            [*_front_notes(report, basis.standard), *_drop_notes(report.ranking), *_caveats(report, basis)]
        ),
    ]


def spend_blocks(report: Report) -> list[Block]:
    """Returns each arm's resolved share within each allowance, with a note on how to read it."""
    ranks = [rank for rank in report.ranking if rank.by_spend]
    basis = report.ranking_basis
    if not (basis and ranks):
        return []
    form = COST_FORMS[basis.standard.cost]
    titles = [f"{COST_NAMES[basis.standard.cost]} allowed", "tasks"]
    titles += [form(share.allowed) for share in ranks[0].by_spend]
    rows = [
        [rank.arm, count(rank.tasks), *(_range(share, percent) for share in rank.by_spend)] for rank in ranks
    ]
    note = (
        "Each figure is the share of runs that were resolved within that much. An agent that was told of such a "
        "limit might do better."
    )
    return [Table(titles, rows), Notes([note])]


def has_results(report: Report) -> bool:
    return any(rank.tasks for rank in report.ranking)


def by_quality(basis: RankingBasis) -> bool:
    return basis.race is not None and basis.race.by == "quality"


def lost_to(rank: Rank, basis: RankingBasis) -> list[str]:
    return rank.worse_than if by_quality(basis) else rank.beaten_by


def unbeaten(report: Report, basis: RankingBasis) -> list[Rank]:
    return [rank for rank in report.ranking if not lost_to(rank, basis)]


def limited_losers(report: Report, basis: RankingBasis) -> dict[str, int]:
    """Returns how many runs each beaten arm lost to a limit, if it lost any."""
    limited = Counter(run.arm for run in report.runs if run.loss and run.loss.owner == "limit")
    return {
        rank.arm: limited[rank.arm] for rank in report.ranking if lost_to(rank, basis) and limited[rank.arm]
    }


def _standings(ranks: list[Rank], basis: RankingBasis) -> Table:
    standard = basis.standard
    places = {rank.arm: place for place, rank in enumerate(ranks, 1)}
    rows = []
    for rank in ranks:
        rows.append(
            [
                f"{places[rank.arm]}. {rank.arm}",
                count(rank.tasks),
                _estimate(rank.quality, percent),
                _estimate(rank.cost, COST_FORMS[standard.cost]),
                _places([places[arm] for arm in rank.beaten_by]),
                _places([places[arm] for arm in rank.worse_than]),
            ]
        )
    return table_of(
        f"arm|tasks|{standard.metric}|{COST_NAMES[standard.cost]} per run|beaten by|worse than", rows
    )


def _estimate(estimate: Estimate, form: Format) -> str:
    interval = estimate.interval
    if interval.low == 0 and interval.high == math.inf:
        return maybe(estimate.value, form)
    return f"{maybe(estimate.value, form)} ({span(interval.low, interval.high, form)})"


def _places(places: list[int]) -> str:
    """Writes ascending places briefly, as in "1-3, 5"."""
    starts = [place for place in places if place - 1 not in places]
    ends = [place for place in places if place + 1 not in places]
    return ", ".join(
        str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)
    )


def _range(values: Interval | WithinSpend, form: Format) -> str:
    """Writes a figure that unknown grades or spend may have made a range."""
    low = form(values.low)
    return low if low == form(values.high) else span(values.low, values.high, form)


def _front_notes(report: Report, standard: Standard) -> Iterator[str]:
    steps = {entry.arm: entry.step for entry in report.front if entry.step}
    if steps:
        yield f"The front, cheapest first: {', '.join(entry.arm for entry in report.front)}."
    worse_than = {rank.arm: rank.worse_than for rank in report.ranking}
    gained = "resolved task" if standard.metric == "resolved" else "task's worth of score"
    for arm, step in steps.items():
        if step.cost_per_extra_resolved:
            gain = f"{_range(step.gain, points)} points on {some(step.tasks, 'task')}"
            chance = "" if arm in worse_than[step.start] else " (which may be chance)"
            price = _range(step.cost_per_extra_resolved, partial(amount, cost=standard.cost))
            yield f"From {step.start} to {arm}: {gain}{chance}, at {price} per extra {gained}."
    if no_gain := [arm for arm, step in steps.items() if step.gain.high <= 0]:
        yield f"Not shown to be beaten, but no better than a cheaper arm on these tasks: {', '.join(no_gain)}."


def _drop_notes(ranks: list[Rank]) -> Iterator[str]:
    dropped = [f"{rank.arm} after {some(rank.tasks, 'task')}" for rank in ranks if rank.dropped]
    if dropped:
        yield f"The race dropped {', '.join(dropped)}."
    if len({rank.tasks for rank in ranks}) > 1:
        yield (
            "Two arms are compared and ordered on the tasks that both ran. Each row's figures are over its own "
            "tasks, so do not compare rows whose tasks differ."
        )


def _caveats(report: Report, basis: RankingBasis) -> Iterator[str]:
    standard = basis.standard
    name = COST_NAMES[standard.cost]
    if basis.left_out:
        yield f"Only the tasks that all arms ran equally often count: {basis.left_out}."
    if losers := limited_losers(report, basis):
        counts = [f"{arm} ({some(runs, 'run')})" for arm, runs in losers.items()]
        yield f"A limit of the trial stopped {listed(counts)}. A higher one could change the ranking."
    if report.reuse:
        yield "Some runs were reused. The ranking holds only if no task was chosen or left out for its results."
    if unknown := [rank.arm for rank in report.ranking if rank.quality.value is None]:
        yield f"Some grades of {listed(unknown)} are unknown. A finding holds whatever they were."
    if unknown := [rank.arm for rank in report.ranking if rank.cost.value is None]:
        yield f"Spend ({name}) is unknown for {listed(unknown)}. An arm must be shown no dearer to beat another."
    if basis.cost_proven_up_to is not None:
        cap = amount(basis.cost_proven_up_to, standard.cost)
        yield f"Who beats whom is proven for runs capped at {cap}. A rare, dearer run could change it."
    yield (
        f"One arm beats another if it is shown better and no dearer, or cheaper and at most "
        f'{standard.margin * 100:.4g} points worse. That and "worse than" each hold at {level(standard.alpha)} '
        f"over all {some(standard.comparisons, 'comparison')}; each interval is {level(standard.alpha)} by itself."
    )
