"""The commands that write to a trial's ledger."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.options import AsJson, Folder, Out, Require, TrialFile
from harness.cli.output import require, show

Reuse = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="DIR", help="Take the matching runs of this earlier trial. May be given several times."
    ),
]
MovedTrial = Annotated[
    Path | None, typer.Option(metavar="TRIAL.toml", help="The trial file, if it has moved.")
]


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to keep it. By default a temporary folder.")
    ] = None,
) -> None:
    """Run a simulated trial on the starter suite."""
    show(harness.run_demo(out))


def freeze(trial_file: TrialFile, out: Out, reuse: Reuse = None) -> None:
    """Calibrate the tasks and fix the protocol. Calls no model."""
    print(harness.freeze_trial(trial_file, out, reuse=reuse or ()))


def run(
    trial_file: TrialFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the protocol and the ledger.")
    ] = None,
    reuse: Reuse = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the runs and the most they can cost.")
    ] = False,
    pilot: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --dry-run, forecast dollars and hours from this trial."),
    ] = None,
    retry: Annotated[
        bool, typer.Option("--retry", help="Take up the runs that the endpoint failed, or that lack a grade.")
    ] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the pairs on the Ray cluster at HOST:PORT.")
    ] = None,
    as_json: AsJson = False,
    required: Require = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each run as it ends.")] = False,
) -> None:
    """Freeze, run, judge and report. Run again, it resumes."""
    if dry_run and required:
        raise harness.BadInput("--dry-run gives no verdict for --require to check. Leave one of them out.")
    if pilot and not dry_run:
        raise harness.BadInput("--pilot makes a forecast, which only a dry run prints. Add --dry-run.")
    if dry_run:
        ceiling = harness.dry_run(trial_file, out, reuse=reuse or (), pilot=pilot, retry=retry)
        print(json.dumps(asdict(ceiling), indent=1) if as_json else ceiling)
    elif out is None:
        raise harness.BadInput("run needs --out DIR, the folder for the protocol and the ledger.")
    else:
        report = harness.run_trial(trial_file, out, verbose=verbose, ray=ray, reuse=reuse or (), retry=retry)
        show(report, as_json)
        require(report, required)


def judge(
    folder: Folder,
    again: Annotated[bool, typer.Option("--again", help="Grade every run of every arm anew.")] = False,
    trial: MovedTrial = None,
    as_json: AsJson = False,
) -> None:
    """Grade the runs that have no grade."""
    show(harness.judge_trial(folder, again=again, trial_file=trial), as_json)


def why(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="NEW", help="The folder for the experiments.")] = None,
    arm: Annotated[str | None, typer.Option(metavar="NAME", help="The arm whose losses are tested.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--try",
            metavar="KEY=VALUE",
            help="A change to the arm's table. May be repeated. By default, those that the runs suggest.",
        ),
    ] = None,
    max_cost_usd: Annotated[float | None, typer.Option(metavar="X", help="Halt at this new spend.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only forecast the runs and their cost.")
    ] = False,
    trial: MovedTrial = None,
    as_json: AsJson = False,
) -> None:
    """Test which change mends an arm's losses. Run again, it resumes."""
    if dry_run:
        forecast = harness.forecast_why(folder, arm=arm, changes=changes or (), trial_file=trial)
        print(json.dumps(asdict(forecast), indent=1) if as_json else forecast)
    elif out is None:
        raise harness.BadInput("why needs --out NEW, the folder for the experiments.")
    else:
        report = harness.explain_losses(
            folder, out, arm=arm, changes=changes or (), max_cost_usd=max_cost_usd, trial_file=trial
        )
        show(report, as_json)
