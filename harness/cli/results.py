"""The commands that read, import or export results."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.cli.options import AsJson, Baseline, Candidate, CommonTasks, Folder, Metric, Out, Require
from harness.cli.output import require, show

Full = Annotated[bool, typer.Option("--full", help="Go on after the decision, with every figure and method.")]


def report(
    folder: Folder,
    as_json: AsJson = False,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    full: Full = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one self-contained page.")] = None,
    baseline: Baseline = None,
    candidate: Candidate = None,
    common_tasks: CommonTasks = False,
    metric: Metric = None,
    required: Require = None,
) -> None:
    """Print a trial's report."""
    flags = {"--json": as_json, "--markdown": as_markdown, "--html": html}
    forms = [flag for flag, given in flags.items() if given]
    if len(forms) > 1:
        raise harness.BadInput(f"{forms[0]} and {forms[1]} are two forms of one report. Choose one.")
    read = partial(harness.write_page, file=html) if html else harness.load_report
    result = read(folder, baseline=baseline, candidate=candidate, common_tasks=common_tasks, metric=metric)
    if html:
        print(f"Wrote {html}", file=sys.stderr)
    else:
        show(result, as_json, as_markdown=as_markdown, full=full)
    require(result, required)


def view(
    folder: Folder,
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1; 0 is any free one.")] = 0,
    open_browser: Annotated[bool, typer.Option("--open", help="Open the page in a browser.")] = False,
    baseline: Baseline = None,
    candidate: Candidate = None,
    common_tasks: CommonTasks = False,
    metric: Metric = None,
) -> None:
    """Serve a trial's page on loopback, following it as it runs. Ctrl-C stops."""
    harness.view_trial(
        folder,
        port=port,
        open_browser=open_browser,
        baseline=baseline,
        candidate=candidate,
        common_tasks=common_tasks,
        metric=metric,
    )


def replay(
    folder: Folder,
    expect: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Fail unless this is its digest.")
    ] = None,
    execute: Annotated[
        bool, typer.Option("--execute", help="Run the code that the ledger names, to drive its arms again.")
    ] = False,
    arm: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=file.py:Class", help="Drive this policy in that arm's place."),
    ] = None,
    as_json: AsJson = False,
    full: Full = False,
    required: Require = None,
) -> None:
    """Verify a ledger and recompute its report, offline."""
    if not all("=" in choice for choice in arm or ()):
        raise harness.BadInput("--arm takes NAME=file.py:Class, where NAME is one of the trial's arms.")
    arms = dict(choice.split("=", 1) for choice in arm or ())
    report = harness.replay_trial(folder, expect=expect, execute=execute, arms=arms)
    show(report, as_json, full=full)
    require(report, required)


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH",
            help="CSV, TSV, JSON Lines, xlsx, Inspect logs or SWE-bench results, or a folder of them.",
        ),
    ],
    out: Out,
    name: Annotated[str | None, typer.Option(help="The trial's name. By default the first file's.")] = None,
    credit: Annotated[
        str | None, typer.Option(help="Whose results these are, shown in every report.")
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar=".|,", help="The decimal mark, if it is unclear.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The encoding of a CSV that is not UTF-8, such as cp1252."),
    ] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scorer of Inspect logs that gives the grades.")
    ] = None,
    tasks: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The benchmark's task IDs, for the SWE-bench leaderboard's results.json."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a ledger from results recorded elsewhere."""
    result = harness.import_results(
        files, out, name=name, credit=credit, decimal=decimal, encoding=encoding, scorer=scorer, tasks=tasks
    )
    show(result, as_json)


def export(
    folder: Folder,
    format: Annotated[
        Literal["csv", "csv-totals", "otel", "otel-proto", "swebench"],
        typer.Option(
            help="What to write. csv has a row for each role of a run, and csv-totals one for each run."
        ),
    ] = "csv",
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where to. By default DIR/exports.")
    ] = None,
) -> None:
    """Write runs and calls as CSV, spans or predictions."""
    for path in harness.export_trial(folder, format, out):
        print(path)
