"""Finds which of the fix's choices its tests depend on, by respelling them and running the tests."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from harness.suite.fairness.choice import Choice

MAX_RUNS = 16

Notices = Callable[[Sequence[Choice]], Awaitable[bool | None]]
"""Runs the tests with these choices respelt. It returns whether any fails, or None if the run did not finish."""


@dataclass
class Needs:
    """The choices that the tests need, and those of which it is not known."""

    needed: list[Choice] = field(default_factory=list)
    unchecked: list[Choice] = field(default_factory=list)


async def find_needs(choices: Sequence[Choice], notices: Notices) -> Needs:
    """Run the tests at most MAX_RUNS times.

    The unlikely choices are tried together, and a group that the tests notice is halved. Each likely one is
    tried alone, since halving takes twice as many runs when most are needed.
    """
    unlikely = [choice for choice in choices if not choice.likely]
    groups = deque([unlikely] if unlikely else [])
    groups.extend([choice] for choice in choices if choice.likely)
    needs = Needs()
    for _ in range(MAX_RUNS):
        if not groups:
            break
        noticed = await notices(groups[0])
        if noticed is None:
            break  # Each further run could take a whole time-out too.
        group = groups.popleft()
        if noticed and len(group) == 1:
            needs.needed += group
        elif noticed:
            groups.extendleft([group[len(group) // 2 :], group[: len(group) // 2]])
    needs.unchecked = [choice for group in groups for choice in group]
    return needs
