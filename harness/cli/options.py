"""The arguments that several commands share, and their one way of printing a report."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.errors import BadInput, CheckFailed

TrialFile = Annotated[Path, typer.Argument(metavar="TRIAL.toml", help="The trial file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The trial's folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the protocol and the ledger.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Require = Annotated[
    Literal["supported"] | None,
    typer.Option("--require", help="Exit with status 1 unless every claim has this verdict."),
]


def show(report: "harness.Report", as_json: bool = False, *, as_markdown: bool = False) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    text = harness.render_report(
        report, "json" if as_json else "markdown" if as_markdown else "text", colour=colour
    )
    encoding = sys.stdout.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(str.maketrans("×−→·…", "x->-~")).encode(encoding, "replace").decode(encoding)
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or it would fail again at exit
        if not isinstance(error, BrokenPipeError):  # `| head` must not read as a failed check
            raise BadInput(f"The report cannot be printed: {error.strerror}. Send it elsewhere.") from None


def require(report: "harness.Report", verdict: str | None) -> None:
    """Fail unless the report has a claim, and each of its claims has this verdict. None asks nothing."""
    if verdict is None:
        return
    from harness.errors import printable
    from harness.report.sentences import headline

    claims = [one for one in report.comparisons if one.claim]
    if not report.comparisons:
        raise CheckFailed(f"--require {verdict}: the trial has only one arm, so it has no verdict.")
    for comparison in claims or report.comparisons:
        if comparison.verdict != verdict:
            raise CheckFailed(f"--require {verdict} is not met. {printable(headline(report, comparison))}")
