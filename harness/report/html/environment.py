"""The Jinja environment of the page: its templates, their filters and the content security policy."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import TypeVar

import jinja2
from markupsafe import Markup

from harness.report import document, numbers, sentences
from harness.report.html.as_written import coloured, quotes_apart, spelt_out
from harness.report.html.charts.axis import Axis
from harness.report.html.charts.plots import HEIGHT
from harness.report.html.losses import OWNER_NAMES, cause_in_words
from harness.report.html.transcript import Span
from harness.report.mechanism import run_facts
from harness.text import clipped, some

Item = TypeVar("Item")

SERVED_SCRIPTS = ("filter.js", "follow.js")

_DENY_ALL = "default-src 'none'; base-uri 'none'; form-action 'none'"


def content_policy(scripts: Sequence[str]) -> str:
    """Returns a policy that allows only the page's own style and scripts, in case some text is not escaped."""
    policy = f"{_DENY_ALL}; img-src data:; style-src {_hash_source('page.css')}"
    if scripts:
        policy += f"; script-src {' '.join(map(_hash_source, scripts))}"
    if "follow.js" in scripts:
        policy += "; connect-src 'self'"
    return policy


def _hash_source(name: str) -> str:
    digest = sha256(asset(name).encode()).digest()
    return f"'sha256-{b64encode(digest).decode()}'"


@cache
def asset(name: str) -> str:
    """Returns the text of a file in `templates/`."""
    return (files("harness.report.html") / "templates" / name).read_text(encoding="utf-8")


@cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        finalize=_printable_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals.update(
        numbers=numbers,
        some=some,
        clipped=clipped,
        sentences=sentences,
        PART=document.PART,
        run_facts=run_facts,
        PLOT_HEIGHT=HEIGHT,
        OWNER_NAMES=OWNER_NAMES,
        cause_in_words=cause_in_words,
        asset=asset,
        content_policy=content_policy,
    )
    jinja.filters.update(
        first_and_last=_first_and_last,
        shortened=_shortened,
        svg_path=_svg_path,
        coloured=coloured,
        quotes_apart=quotes_apart,
    )
    return jinja


def _printable_value(value: object) -> object:
    """Rounds floats, and spells out the control characters of any text that is not markup yet."""
    if isinstance(value, float):
        return round(value, 2)
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return spelt_out(value)


def _first_and_last(items: Sequence[Item], most: int) -> list[Item | int]:
    """Returns the items, or if there are too many, the first and last with the number left out between them."""
    if len(items) <= most:
        return list(items)
    half = most // 2
    left_out = len(items) - 2 * half
    return [*items[:half], left_out, *items[half + left_out :]]


def _shortened(text: str, most: int) -> str:
    """Cuts the middle out of a long text, and says how much was cut."""
    text = text.rstrip()
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[… {len(text) - most:,} characters left out …]\n{text[-most // 2 :]}"


def _svg_path(spans: list[Span], axis: Axis) -> str:
    """Draws the spans as one SVG path in a box 100 wide and 1 high. Spans too short to see are dropped."""
    extents = (axis.extent(span.start, span.end) for span in spans)
    return "".join(f"M{low:g} 0H{high:g}V1H{low:g}z" for low, high in extents if high - low >= 0.02)
