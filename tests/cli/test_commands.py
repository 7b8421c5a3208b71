"""What all commands share: help, the version, completion and pipes."""

import os
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from harness.cli.commands import app
from support.trials import PAIRTRIAL

LEDGER = Path(__file__).parents[2] / "ledgers/swe-arena"


def printed(*arguments, **variables):
    result = CliRunner().invoke(app, arguments, prog_name="pairtrial", env=variables)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_list_of_commands_cuts_no_summary_short():
    assert "...\n" not in printed("--help", COLUMNS="80").partition("Commands:")[2]


@pytest.mark.parametrize("name", get_command(app).commands)
def test_help_explains_every_argument(name):
    usage = printed(name, "--help").splitlines()[0]

    assert f"pairtrial {name}" in usage and "[[" not in usage and usage.count("...") <= 1
    assert all(parameter.help for parameter in get_command(app).commands[name].params)


def test_the_version_is_the_packages():
    assert printed("--version") == f"pairtrial {version('pairtrial')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rep", "report replay"), ("export x --format o", "otel otel-proto"), ("schema t", "trial task")],
)
def test_a_shell_completes_commands_and_choices(typed, offered):
    words = {"COMP_WORDS": f"pairtrial {typed}", "COMP_CWORD": str(len(typed.split()))}

    assert printed(_PAIRTRIAL_COMPLETE="complete_bash", **words).split() == offered.split()


def report_into(descriptor):
    done = subprocess.run([PAIRTRIAL, "report", LEDGER], stdout=descriptor, stderr=subprocess.PIPE, text=True)
    os.close(descriptor)
    return done.returncode, done.stderr


def test_a_reader_that_leaves_early_is_no_failed_check():
    reader, writer = os.pipe()
    os.close(reader)

    assert report_into(writer) == (0, "")


def test_a_report_that_finds_no_room_says_so():
    status, errors = report_into(os.open("/dev/full", os.O_WRONLY))

    assert status == 2 and errors.startswith("The report cannot be printed: No space")
