"""Renders a report as text, Markdown or JSON."""

import json
from typing import Literal

import msgspec

from harness.analysis.report import Report
from harness.errors import BadInput
from harness.report.markdown import to_markdown
from harness.report.outline import outline
from harness.report.terminal import to_text
from harness.text import suggest


def render_report(
    report: Report,
    format: Literal["text", "markdown", "json"] = "text",
    *,
    colour: bool = False,
    full: bool = False,
) -> str:
    """Renders a report as the commands print it.

    Args:
        report: A report, such as `load_report` or `run_trial` returns.
        format: "text" for a terminal, "markdown" for a pull request, or "json".
        colour: Whether to add terminal colours. It affects only "text".
        full: Whether to go on after the decision, with every figure and method. "json" always has everything.

    Returns:
        The rendered report, without a final newline.

    Raises:
        BadInput: `format` is none of the three.
    """
    if format == "json":
        # Told to indent, the json module leaves its encoder in C for a far slower one.
        return msgspec.json.format(json.dumps(report.to_dict(), allow_nan=False), indent=2)
    if format == "markdown":
        return to_markdown(outline(report, full=full))
    if format == "text":
        return to_text(outline(report, full=full), colour)
    raise BadInput(f'There is no report format "{format}". {suggest(format, ["text", "markdown", "json"])}')
