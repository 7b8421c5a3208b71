"""The planned looks of a frozen trial."""

from dataclasses import dataclass

from harness.config.protocol import FrozenTrial
from harness.stats.looks import look_alphas, look_sizes


@dataclass(frozen=True)
class PlannedLook:
    """The look at which a claim is read."""

    number: int
    looks: int
    tasks: int
    planned_tasks: int
    alpha: float
    """The level at which this look computes its intervals, so that those of all looks hold together."""
    gave_up: bool = False
    """Whether the claim was dropped here, because a verdict had become unlikely."""
    chance: float | None = None
    """If so, the forecast chance of a verdict from all the planned tasks."""


def planned_looks(protocol: FrozenTrial, alpha: float) -> list[PlannedLook]:
    """Return the looks of a claim with this alpha. They are evenly spaced among the gradeable tasks."""
    tasks = protocol.tasks_to_run
    ends = [place for place, task in enumerate(tasks, start=1) if task.gradeable]
    sizes = look_sizes(len(ends))
    places = [*(ends[size - 1] for size in sizes[:-1]), len(tasks)]
    levels = look_alphas(sizes, alpha)
    return [
        PlannedLook(index + 1, len(places), place, len(tasks), levels[index])
        for index, place in enumerate(places)
    ]
