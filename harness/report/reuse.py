"""Sentences about runs that came from earlier trials, and about claims whose results were partly known."""

from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.report.numbers import price_in_brackets, tally
from harness.text import listed, some


def reuse_warnings(report: Report) -> Iterator[str]:
    """Yield the tasks on which each claim is exploratory, and the endpoints that only reused runs called."""
    for comparison in report.comparisons:
        extension = comparison.extension
        if extension and extension.seen_tasks:
            yield f"The claim on {comparison.candidate} against {comparison.baseline} {extension.doubt}"
    for trial in report.reuse.trials if report.reuse else []:
        if trial.other_endpoints:
            yield (
                f'The runs from "{trial.name}" called {listed(trial.other_endpoints)}, which this trial did not. '
                "Check that the same model was served there."
            )


def reuse_notes(report: Report) -> Iterator[str]:
    """Yield where runs came from, what this trial spent itself, and what follows for the claims."""
    if len(report.arms) == 1 and not report.imported:
        yield "One arm gives no verdict. A later trial can take these runs as its baseline, with --reuse."
    reuse = report.reuse
    if reuse is None:
        return
    for trial in reuse.trials:
        runs = ", ".join(f"{some(count, 'run')} of {arm}" for arm, count in trial.runs.items())
        yield f'Reused from "{trial.name}" (digest {trial.digest:.12}): {runs}.'
    usd = price_in_brackets(reuse.spent_usd)
    yield (
        f"This trial itself spent {tally(reuse.spent_tokens)} tokens{usd}. The arms' totals and the ratios are "
        "their true cost, with the reused runs."
    )
    for arm in reuse.banked_baselines:
        yield (
            f"Every claim against the reused runs of {arm}, here or in another trial, shares their luck. "
            "Those verdicts are not independent."
        )
    for comparison in report.comparisons:
        subject = f"The claim on {comparison.candidate} against {comparison.baseline}"
        if how := _how_it_is_read(comparison):
            yield f"{subject} {how}."
        if comparison.extension and comparison.extension.picked_from > 1:
            yield f"{subject} {comparison.extension.share_of_alpha}"


def _how_it_is_read(comparison: Comparison) -> str | None:
    extension = comparison.extension
    if not (extension and extension.extended and comparison.claim) or extension.is_exploratory:
        return None
    method = "with a confidence sequence " if comparison.claim.scope == "across_tasks" else ""
    return f"has reused runs of both arms, so it is read {method}at alpha {extension.alpha:.3g}"
