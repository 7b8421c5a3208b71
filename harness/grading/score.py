"""Turns what the tests showed into a grade, with a reason that a person can read."""

from dataclasses import dataclass, field

from harness.config.protocol import Calibration
from harness.grading.judge import Findings, Judge
from harness.grading.unstable_ids import with_numbers
from harness.ledger.trial_events import MOST_FAILED_TESTS
from harness.text import clipped, listed, some

MAX_LISTED = 50
MAX_MESSAGE_CHARACTERS = 1000
MAX_ALL_MESSAGES_CHARACTERS = 10_000


@dataclass(frozen=True)
class Score:
    """How a run of the tests compares with the task's frozen test list."""

    resolved: bool
    share: float
    """The share of targets that passed, or zero if a kept test broke."""
    passed: int
    total: int
    failed: list[str] = field(default_factory=list)
    messages: dict[str, str] = field(default_factory=dict)
    reason: str | None = None


def score(calibration: Calibration, findings: Findings) -> Score:
    """Score the findings. With no targets, every test is one."""
    findings = with_numbers(findings, calibration.numbered)
    targets = calibration.targets or sorted(findings.passed)
    missed = [test for test in targets if not findings.passed.get(test)]
    broken = [test for test in calibration.kept if not findings.passed.get(test)]
    if Judge.UNNAMED_TEST in findings.passed.keys() - {*calibration.flaky, *targets}:
        broken.append(Judge.UNNAMED_TEST)
    passed = len(targets) - len(missed)
    if targets and not missed and not broken:
        return Score(True, 1.0, passed, len(targets))
    share = 0.0 if broken or not targets else passed / len(targets)
    failed = broken + missed
    reason = _reason(calibration, findings, failed)
    # A suite that was killed says nothing of any one test. Otherwise, those seen to fail come first.
    named = sorted(failed, key=lambda test: findings.passed.get(test) is not False) if findings.passed else []
    listed_tests = named[:MOST_FAILED_TESTS]
    return Score(False, share, passed, len(targets), listed_tests, _messages(findings, listed_tests), reason)


def _reason(calibration: Calibration, findings: Findings, failed: list[str]) -> str:
    note = findings.note.strip()[-500:]
    if not findings.passed:
        return f"no test gave a result: {note}" if note else "no test gave a result"
    if list(findings.passed) == ["exit code"]:
        return f"the test command failed: {note}" if note else "the test command failed, and printed nothing"
    if not calibration.targets and False not in findings.passed.values():
        return "no test failed, but without a gold patch a skipped test is no pass"
    fates = {
        "failed": [test for test in failed if findings.passed.get(test) is False],
        "skipped": [test for test in failed if findings.passed.get(test, False) is None],
        "did not run": [test for test in failed if test not in findings.passed],
    }
    parts = [
        f"{some(len(tests), 'test')} {fate} ({listed([clipped(test, 100) for test in tests], 3)})"
        for fate, tests in fates.items()
        if tests
    ]
    if fates["did not run"] and (cause := _other_failure(findings, failed)):
        parts.append(cause)
    return "; ".join(parts)


def _other_failure(findings: Findings, failed: list[str]) -> str | None:
    """Describe a failure outside the test list, such as a failed import, which may be why tests are absent."""
    counted = set(failed)
    for test, passed in findings.passed.items():
        if passed is False and test not in counted:
            message = " ".join(findings.messages.get(test, "").split())[-200:]
            return f"{clipped(test, 100)} failed" + (f": {message}" if message else "")
    return None


def _messages(findings: Findings, failed: list[str]) -> dict[str, str]:
    """Return the start of each failed test's message. The more there are, the shorter each is."""
    messages = {test: text for test in failed if (text := findings.messages.get(test))}
    most = min(MAX_MESSAGE_CHARACTERS, MAX_ALL_MESSAGES_CHARACTERS // max(1, len(messages)))
    return {test: text if len(text) <= most else f"{text[: most - 1]}…" for test, text in messages.items()}
