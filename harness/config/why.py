"""The part of a protocol that makes it a set of experiments on another trial's losses."""

from functools import cached_property

from harness.config.base import Settings


class Branching(Settings):
    """A lost run that a change alters. It goes on twice from there: with the change, and without."""

    task: str
    repeat: int
    parts_at: str
    """What the change first alters, in words."""
    inherits: bool
    """Whether each branch's first attempt is a copy of the lost run up to that point."""


class FrozenExperiment(Settings):
    change: str
    """KEY=VALUE, as it was typed."""
    changed_arm: str
    control_arm: str
    """Changes that cut the same runs at the same places have the same control."""
    branchings: list[Branching]
    """In the frozen order. The other lost runs would go exactly as they did."""


class Why(Settings):
    trial: str
    digest: str
    """This and `trial` name the trial whose losses are tested."""
    arm: str
    pairs: int
    """The number of lost pairs that every experiment is about."""
    experiments: list[FrozenExperiment]

    def sharing(self, control_arm: str) -> list[FrozenExperiment]:
        """Return the experiments that have this control. Its spend is counted with the first."""
        return [experiment for experiment in self.experiments if experiment.control_arm == control_arm]

    def paid_arms(self, experiment: FrozenExperiment) -> list[str]:
        """Return the arms whose spend is counted with an experiment."""
        is_first = self.sharing(experiment.control_arm)[0].changed_arm == experiment.changed_arm
        return [experiment.changed_arm, experiment.control_arm] if is_first else [experiment.changed_arm]

    @cached_property
    def branches(self) -> dict[tuple[str, str, int], Branching]:
        """Every run to be made, by its task, arm and repeat."""
        return {
            (branching.task, arm, branching.repeat): branching
            for experiment in self.experiments
            for branching in experiment.branchings
            for arm in (experiment.changed_arm, experiment.control_arm)
        }
