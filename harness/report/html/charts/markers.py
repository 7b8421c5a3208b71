"""Places the numbered markers that name the dots of a chart, so that none hides another at any width."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

_WIDTHS = (240, 720)
"""The narrowest and the widest that a chart is drawn, in pixels."""
_APART = 21
"""The distance in pixels between the centres of two markers that do not touch."""
_STEPS = sorted(
    product(range(-8, 9), repeat=2), key=lambda step: (step[0] ** 2 + step[1] ** 2, -step[0], step[1])
)


class Marker(NamedTuple):
    """A dot at `x` percent of the width and `y` pixels down. Its number is `dx` and `dy` pixels from there."""

    x: float
    y: float
    dx: int = 0
    dy: int = 0


def with_room(dots: Sequence[Marker], height: float) -> list[Marker]:
    """Moves each number that would cover another dot to the nearest free spot. A line then leads to its own."""
    placed: list[Marker] = []
    for place, dot in enumerate(dots):
        others = [*dots[:place], *dots[place + 1 :], *placed]
        free = (spot for spot in _spots(dot, height) if not any(_touch(spot, other) for other in others))
        placed.append(next(free, dot))
    return placed


def in_a_column(ends: Sequence[Marker], height: float) -> list[Marker]:
    """Puts the numbers to the right of the ends of their curves, in the same order from the top."""
    placed = list(ends)
    highest = 0.0
    for above, place in enumerate(sorted(range(len(ends)), key=lambda place: ends[place].y)):
        lowest = height - (len(ends) - above - 0.5) * _APART
        y = min(max(ends[place].y, highest), lowest)
        placed[place] = ends[place]._replace(dx=_APART + _APART // 2, dy=round(y - ends[place].y))
        highest = y + _APART
    return placed


def _spots(dot: Marker, height: float) -> Iterator[Marker]:
    yield dot
    narrowest = _WIDTHS[0]
    for across, down in _STEPS[1:]:
        spot = dot._replace(dx=across * _APART, dy=down * _APART)
        inside = (
            _APART / 2 <= _left(spot, narrowest) <= narrowest and 0 <= spot.y + spot.dy <= height - _APART / 2
        )
        if inside:
            yield spot


def _touch(one: Marker, other: Marker) -> bool:
    if abs(one.y + one.dy - other.y - other.dy) >= _APART:
        return False
    gaps = [_left(one, width) - _left(other, width) for width in _WIDTHS]
    return min(gaps) < _APART and max(gaps) > -_APART


def _left(marker: Marker, width: int) -> float:
    return marker.x * width / 100 + marker.dx
