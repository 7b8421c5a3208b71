"""Counts the lost runs by owner and cause, for their chart and for the filter of the pairs."""

from collections import Counter
from typing import NamedTuple, get_args

from harness.analysis.loss import OBSTACLES, Loss, Owner
from harness.analysis.report import Report
from harness.report.html.charts.axis import Axis
from harness.report.html.charts.bars import Part, Stack
from harness.text import some

OWNER_NAMES: dict[Owner, str] = {"arm": "its arm", "limit": "a limit", "environment": "its environment"}

_CAUSE_NAMES = {
    "tests_failed": "failed the tests",
    "empty_patch": "changed nothing",
    "no_winner": "picked no winner",
    "refused": "met a refusal",
    "malformed_reply": "gave unreadable replies",
    "endpoint_failed": "lost the endpoint",
    "ungradeable": "cannot be graded",
    "no_grade": "got no grade",
}


class Cause(NamedTuple):
    """One choice in the filter."""

    key: str
    words: str


def cause_in_words(loss: Loss) -> str:
    """Says what a run did, in words that can follow "the run"."""
    obstacle = OBSTACLES.get(loss.cause)
    return obstacle.happened if obstacle else _CAUSE_NAMES.get(loss.cause, loss.cause)


def causes_by_owner(report: Report) -> dict[Owner, list[Cause]]:
    """Returns the causes that occur, the commonest first."""
    losses = [run.loss for run in report.runs if run.loss]
    found = {}
    for owner in get_args(Owner):
        counts = Counter(Cause(loss.cause, cause_in_words(loss)) for loss in losses if loss.owner == owner)
        if counts:
            found[owner] = [cause for cause, _ in counts.most_common()]
    return found


def losses_by_owner(report: Report) -> list[Stack]:
    """Returns a bar for each arm that lost a run. Its whole width stands for all of the arm's runs."""
    stacks = []
    for name, arm in report.arms.items():
        losses = [run.loss for run in report.runs if run.arm == name and run.loss]
        if not losses:
            continue
        axis = Axis(0, arm.runs, arm.runs)
        parts = []
        start = 0
        for owner in get_args(Owner):
            if counts := Counter(cause_in_words(loss) for loss in losses if loss.owner == owner):
                label = ", ".join(f"{runs:,} {words}" for words, runs in counts.most_common())
                parts.append(
                    Part(f"{owner}:", label, axis.extent(start, start + counts.total()), f"by-{owner}")
                )
                start += counts.total()
        stacks.append(Stack(name, f"lost {len(losses):,} of {some(arm.runs, 'run')}", parts))
    return stacks
