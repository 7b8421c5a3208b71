"""How a claim is read when some of its results were known before it was frozen. docs/reuse.md has the rules."""

from dataclasses import dataclass

from harness.analysis.pairs import ByTask
from harness.config.protocol import FrozenTrial
from harness.config.reuse import ClaimHistory
from harness.config.tables import Claim
from harness.text import some


@dataclass(frozen=True)
class Extension:
    """The tasks and the level at which a claim is read."""

    extended: bool
    """Whether both arms have reused runs. A claim across tasks is then read with the confidence sequence."""
    alpha: float
    seen_tasks: list[str]
    """The trial's tasks on which the claim is exploratory. Its verdict comes from the others alone."""
    reason: str | None
    """Why it is exploratory on those."""
    unseen_tasks: int
    """The number of gradeable tasks that are left to give a verdict."""
    picked_from: int = 1
    """The number of arms whose results were known when one of them was made the candidate. They share alpha."""

    @property
    def changes_the_reading(self) -> bool:
        return self.extended or bool(self.seen_tasks) or self.picked_from > 1

    @property
    def is_exploratory(self) -> bool:
        return bool(self.seen_tasks) and not self.unseen_tasks

    def read(self, pairs: ByTask) -> ByTask:
        """Return the pairs that a comparison reads: those of the unseen tasks, if the trial has any."""
        seen = set() if self.is_exploratory else set(self.seen_tasks)
        return {task: found for task, found in pairs.items() if task not in seen}

    @property
    def doubt(self) -> str:
        """What to say after the claim's name, if it has seen tasks."""
        rest = f"Its verdict and figures come from the other {self.unseen_tasks:,} alone"
        if self.is_exploratory:
            rest = "It can have no verdict without new tasks"
        return f"is exploratory on {some(len(self.seen_tasks), 'task')}: {self.reason}. {rest}."

    @property
    def share_of_alpha(self) -> str:
        """What to say after the claim's name, if its candidate was picked from several arms."""
        return (
            f"is read at alpha {self.alpha:.3g}, because its candidate is one of {self.picked_from:,} arms whose "
            "runs had been seen, and may be the luckiest."
        )


def extension_of(protocol: FrozenTrial, claim: Claim) -> Extension:
    """Return how one of the protocol's claims is read."""
    history = protocol.reuse.claims[protocol.claims.index(claim)] if protocol.reuse else ClaimHistory()
    seen = {*claim.seen_tasks, *history.seen_tasks}
    seen_tasks = [task.id for task in protocol.tasks if task.id in seen]
    alpha = claim.alpha / len(protocol.claims)
    return Extension(
        extended=history.extended,
        alpha=min(alpha, history.max_alpha or alpha),
        seen_tasks=seen_tasks,
        reason=history.reason or ("its seen_tasks names them" if seen_tasks else None),
        unseen_tasks=sum(task.gradeable and task.id not in seen for task in protocol.tasks),
        picked_from=history.picked_from,
    )


def needs_sequence(protocol: FrozenTrial, claim: Claim) -> bool:
    """Say whether a claim is read with the confidence sequence, whatever its own rule for stopping.

    Planned looks are spaced over all of the trial's tasks, so they do not fit a claim that skips some.
    """
    extension = extension_of(protocol, claim)
    if extension.extended and claim.scope == "across_tasks":
        return True
    return claim.stop == "early" and bool(extension.seen_tasks)
