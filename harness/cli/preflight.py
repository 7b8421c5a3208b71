"""The commands that prepare a trial before any money is spent."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.cli.options import AsJson, TrialFile
from harness.cli.output import plan_lines


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write.")] = Path("trial.toml"),
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The endpoint. By default a local one.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name at the endpoint.")
    ] = None,
    api: Annotated[
        str | None, typer.Option(metavar="NAME", help="openai-chat, openai-responses or anthropic.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the key.")
    ] = None,
    tasks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Your tasks, not the starter suite.")
    ] = None,
) -> None:
    """Write a commented trial file. It never overwrites one."""
    path = harness.init_trial(
        file, base_url=base_url, model=model, api=api, api_key_env=api_key_env, tasks=tasks
    )
    print(path)
    quoted = shlex.quote(str(path))
    lead = "Next" if base_url and model else "Set base_url and name under [model]. Then"
    print(
        f"{lead}:\n"
        f"  pairtrial doctor {quoted}\n"
        f"  pairtrial run {quoted} --out results --dry-run\n"
        f"  pairtrial run {quoted} --out results",
        file=sys.stderr,
    )


def doctor(trial_file: TrialFile) -> None:
    """Check the sandbox, key, endpoint, tool calling and usage. Makes one tiny call per model."""
    diagnosis = harness.diagnose_trial(trial_file)
    print(diagnosis)
    if not diagnosis.ok:
        raise typer.Exit(1)


def plan(
    discordance: Annotated[
        float | None, typer.Option(help="The share of tasks that exactly one arm solves.")
    ] = None,
    min_effect: Annotated[
        float | None, typer.Option(help="The least gain that counts: 0.10 is ten points.")
    ] = None,
    expected_effect: Annotated[float | None, typer.Option(help="The gain that you expect in truth.")] = None,
    power: Annotated[float, typer.Option(help="The wanted chance of a verdict.")] = 0.8,
    alpha: Annotated[
        float | None, typer.Option(help="The accepted chance of a false one.  [default: 0.05]")
    ] = None,
    pilot: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="An earlier trial, for its discordance, claim and costs."),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Pairs at once, for the hours.  [default: 4]")
    ] = None,
    stop: Annotated[
        Literal["fixed", "early"], typer.Option(help="Whether the trial runs every task, or may stop early.")
    ] = "fixed",
    as_json: AsJson = False,
) -> None:
    """Say how many tasks it takes to decide a claim. Calls no model."""
    result = harness.plan_trial(
        discordance,
        min_effect,
        expected_effect,
        power=power,
        alpha=alpha,
        pilot=pilot,
        concurrency=concurrency,
        stop=stop,
    )
    print(json.dumps(result.to_dict(), indent=2) if as_json else "\n".join(plan_lines(result)))


def schema(
    kind: Annotated[
        Literal["trial", "task", "ledger", "protocol"],
        typer.Argument(metavar="KIND", help="A trial file, a task.toml, a ledger line or protocol.json."),
    ],
) -> None:
    """Print the JSON Schema of one kind of file."""
    print(json.dumps(harness.json_schema(kind), indent=1))
