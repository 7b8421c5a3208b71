"""Tests the mechanism record, using real runs wherever an arm can be scripted to show the behaviour."""

import pytest

import harness
from harness.ledger.run_events import Acted, AgentStarted, Asked, CallEnded, CallStarted, ToolUsed, Usage
from harness.report.mechanism import run_facts
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from support.ledgers_by_hand import agent, as_json, imported, printed, trial
from support.trials import FIX, TWO_ARMS, make_trial

BRIEFS = ["Add `alpha_one`.", "Add `beta_two`.", "Add `alpha_one` again.", "Add nothing."]


def troubled(request):
    """In turn: a worker is merged, one is refused twice, one is merged at its retry, and one edits nothing.

    Then two workers rewrite one file at once, and the supervisor says that all is well.
    """
    name = request.agent.rpartition("/")[2]
    if request.role == "solo":
        return bash(FIX) if request.step == 0 else Reply("I tried, but tests fail.")
    if request.role == "supervisor":
        rounds = [BRIEFS, ["left", "right"]]
        if request.step < 2:
            return Reply(calls=[("spawn_worker", {"brief": brief}) for brief in rounds[request.step]])
        return Reply("All tests pass.")
    if name == "worker.4":
        return Reply("There was nothing to do.")
    if request.step == 0:
        path = {"worker.1": "test_alpha.py", "worker.5": "answer.txt", "worker.6": "answer.txt"}.get(
            name, name
        )
        return Reply(calls=bash(f"echo {name} > {path}").calls, seconds=1.5 * (path == "answer.txt"))
    refused = name.startswith("worker.2") or name == "worker.3"
    return Reply("blocked by content_filter", status=400) if refused else Reply("Done.")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("troubled")
    with Simulator(troubled) as server:
        file = make_trial(folder, server.url, arms=TWO_ARMS)
        (folder / "tasks/t1/prompt.md").write_text("Add `alpha_one`, `beta_two`, `gamma_3` and `delta_4`.")
        return harness.run_trial(file, folder / "out")


def test_a_run_records_its_workers_retries_conflicts_and_claims(report):
    solo, team = (run.mechanism for run in report.runs)

    assert (team.workers, team.briefs, team.retries, team.failed_briefs) == (8, 6, 2, 1)
    assert (team.conflicts, team.discarded, team.delivery) == (1, 4, "partial")
    assert (team.decisions, team.claimed_success, team.tests_written) == ({"delegate": 2}, True, 1)
    assert team.coordination_tokens == team.roles["supervisor"].tokens
    assert (solo.workers, solo.delivery, solo.claimed_success, solo.identifiers) == (0, "whole", False, None)


def test_identifiers_are_counted_for_each_brief_and_for_all_together(report):
    names = report.runs[1].mechanism.identifiers

    assert (names.stated, names.reached, names.lost) == (4, 2, ["delta_4", "gamma_3"])
    assert sorted(names.share_by_brief.values()) == [0] * 3 + [0.25] * 5
    assert ("in no brief (hint)", '"`gamma_3` and `delta_4`"') in run_facts(report.runs[1].mechanism).rows


def test_an_arms_sum_sets_its_claims_against_its_grades(report):
    team = report.mechanism.arms["supervisor"]
    text = " ".join(harness.render_report(report, full=True).split())

    assert team.amplification == pytest.approx(8 / 6)
    assert (team.success_claims.given, team.success_claims.unresolved) == (1, 1)
    assert "retries 0 2 (1.33 tries/brief)" in text


def test_the_unknown_usage_of_a_discarded_worker_stays_unknown(report):
    discarded = report.runs[1].mechanism.discarded_tokens

    assert (discarded.missing, discarded.total) == (3, None) and discarded.known > 0


def test_the_tokens_of_rivals_that_were_not_picked_equal_the_servers_count(tmp_path):
    arms = '[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "best_of_k"\n'

    def script(request):
        return bash(FIX) if request.step == 0 and request.role == "solo" else Reply("Done. CHOICE: 2")

    with Simulator(script) as server:
        run = harness.run_trial(make_trial(tmp_path, server.url, arms=arms), tmp_path / "out").runs[1]

    losers = [
        call for call in server.served if "supervisor" in call.run and call.agent in ("solo.1", "solo.3")
    ]
    assert run.mechanism.discarded_tokens.total == sum(call.input + call.output for call in losers) > 0
    assert (run.mechanism.workers, run.mechanism.discarded, run.mechanism.delivery) == (3, 2, "whole")


def record_of(folder, events):
    with trial(folder, 1) as written:
        written.run("t0", "team", True, events)
    return as_json(folder)["runs"][0]["mechanism"]


def test_a_roles_time_counts_overlaps_once_and_leaves_out_waiting_for_workers(tmp_path):
    events = [ToolUsed(t=9, agent="lead.1", call_id="c", tool="spawn_worker", output="", seconds=8)]
    for call, (name, began, ended) in enumerate([("lead.1", 0, 1), ("worker.1", 1, 5), ("worker.2", 3, 6)]):
        events += [
            *agent(name),
            CallStarted(call=call, agent=name, role=name[:-2], max_tokens=9),
            CallEnded(t=ended, call=call, seconds=ended - began, usage=Usage(input=1, output=1)),
        ]
    events.append(
        ToolUsed(t=9, agent="worker.2", call_id="d", tool="bash", output="", seconds=2, sandboxed=True)
    )

    roles = record_of(tmp_path, events)["roles"]

    assert {role: use["wall_seconds"]["total"] for role, use in roles.items()} == {"lead": 1, "worker": 7}


def test_a_fork_that_an_arm_made_and_never_merged_is_discarded(tmp_path):
    events = [*agent("a.1", 100), *agent("b.1", 30, first_call=2), Acted(action="merge", workspace="main")]
    events[0].workspace = "kept"
    events[3].workspace = "dropped"
    events[-1].arguments = ["kept"]

    record = record_of(tmp_path, events)

    assert (record["discarded"], record["discarded_tokens"]["total"]) == (1, 30)


@pytest.mark.parametrize(("role", "workers"), [("main", 1), ("unattributed", None)])
def test_what_a_program_does_not_show_on_the_wire_is_unknown(tmp_path, role, workers):
    helper = [AgentStarted(agent="sub.1", role="sub", parent=f"{role}.1"), Asked(agent="sub.1", text="Go.")]

    record = record_of(
        tmp_path, [*agent(f"{role}.1", 50), *helper, Acted(action="program", workspace="main")]
    )

    assert record["workers"] == workers
    assert [record[key] for key in ("retries", "conflicts", "discarded", "decisions")] == [None] * 4
    assert as_json(tmp_path)["mechanism"]["arms"]["team"]["discarded_tokens"]["total"] is None


def test_an_imported_run_has_its_roles_and_review_and_nothing_is_taken_for_zero(tmp_path):
    rows = [{"task": "t", "arm": arm, "tokens": 5, "resolved": False} for arm in ("solo", "team")]
    rows[1]["review_verdict"] = "APPROVE"

    team = as_json(imported(tmp_path, rows))["mechanism"]["arms"]["team"]

    assert team["approvals"] == {"runs": 1, "given": 1, "unresolved": 1, "ungraded": 0}
    assert team["roles"]["team"]["tokens"]["total"] == 5
    assert [key for key, value in team.items() if isinstance(value, dict) and value.get("total") == 0] == []
    assert (team["amplification"], team["decisions"], team["delivery"]) == (None, None, {"unknown": 1})
    assert "Mechanism" not in printed(tmp_path)


def test_a_coder_that_only_calls_in_a_critic_is_not_coordinating(tmp_path):
    critic = agent("coder.1/critic.1", 30, parent="coder.1", first_call=2)
    critic[0].read_only = True
    with trial(tmp_path, 1) as ledger:
        ledger.run("t0", "team", True, agent("coder.1", 100) + critic)

    assert harness.load_report(tmp_path).mechanism.arms["team"].coordination_tokens.total == 30
