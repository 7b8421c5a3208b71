"""Lays out the mechanism record: what the agents of each arm did, and why the arms differ."""

from collections.abc import Callable, Iterator

from harness.analysis.mechanism.findings import Mechanism, MechanismFinding
from harness.analysis.mechanism.observations import LostPair
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.mechanism.totals import ArmMechanism, Assurances
from harness.analysis.report import Report
from harness.ledger.trial_events import MOST_FAILED_TESTS
from harness.report.advice import commands
from harness.report.document import PART, Block, Facts, Lead, Leads, Notes, Table
from harness.report.numbers import UNKNOWN, seconds, tally
from harness.text import both_ends, clipped, listed, some

_HINT = " (hint)"
_MOST_PAIRS = 4
_MOST_QUOTED = 3


def team_warnings(mechanism: Mechanism) -> Iterator[str]:
    """Yields a warning for each arm that is built as a team, and mostly did not act as one."""
    for arm in mechanism.not_teams:
        counts = {
            "it spawned no worker": arm.no_worker,
            "its lead did all the editing": arm.lead_did_the_editing,
        }
        ways = [f"{way} in {count:,}" for way, count in counts.items() if count]
        yield (
            f"{arm.arm} mostly did not act as a team: {' and '.join(ways)} of its {some(arm.runs, 'run')}. "
            "Its results say little about teams."
        )


def findings(report: Report) -> list[Block]:
    """Lists what may explain the difference between the arms: the facts, and then the hints."""
    mechanism = report.mechanism
    observed = {(found.arm, found.against, found.cause) for found in mechanism.observations}
    others = [
        found for found in mechanism.findings if (found.arm, found.against, found.cause) not in observed
    ]
    leads = [_observation(report, found) for found in mechanism.observations]
    leads += _failed_tests(report)
    leads += [Lead(found.kind, found.sentence, [], _command(report, found)) for found in others]
    leads.sort(key=lambda lead: lead.label != "fact")
    notes = []
    if any(finding.lost for finding in others) or mechanism.observations:
        notes.append("Facts are in the ledger, and hints are guesses. Neither is a cause until it is tested.")
    return [Leads(leads), Notes(notes)]


def _observation(report: Report, finding: MechanismFinding) -> Lead:
    """Names the pairs that show a sign, and quotes their dropped clauses."""
    pairs = [
        pair
        for pair in report.mechanism.lost_pairs
        if (pair.arm, pair.against) == (finding.arm, finding.against)
        and finding.cause in pair.facts + pair.hints
    ]
    details = [listed(list(map(_name, pairs)), _MOST_PAIRS)]
    if finding.cause == "lost_requirements":
        runs = {(run.task, run.arm, run.repeat): run.mechanism for run in report.runs}
        details = _by_pair(pairs, lambda pair: _quoted_clauses(runs[pair.task, pair.arm, pair.repeat]))
    return Lead(finding.kind, finding.sentence, details, _command(report, finding))


def _command(report: Report, finding: MechanismFinding) -> str | None:
    """Returns the command with the trial's real folder, which the finding's own leaves out."""
    return commands.why(report.location, finding.arm, finding.change) if finding.change else None


def _failed_tests(report: Report) -> Iterator[Lead]:
    messages = {(run.task, run.arm, run.repeat): run.failed_tests for run in report.runs}
    sides: dict[tuple[str, str], list[LostPair]] = {}
    for pair in report.mechanism.lost_pairs:
        if pair.tests_failed_only_here:
            sides.setdefault((pair.arm, pair.against), []).append(pair)
    for (arm, against), pairs in sides.items():
        details = _by_pair(pairs, lambda pair: _tests(pair, messages[pair.task, pair.arm, pair.repeat]))
        yield Lead("fact", f"These hidden tests passed for {against}, and not for {arm}.", details, None)


def _by_pair(pairs: list[LostPair], items_of: Callable[[LostPair], list[str]]) -> list[str]:
    lines = [f"{_name(pair)}: {listed(items_of(pair), _MOST_QUOTED)}" for pair in pairs[:_MOST_PAIRS]]
    if len(pairs) > _MOST_PAIRS:
        lines.append(f"and {some(len(pairs) - _MOST_PAIRS, 'more pair')}")
    return lines


def _quoted_clauses(run: RunMechanism) -> list[str]:
    return [f'"{clipped(clause, 120)}"' for clause in run.dropped_clauses or ()]


def _tests(pair: LostPair, messages: dict[str, str]) -> list[str]:
    """Names the tests that failed only in this run, each with what it said."""
    tests = []
    for test in pair.tests_failed_only_here:
        name = clipped(test.rpartition("::")[2], 80)
        said = both_ends(messages.get(test, ""), 120)
        tests.append(f"{name} ({said})" if said else name)
    # A grade lists only so many, so the rest cannot be counted.
    if len(messages) >= MOST_FAILED_TESTS and len(tests) > _MOST_QUOTED:
        return [*tests[: _MOST_QUOTED - 1], "and others"]
    return tests


def _name(pair: LostPair) -> str:
    return pair.task if pair.repeat == 1 else f"{pair.task} #{pair.repeat}"


def record(mechanism: Mechanism) -> Iterator[Table | Facts]:
    """Yields each arm's totals if some arm is known to have had workers. Rows that are all empty are left out."""
    arms = {name: arm for name, arm in mechanism.arms.items() if arm.runs}
    if not any(arm.workers.known for arm in arms.values()):
        return

    columns = [_column(arm) for arm in arms.values()]
    rows = []
    for title in columns[0]:
        cells = [column[title] for column in columns]
        if not all(map(_is_empty, cells)):
            rows.append([title, *cells])
    yield Table(["over all runs", *arms], rows)

    facts = []
    for label, describe in (("delivery", _deliveries), ("decisions", _decisions), ("time", _times)):
        by_arm = {name: ", ".join(describe(arm)) for name, arm in arms.items()}
        lines = [f"{name}: {text}" for name, text in by_arm.items() if text]
        if lines:
            facts.append((label, "; ".join(lines)))
    yield Facts(facts)


def _is_empty(cell: str) -> bool:
    return cell in ("", "0", UNKNOWN)


def _column(arm: ArmMechanism) -> dict[str, str]:
    """Returns one arm's cells, by the title of their row."""
    amplified = f" ({arm.amplification:.2f} tries/brief)" if arm.retries.total else ""
    return {
        "workers": tally(arm.workers),
        "retries": tally(arm.retries) + amplified,
        "briefs that failed": tally(arm.failed_briefs),
        "briefs that timed out": tally(arm.timed_out_briefs),
        "agents out of steps or context": tally(arm.capped_agents),
        "compactions": tally(arm.compactions),
        "merge conflicts": tally(arm.conflicts),
        "forks discarded": tally(arm.discarded),
        f"{PART}their tokens": tally(arm.discarded_tokens),
        "approvals that were wrong": _wrong(arm.approvals),
        f"runs that wrote tests{_HINT}": tally(arm.runs_with_tests) + f" of {arm.runs:,}",
    }


def _wrong(assurances: Assurances) -> str:
    """Says how many approvals were given for a run that was not resolved."""
    if not assurances.given:
        return ""
    unknown = f", {assurances.ungraded:,} {UNKNOWN}" if assurances.ungraded else ""
    return f"{assurances.unresolved:,} of {assurances.given:,}{unknown}"


def _deliveries(arm: ArmMechanism) -> list[str]:
    if set(arm.delivery) == {"whole"}:
        return []
    return [f"{runs:,} {status}" for status, runs in arm.delivery.items()]


def _decisions(arm: ArmMechanism) -> list[str]:
    return [UNKNOWN] if arm.decisions is None else _decision_counts(arm.decisions)


def _decision_counts(decisions: dict[str, int]) -> list[str]:
    return [f"{times:,} {decision.replace(': ', ' → ')}" for decision, times in decisions.items()]


def _times(arm: ArmMechanism) -> list[str]:
    if len(arm.roles) <= 1:
        return []
    return [f"{role} {tally(use.wall_seconds, seconds)}" for role, use in arm.roles.items()]


def run_facts(run: RunMechanism) -> Facts:
    """Describes one run, and leaves out whatever is unknown or did not happen."""
    counts = {
        "workers": run.workers,
        "retries": run.retries,
        "briefs that failed": run.failed_briefs,
        "briefs that timed out": run.timed_out_briefs,
        "agents out of steps or context": run.capped_agents,
        "compactions": run.compactions,
        "calls retried": run.call_retries,
        "merge conflicts": run.conflicts,
        f"test files written{_HINT}": run.tests_written,
    }
    rows = {label: f"{number:,}" for label, number in counts.items() if number}
    if run.discarded:
        rows["forks discarded"] = f"{run.discarded:,}, with {tally(run.discarded_tokens)} tokens"
    rows["delivery"] = run.delivery or ""
    rows["review"] = (run.review or "") + (
        ", without running anything" if run.approved_without_running else ""
    )
    rows["decisions"] = ", ".join(_decision_counts(run.decisions or {}))
    if run.tested_after_last_edit is not None:
        rows["tested after the last edit"] = "yes" if run.tested_after_last_edit else "no"
    if run.dropped_clauses:
        rows[f"in no brief{_HINT}"] = listed(_quoted_clauses(run))
    return Facts([(label, text) for label, text in rows.items() if text])
