"""The mechanism record as lines and tables. A row that has nothing to say for any arm is left out."""

from collections.abc import Iterator

from harness.analysis.mechanism.findings import Mechanism
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.mechanism.totals import ArmMechanism, Assurances
from harness.report.document import PART, Facts, Notes, Table
from harness.report.numbers import UNKNOWN, percent, seconds, tally

_HEURISTIC = " (heuristic)"


def findings(mechanism: Mechanism) -> Notes:
    lines = [finding.sentence for finding in mechanism.findings]
    if any(finding.lost for finding in mechanism.findings):
        lines.append("These are associations, not proof, and leave out pairs that both arms failed outright.")
    return Notes(lines)


def record(mechanism: Mechanism) -> Iterator[Table | Facts]:
    """Shown only if some arm is known to have had workers."""
    arms = {name: arm for name, arm in mechanism.arms.items() if arm.runs}
    if not any(arm.workers.known for arm in arms.values()):
        return
    columns = [_column(arm) for arm in arms.values()]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    yield Table(["over all runs", *arms], [row for row in rows if not all(map(_is_nothing, row[1:]))])
    yield Facts(
        [
            (label, "; ".join(lines))
            for label, parts in (("delivery", _deliveries), ("decisions", _decisions), ("time", _times))
            if (lines := [f"{name}: {said}" for name, arm in arms.items() if (said := ", ".join(parts(arm)))])
        ]
    )


def _is_nothing(cell: str) -> bool:
    return cell in ("", "0", UNKNOWN)


def _column(arm: ArmMechanism) -> dict[str, str]:
    names = arm.identifiers
    amplified = f" ({arm.amplification:.2f} tries/brief)" if arm.retries.total else ""
    return {
        "workers": tally(arm.workers),
        "retries": tally(arm.retries) + amplified,
        "briefs that failed": tally(arm.failed_briefs),
        "briefs that timed out": tally(arm.timed_out_briefs),
        "agents out of steps or context": tally(arm.capped_agents),
        "merge conflicts": tally(arm.conflicts),
        "forks discarded": tally(arm.discarded),
        f"{PART}their tokens": tally(arm.discarded_tokens),
        "approvals that were wrong": _wrong(arm.approvals),
        f"false claims of success{_HEURISTIC}": _wrong(arm.success_claims),
        f"runs that wrote tests{_HEURISTIC}": tally(arm.runs_with_tests) + f" of {arm.runs:,}",
        f"identifiers in some brief{_HEURISTIC}": f"{names.reached:,} of {names.stated:,}" if names else "",
        f"{PART}in the mean brief": percent(names.mean_share_per_brief) if names else "",
    }


def _wrong(said: Assurances) -> str:
    unknown = f", {said.ungraded:,} {UNKNOWN}" * bool(said.ungraded)
    return f"{said.unresolved:,} of {said.given:,}{unknown}" if said.given else ""


def _deliveries(arm: ArmMechanism) -> list[str]:
    return [f"{runs:,} {status}" for status, runs in arm.delivery.items()] * (set(arm.delivery) != {"whole"})


def _decisions(arm: ArmMechanism) -> list[str]:
    return [UNKNOWN] if arm.decisions is None else _decided(arm.decisions)


def _decided(decisions: dict[str, int]) -> list[str]:
    return [f"{times:,} {decision.replace(': ', ' → ')}" for decision, times in decisions.items()]


def _times(arm: ArmMechanism) -> list[str]:
    return [f"{role} {tally(use.wall_seconds, seconds)}" for role, use in arm.roles.items()] * (
        len(arm.roles) > 1
    )


def run_facts(run: RunMechanism) -> Facts:
    """One run's record, without what is unknown or did not happen."""
    counts = {
        "workers": run.workers,
        "retries": run.retries,
        "briefs that failed": run.failed_briefs,
        "briefs that timed out": run.timed_out_briefs,
        "agents out of steps or context": run.capped_agents,
        "calls retried": run.call_retries,
        "merge conflicts": run.conflicts,
        f"test files written{_HEURISTIC}": run.tests_written,
    }
    rows = {label: f"{number:,}" for label, number in counts.items() if number}
    if run.discarded:
        rows["forks discarded"] = f"{run.discarded:,}, with {tally(run.discarded_tokens)} tokens"
    rows |= {"delivery": run.delivery or "", "review": run.review or ""}
    rows["decisions"] = ", ".join(_decided(run.decisions or {}))
    if run.claimed_success is not None:
        rows[f"claimed success{_HEURISTIC}"] = "yes" if run.claimed_success else "no"
    if names := run.identifiers:
        lost = f"; lost: {', '.join(names.lost)}" * bool(names.lost)
        rows[f"identifiers in some brief{_HEURISTIC}"] = f"{names.reached:,} of {names.stated:,}{lost}"
    return Facts([(label, text) for label, text in rows.items() if text])
