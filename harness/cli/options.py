"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

TrialFile = Annotated[Path, typer.Argument(metavar="TRIAL.toml", help="The trial file.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The trial's folder.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the protocol and the ledger.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Require = Annotated[
    Literal["supported", "not-refuted"] | None,
    typer.Option(
        "--require",
        help="Exit with status 1 unless every claim is supported, or the trial is whole and none is refuted.",
    ),
]


Baseline = Annotated[str | None, typer.Option(metavar="ARM", help="The arm to compare against.")]
Candidate = Annotated[str | None, typer.Option(metavar="ARM", help="The arm to compare with it.")]
CommonTasks = Annotated[
    bool, typer.Option("--common-tasks", help="If the arms ran different work, compare what both ran.")
]
Metric = Annotated[
    Literal["resolved", "score"] | None, typer.Option(help="The grade on which to compare the arms.")
]
