"""The list of subcommands. Each is a thin wrapper around a public function.

Commands reach the library as `harness.NAME`, which is imported at first use. That keeps `--help` quick.
"""

import io
import logging
import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from harness.cli import preflight, results, tasks, trial
from harness.cli.preload import preloading
from harness.errors import BadInput, PairtrialError
from harness.text import printable_lines

app = typer.Typer(
    help="Does a team of coding agents beat one agent on your tasks, and at what true cost?",
    no_args_is_help=True,
    rich_markup_mode=None,  # Importing rich would double the time that --help takes.
    pretty_exceptions_enable=False,
)

app.command("demo")(preloading("run_demo", trial.demo))
app.command("init")(preloading("init_trial", preflight.init))
app.command("doctor")(preloading("diagnose_trial", preflight.doctor))
app.command("plan")(preloading("plan_trial", preflight.plan))
app.command("freeze")(preloading("freeze_trial", trial.freeze))
app.command("run")(preloading("run_trial", trial.run))
app.command("judge")(preloading("judge_trial", trial.judge))
app.command("why")(preloading("explain_losses", trial.why))
app.command("report")(preloading("load_report", results.report))
app.command("view")(results.view)
app.command("replay")(preloading("replay_trial", results.replay))
app.command("import")(preloading("import_results", results.import_))
app.command("export")(preloading("export_trial", results.export))
app.add_typer(tasks.tasks, name="tasks")
app.command("schema")(preflight.schema)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pairtrial {metadata.version('pairtrial')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def run_command() -> None:
    """Runs the command, and turns a PairtrialError into its message and exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Output must not fail in an ASCII locale.
    # Otherwise numpy and scipy start a thread for each core, and those threads spin while idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _print_library_messages()
    try:
        app(prog_name="pairtrial")
    except PairtrialError as error:
        print(printable_lines(str(error)), file=sys.stderr)
        sys.exit(error.exit_status)
    except MemoryError:
        print("Out of memory. Allow Pairtrial more, or give it smaller files.", file=sys.stderr)
        sys.exit(BadInput.exit_status)


def _print_library_messages() -> None:
    """Sends what the library logs to standard error, with no prefix."""
    logger = logging.getLogger("pairtrial")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
