"""Lays out the mechanism record: what the agents of each arm did, and why the arms differ."""

from collections.abc import Iterator

from harness.analysis.mechanism.findings import Mechanism
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.mechanism.totals import ArmMechanism, Assurances
from harness.report.document import PART, Facts, Notes, Table
from harness.report.numbers import UNKNOWN, percent, seconds, tally

_HEURISTIC = " (heuristic)"


def findings(mechanism: Mechanism) -> Notes:
    """Lists the likely causes of the difference between the arms."""
    lines = [finding.sentence for finding in mechanism.findings]
    if any(finding.lost for finding in mechanism.findings):
        lines.append("These are associations, not proof, and leave out pairs that both arms failed outright.")
    return Notes(lines)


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
    names = arm.identifiers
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
        f"false claims of success{_HEURISTIC}": _wrong(arm.success_claims),
        f"runs that wrote tests{_HEURISTIC}": tally(arm.runs_with_tests) + f" of {arm.runs:,}",
        f"identifiers in some brief{_HEURISTIC}": f"{names.reached:,} of {names.stated:,}" if names else "",
        f"{PART}in the mean brief": percent(names.mean_share_per_brief) if names else "",
    }


def _wrong(assurances: Assurances) -> str:
    """Says how many approvals or claims of success were given for a run that was not resolved."""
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
        f"test files written{_HEURISTIC}": run.tests_written,
    }
    rows = {label: f"{number:,}" for label, number in counts.items() if number}
    if run.discarded:
        rows["forks discarded"] = f"{run.discarded:,}, with {tally(run.discarded_tokens)} tokens"
    rows["delivery"] = run.delivery or ""
    rows["review"] = run.review or ""
    rows["decisions"] = ", ".join(_decision_counts(run.decisions or {}))
    if run.claimed_success is not None:
        rows[f"claimed success{_HEURISTIC}"] = "yes" if run.claimed_success else "no"
    if names := run.identifiers:
        lost = f"; lost: {', '.join(names.lost)}" if names.lost else ""
        rows[f"identifiers in some brief{_HEURISTIC}"] = f"{names.reached:,} of {names.stated:,}{lost}"
    return Facts([(label, text) for label, text in rows.items() if text])
