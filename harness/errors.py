"""Errors, grouped by what the caller can do about them.

PairtrialError
├── BadInput        mend the file, the argument or the machine   (exit 2)
├── CheckFailed     do not trust the result                      (exit 1)
│   └── DamagedLedger
└── Halted          run the same command again later             (exit 3)
"""


class PairtrialError(Exception):
    """The base of every error whose message is meant for a person."""

    exit_status = 1


class BadInput(PairtrialError):
    """A file, an argument or the machine is not as it must be. The message names the cure."""

    exit_status = 2


class CheckFailed(PairtrialError):
    """Something that was to be verified does not hold."""


class DamagedLedger(CheckFailed):
    """A ledger is not as it was written. The message gives the place."""


class Halted(PairtrialError):
    """The trial stopped with runs pending. Running it again resumes it."""

    exit_status = 3
