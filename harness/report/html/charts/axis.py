"""Maps values to positions on a chart. A position is a percentage of the chart's width."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from harness.report.numbers import Format


class Tick(NamedTuple):
    """A labelled position on an axis."""

    at: float
    label: str


class Extent(NamedTuple):
    """A range of values or of positions."""

    low: float
    high: float


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`, with a tick at every multiple of `step`."""

    low: float
    high: float
    step: float

    @classmethod
    def over(cls, *values: float) -> "Axis":
        """Returns an axis of about four round steps that covers all the finite values."""
        finite = [value for value in values if math.isfinite(value)]
        low = min(finite)
        high = max(finite)
        rough = (high - low or 1) / 4
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
        low = math.floor(low / step) * step
        high = math.ceil(high / step) * step
        return cls(low, max(high, low + step), step)

    def at(self, value: float) -> float:
        """Returns the position of a value. One beyond the upper end, such as infinity, is put at 100."""
        return round(min(100.0, 100 * (value - self.low) / (self.high - self.low)), 2)

    def extent(self, low: float, high: float) -> Extent:
        return Extent(self.at(low), self.at(high))

    def ticks(self, form: Format) -> list[Tick]:
        last = math.floor(self.high / self.step + 1e-9)
        values = (n * self.step for n in range(round(self.low / self.step), last + 1))
        return [Tick(self.at(value), form(value)) for value in values]
