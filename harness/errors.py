"""Errors, grouped by what the caller can do about them.

PairtrialError
├── BadInput        fix the file, the argument or the machine    (exit 2)
├── CheckFailed     do not trust the result                      (exit 1)
│   └── DamagedLedger
└── Halted          run the same command again later             (exit 3)
"""


class PairtrialError(Exception):
    """The base of every error whose message is meant for a person. The command exits with its `exit_status`."""

    exit_status = 1


class BadInput(PairtrialError):
    """A file, an argument or the machine cannot be used as it is. The message says how to fix it."""

    exit_status = 2


class CheckFailed(PairtrialError):
    """A check did not pass, such as a required verdict, an expected digest or a replay."""


class DamagedLedger(CheckFailed):
    """A ledger has changed since it was written. The message says where."""


class Halted(PairtrialError):
    """The trial stopped with runs pending. Running it again resumes it."""

    exit_status = 3


class CutOff(Halted):
    """The machine failed an attempt, but can go on. The run is taken up again, and the trial need not halt."""
