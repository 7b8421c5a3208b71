"""The stopping rule of `why`: it gives up a change that is shown to mend little, and never confirms one early."""

import math
from collections.abc import Iterator

from harness.analysis.experiments import LEAST_WORTHWHILE, branches_of, highest_at_any_time
from harness.analysis.stopping.look import Look, Stop
from harness.config.protocol import FrozenTrial
from harness.config.why import Why
from harness.ledger.trial_events import ArmStopped

_FEWEST_PAIRS = 10
"""The bound cannot fall far enough before this."""


class HopelessRule:
    def __init__(self, protocol: FrozenTrial, why: Why) -> None:
        self._tasks = [task.id for task in protocol.tasks_to_run]
        self._why = why
        self.looks = range(math.ceil(_FEWEST_PAIRS / protocol.repeats), len(self._tasks))

    def stops(self, look: Look) -> Iterator[Stop]:
        seen = set(self._tasks[: look.tasks])
        running = set(look.running)
        for experiment in self._why.experiments:
            run = [each for each in experiment.branchings if each.task in seen]
            if experiment.changed_arm not in look.running or not 0 < len(run) < len(experiment.branchings):
                continue
            branches = list(branches_of(experiment, run, look.evidence.runs))
            if highest_at_any_time(branches) < LEAST_WORTHWHILE:
                running.remove(experiment.changed_arm)
                yield ArmStopped(arm=experiment.changed_arm, tasks=look.tasks, cause="hopeless")
                if running.isdisjoint(each.changed_arm for each in self._why.sharing(experiment.control_arm)):
                    yield ArmStopped(arm=experiment.control_arm, tasks=look.tasks, cause="hopeless")
