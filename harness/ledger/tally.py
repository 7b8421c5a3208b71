"""The type in which every sum is kept, so that an unknown value is never counted as zero."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tally:
    """A sum of values, some of which may be unknown.

    A tally does not convert to a number. Read `total`, which is None if any value is unknown.

    Args:
        known: The sum of the known values.
        missing: How many values are unknown.
        missing_at_most: The most that the unknown values can add up to, or None if nothing limits them.
    """

    known: float = 0
    missing: int = 0
    missing_at_most: float | None = 0

    @classmethod
    def of(cls, value: float | None, at_most: float | None = None) -> "Tally":
        """Make a tally of one value.

        Args:
            value: The value, or None if it is unknown.
            at_most: An upper limit for an unknown value, if there is one.

        Returns:
            A tally with one known value or one missing value.
        """
        return cls(0, 1, at_most) if value is None else cls(value)

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        """Add up tallies.

        Args:
            tallies: The tallies to add, in any order.

        Returns:
            Their sum. It has an upper limit only if every one of them has.
        """
        parts = list(tallies)
        limits = [part.missing_at_most for part in parts if part.missing_at_most is not None]
        return cls(
            _exact_sum([part.known for part in parts]),
            sum(part.missing for part in parts),
            _exact_sum(limits) if len(limits) == len(parts) else None,
        )

    @property
    def total(self) -> float | None:
        """The sum, or None if any value is unknown."""
        return None if self.missing else self.known

    @property
    def high(self) -> float | None:
        """The most that the sum can be, or None if nothing limits it. The least is `known`."""
        return None if self.missing_at_most is None else self.known + self.missing_at_most

    def __add__(self, other: "Tally") -> "Tally":
        mine, theirs = self.missing_at_most, other.missing_at_most
        at_most = None if mine is None or theirs is None else mine + theirs
        return Tally(self.known + other.known, self.missing + other.missing, at_most)


def _exact_sum(values: list[float]) -> float:
    # Counts stay whole, and a sum of floats does not depend on their order.
    plain = sum(values)
    return plain if isinstance(plain, int) else math.fsum(values)
