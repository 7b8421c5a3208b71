"""The `pairtrial tasks` commands."""

import re
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.options import AsJson
from harness.cli.output import show_tasks

tasks = typer.Typer(help="List, check or mine a suite of tasks.", no_args_is_help=True, rich_markup_mode=None)

Suite = Annotated[
    Path,
    typer.Argument(metavar="SUITE", help='A trial file, a folder of tasks, SWE-bench rows, or "starter".'),
]
Source = Annotated[str | None, typer.Option(metavar="NAME", help="How to read it, as [tasks] source.")]
Ids = Annotated[list[str] | None, typer.Option("--id", metavar="PATTERN", help="Only these. Repeatable.")]
SANDBOX = typer.Option(metavar="NAME", help="auto, bubblewrap, podman, docker or none.")


@tasks.command("list")
def list_(
    suite: Suite = Path("trial.toml"), source: Source = None, ids: Ids = None, as_json: AsJson = False
) -> None:
    """Show the tasks, and any doubts about their prompts. Runs nothing."""
    show_tasks(harness.list_tasks(suite, source=source, ids=ids or ()), as_json)


@tasks.command()
def check(
    suite: Suite = Path("trial.toml"),
    source: Source = None,
    ids: Ids = None,
    sandbox: Annotated[str | None, SANDBOX] = None,
    as_json: AsJson = False,
) -> None:
    """Run each task's tests without and with its gold patch. Exits with 1 if any is ungradeable."""
    checked = harness.check_tasks(suite, source=source, ids=ids or (), sandbox=sandbox)
    show_tasks(checked, as_json)
    statuses = [task.calibration.status for task in checked if task.calibration]
    ungradeable = statuses.count("ungradeable")
    if ungradeable:
        raise harness.CheckFailed(f"{ungradeable} of {len(checked)} tasks cannot be graded.")


@tasks.command()
def mine(
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git repository: its folder or its URL.")],
    test: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Runs the tests. {junit} is where to write JUnit XML; without it the exit code decides. "
            "{tests} is the test files that the commit changed. By default it is worked out.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the tasks. The default is NAME-tasks.")
    ] = None,
    install: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND",
            help="Installs the dependencies, with the network. By default it is worked out.",
        ),
    ] = None,
    toolchains: Annotated[
        list[str] | None,
        typer.Option(
            "--toolchain",
            metavar="NAME",
            help="A program outside /usr, or its folder, to show read-only. Repeatable.",
        ),
    ] = None,
    requirements: Annotated[
        list[str] | None,
        typer.Option(
            "--requirement",
            "-r",
            metavar="PACKAGE",
            help="A Python package that the tests need, or a file of them. Repeatable.",
        ),
    ] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run once on the starting files.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="The container image to run in.")] = None,
    timeout_seconds: Annotated[float, typer.Option(help="The longest that the tests may take.")] = 600,
    test_files: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Which files are tests, instead of the usual names. Repeatable."),
    ] = None,
    revisions: Annotated[
        str, typer.Option(metavar="RANGE", help='A branch, or a range such as "v1..main".')
    ] = "HEAD",
    limit: Annotated[int | None, typer.Option(min=1, help="Stop at this many tasks, newest first.")] = None,
    max_lines: Annotated[
        int, typer.Option(min=1, help="Drop commits that change more lines of source.")
    ] = 500,
    sandbox: Annotated[str, SANDBOX] = "auto",
) -> None:
    """Turn a git history into tasks: commits whose tests fail before and pass after. Run again, it resumes."""
    name = Path(repo).expanduser().resolve().name if Path(repo).expanduser().exists() else repo.rstrip("/")
    out = out or Path(f"{re.split('[/:]', name)[-1].removesuffix('.git')}-tasks")
    mined = harness.mine_tasks(
        repo,
        out,
        test=test,
        install=install,
        toolchains=toolchains or (),
        requirements=requirements or (),
        setup=setup,
        image=image,
        timeout_seconds=timeout_seconds,
        test_files=test_files or (),
        revisions=revisions,
        limit=limit,
        max_lines=max_lines,
        sandbox=sandbox,
    )
    kept = sum(1 for commit in mined if commit.task)
    summary = (
        f"Kept {kept} of {len(mined)} commits tried; {out / 'mined.jsonl'} has the reason for each drop."
    )
    if not kept:
        raise harness.CheckFailed(
            f"{summary} If tests failed with the fix in place, check that --test runs with no network, "
            "given --install, --requirement or --image."
        )
    show_tasks(harness.list_tasks(out), as_json=False)
    print(summary)
