"""What each arm resolved and what it cost, on the same work wherever the report compares them."""

from collections.abc import Iterator
from typing import NamedTuple

from harness.analysis.comparison import Comparison
from harness.analysis.ranking.ranking import Rank, RankingBasis
from harness.analysis.report import Report
from harness.analysis.runs import Cost
from harness.ledger.tally import Tally
from harness.report.document import Chart, Dot, Table
from harness.report.numbers import (
    COST_FORMS,
    COST_NAMES,
    UNKNOWN,
    amount,
    maybe,
    percent,
    price_in_brackets,
    recorded,
    tally,
    tokens_used,
)
from harness.report.ranking import has_results, lost_to
from harness.text import clipped, listed, some


class _Result(NamedTuple):
    resolved: str
    score: float | None
    costs: dict[Cost, Tally]


def results_of(report: Report, comparisons: list[Comparison]) -> Table:
    """Return a row for each arm. Ranked arms are numbered, best first."""
    if report.ranking_basis and has_results(report):
        return _ranked(report, report.ranking_basis)
    results = _results(report, comparisons)
    costs = _costs_to_show(results, comparisons)
    scored = any(each.effect and each.effect.metric == "score" for each in comparisons)
    rows = []
    for arm, result in results.items():
        score = [maybe(result.score, percent)] if scored else []
        spend = [tally(result.costs[cost], COST_FORMS[cost]) for cost in costs]
        rows.append([arm, result.resolved, *score, *spend])
    titles = [
        "arm",
        "resolved",
        *(["score"] if scored else []),
        *(f"total {COST_NAMES[cost]}" for cost in costs),
    ]
    return Table(titles, rows)


def _costs_to_show(results: dict[str, _Result], comparisons: list[Comparison]) -> list[Cost]:
    claimed = {each.claim.cost for each in comparisons if each.claim and each.claim.max_cost_ratio}
    usual: tuple[Cost, ...] = ("cost_usd", "tokens")
    known = {cost for cost in usual if any(recorded(result.costs[cost]) for result in results.values())}
    order: tuple[Cost, ...] = (*usual, "wall_seconds")
    return [cost for cost in order if cost in claimed | known] or ["cost_usd"]


def _on_fewer_runs(report: Report, comparisons: list[Comparison]) -> Comparison | None:
    """Return the comparison of a two-arm trial, if it reads only some of the runs that have finished."""
    if len(report.arms) != 2 or not comparisons or comparisons[0].effect is None:
        return None
    comparison = comparisons[0]
    return comparison if any(arm.runs != comparison.pairs.attempted for arm in report.arms.values()) else None


def _results(report: Report, comparisons: list[Comparison]) -> dict[str, _Result]:
    comparison = _on_fewer_runs(report, comparisons)
    if comparison is None or comparison.effect is None:
        return {
            name: _Result(
                _share(arm.resolved, arm.gradeable, arm.ungraded),
                arm.score,
                {cost: getattr(arm, cost) for cost in COST_NAMES},
            )
            for name, arm in report.arms.items()
        }
    pairs = comparison.pairs
    ratios = comparison.ratios
    return {
        comparison.baseline: _Result(
            _share(pairs.baseline.resolved, pairs.gradeable, pairs.baseline.ungraded),
            comparison.effect.baseline,
            {cost: ratio.baseline for cost, ratio in ratios.items()},
        ),
        comparison.candidate: _Result(
            _share(pairs.candidate.resolved, pairs.gradeable, pairs.candidate.ungraded),
            comparison.effect.candidate,
            {cost: ratio.candidate for cost, ratio in ratios.items()},
        ),
    }


def _share(resolved: int, runs: int, ungraded: int) -> str:
    counts = f"{resolved:,} of {runs:,}"
    if ungraded:
        return UNKNOWN if ungraded == runs else f"{counts}, {ungraded:,} {UNKNOWN}"
    return f"{counts} ({resolved / runs:.0%})" if runs else counts


def _ranked(report: Report, basis: RankingBasis) -> Table:
    standard = basis.standard
    rows = []
    for place, rank in enumerate(report.ranking, 1):
        rows.append(
            [
                f"{place}. {rank.arm}",
                _quality(report, rank, standard.metric == "resolved"),
                _cost_per_run(report, rank, standard.cost),
                _standing(rank, basis),
            ]
        )
    return Table(["arm", standard.metric, f"{COST_NAMES[standard.cost]} per run", "standing"], rows)


def _standing(rank: Rank, basis: RankingBasis) -> str:
    if winners := lost_to(rank, basis):
        return f"beaten by {listed(winners, 2)}"
    return (
        f"{some(len(rank.worse_than), 'arm')} did better, but may cost more"
        if rank.worse_than
        else "not beaten"
    )


def _reads_every_run(report: Report, rank: Rank) -> bool:
    return rank.tasks == len({run.task for run in report.runs if run.arm == rank.arm})


def _quality(report: Report, rank: Rank, counted: bool) -> str:
    arm = report.arms[rank.arm]
    if counted and _reads_every_run(report, rank):
        return _share(arm.resolved, arm.gradeable, arm.ungraded)
    return f"{maybe(rank.quality.value, percent)} on {some(rank.tasks, 'task')}"


def _cost_per_run(report: Report, rank: Rank, cost: Cost) -> str:
    form = COST_FORMS[cost]
    if rank.cost.value is not None or not _reads_every_run(report, rank):
        return maybe(rank.cost.value, form)
    arm = report.arms[rank.arm]
    return tally(getattr(arm, cost), lambda total: form(total / arm.runs))


def chart_of(report: Report) -> Chart | None:
    """Place each ranked arm whose quality and cost are known, or return None if fewer than two are."""
    basis = report.ranking_basis
    dots = [
        Dot(place, rank.cost.value, rank.quality.value)
        for place, rank in enumerate(report.ranking, 1)
        if rank.cost.value is not None and rank.quality.value is not None
    ]
    dearest = max((dot.cost for dot in dots), default=0)
    if basis is None or len(dots) < 2 or not dearest:
        return None
    cost = basis.standard.cost
    return Chart(
        title=f"{basis.standard.metric.capitalize()} against {COST_NAMES[cost]} per run; up and left is better",
        dots=dots,
        dearest=dearest,
        dearest_label=amount(dearest, cost),
    )


def remarks_on(report: Report, comparisons: list[Comparison]) -> Iterator[str]:
    """Yield what a reader must know to read the table rightly."""
    if comparison := _on_fewer_runs(report, comparisons):
        yield f"These figures are for the {some(comparison.pairs.attempted, 'pair')} of runs that are compared."
    if len({rank.tasks for rank in report.ranking}) > 1:
        yield "Some arms stopped early, so do not compare rows whose numbers of tasks differ."
    unknown = {
        name: arm.tokens for name, arm in report.arms.items() if arm.tokens.missing and recorded(arm.tokens)
    }
    if len(unknown) > 2:
        yield f"Some usage of {listed(list(unknown))} is unknown."
    else:
        term = "row" if report.imported else "call"
        yield from (f"{name} used {tokens_used(tokens, term)}." for name, tokens in unknown.items())
    yield from _spend_left_out(report)
    if ungraded := [name for name, arm in report.arms.items() if arm.ungraded]:
        reasons = sorted(
            {run.reason for run in report.runs if run.resolved is None and run.gradeable and run.reason}
        )
        why = f" ({clipped('; '.join(reasons), 60)})" if reasons else ""
        yield f"Some runs of {listed(ungraded, 3)} have no grade{why}. They are not counted as failures."
    if tasks := len({exclusion.task for exclusion in report.excluded}):
        yield f"Quality leaves out {some(tasks, 'task')} that could not be graded."
    if flagged := sum(bool(run.flags) for run in report.runs):
        yield f"{some(flagged, 'resolved run')} may be forged. The full report lists the patches to read."


def _spend_left_out(report: Report) -> Iterator[str]:
    """Yield what unfinished attempts spent, since it is on the bill and in no arm's total."""
    tokens = Tally.sum(arm.interrupted.tokens for arm in report.arms.values())
    if not recorded(tokens):
        return
    cost = Tally.sum(arm.interrupted.cost_usd for arm in report.arms.values())
    state = "cut off or still going" if report.interim else "cut off"
    yield f"Not counted above: the tokens of work that was {state}, {tally(tokens)}{price_in_brackets(cost)}."
