"""The `pairtrial` command. Each subcommand is a thin call of a public function."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from harness.cli import preflight, results, tasks, trial
from harness.errors import PairtrialError
from harness.text import printable_lines

app = typer.Typer(
    help="Does a team of coding agents beat one agent on your tasks, and at what true cost?",
    no_args_is_help=True,
    rich_markup_mode=None,  # rich alone would double the time that --help takes
    pretty_exceptions_enable=False,
)

app.command("demo")(trial.demo)
app.command("init")(preflight.init)
app.command("doctor")(preflight.doctor)
app.command("plan")(preflight.plan)
app.command("freeze")(trial.freeze)
app.command("run")(trial.run)
app.command("judge")(trial.judge)
app.command("report")(results.report)
app.command("view")(results.view)
app.command("replay")(results.replay)
app.command("import")(results.import_)
app.command("export")(results.export)
app.add_typer(tasks.tasks, name="tasks")
app.command("schema")(preflight.schema)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"pairtrial {version('pairtrial')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale must not cost the report
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's and scipy's idle threads spin, on every core
    gc.set_threshold(50_000)  # at the usual 700, what the imports made is searched for garbage over and over
    notices = logging.getLogger(
        "pairtrial"
    )  # the library logs what it has to say, and only the command prints it
    notices.addHandler(logging.StreamHandler())
    notices.setLevel(logging.INFO)
    try:
        app(prog_name="pairtrial")
    except PairtrialError as error:
        print(printable_lines(str(error)), file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        gc.freeze()  # spares the last search, at exit
