import random

import pytest
from scipy import stats

import harness
from harness.analysis.mechanism.findings import Share
from harness.config.protocol import FrozenArm, FrozenTask
from harness.ledger.run_events import (
    Acted,
    AgentFailed,
    AgentStarted,
    Asked,
    Decided,
    Delegated,
    Turn,
    WorkEnded,
)
from harness.stats.p_values import fisher_p
from support.ledgers_by_hand import agent, as_json, imported, printed, trial
from support.simulation import simulate

NAMES = ["name_a", "name_b", "name_c", "name_d", "name_e"]
SETTINGS = {"share_task": False, "max_retries": 1, "max_workers": 3, "worker_timeout_seconds": 60.0}
ARMS = {"solo": FrozenArm(policy="solo"), "team": FrozenArm(policy="team", settings=SETTINGS)}
APPROVE = Decided(kind="review", choice="approve")


def team(*more, told=5, says="Here it is.", lead=1):
    events = [*agent("lead.1", lead), *agent("w.1", 99, parent="lead.1", first_call=2)]
    events[-1].reply = Turn(text=says)
    return [*events, Asked(agent="w.1", text=" ".join(NAMES[:told])), *more]


def tries(*statuses):
    return [
        WorkEnded(delegation="d", brief=0, attempt=attempt, agent="w.1", status=status, seconds=1)
        for attempt, status in enumerate(statuses, 1)
    ]


def findings(folder, runs, solo=100, **options):
    """Each of `runs` is solo's grade, team's grade, team's events and perhaps its outcome."""
    tasks = [FrozenTask(id=f"t{n}", prompt=f"Add {', '.join(NAMES)}.") for n in range(len(runs))]
    with trial(folder, tasks, arms=ARMS) as written:
        for task, (theirs, ours, events, *outcome) in zip(tasks, runs, strict=True):
            written.run(task.id, "solo", theirs, solo)
            written.run(task.id, "team", ours, events, outcome=[*outcome, "delivered"][0])
    return harness.load_report(folder, **options).mechanism.findings


def causes(*arguments, **options):
    return [finding.cause for finding in findings(*arguments, **options)]


def lost(times, *run):
    return [(True, False, *run)] * times


def held(times, *run):
    return [(True, True, *run)] * times


DROPPED = [
    AgentStarted(agent="w.2", role="w", workspace="w.2"),
    Delegated(delegation="d", state="done", discarded=["w.2"]),
]
PLANTED = {
    "lost_requirements": [team(told=4)],
    "lax_review": [team(APPROVE)],
    "merge_conflicts": [team(Acted(action="merge", workspace="main", paths=["a.py"]), *DROPPED)],
    "discarded_work": [team(*DROPPED)],
    "worker_timeouts": [team(*tries("timed_out")), "no_winner"],
    "failed_workers": [team(*tries("failed", "failed", "failed"), says="Done.")],
    "retry_storms": [team(*tries("failed", "failed", "returned"))],
    "step_limit": [team(AgentFailed(agent="w.1", outcome="step_limit"))],
    "nothing_delivered": [team(), "no_winner"],
} | {outcome: [team(), outcome] for outcome in ("budget_exhausted", "timed_out", "stalled", "crashed")}


@pytest.mark.parametrize("cause", PLANTED)
def test_a_cause_in_the_lost_pairs_alone_is_named_and_its_consequences_are_not(tmp_path, cause):
    assert causes(tmp_path, lost(4, *PLANTED[cause]) + held(4, team())) == [cause]


def test_a_finding_is_a_sentence_with_its_denominators_its_label_and_a_command(tmp_path):
    both_failed = [(False, False, team(told=0))] * 3
    findings(tmp_path, lost(5, team(told=4)) + lost(1, team()) + held(8, team()) + both_failed)

    assert (
        "hint In 5 of the 6 pairs that team lost to solo, no brief seems to carry some of the task's words, "
        'against 0 of 8 that it did not lose. - t0: "name_e" '
    ) in printed(tmp_path)
    tried = "--arm team --try share_task=true"
    assert f"1 more pair pairtrial why {tmp_path} --out {tmp_path}-why-team-share_task {tried}" in printed(
        tmp_path
    )
    assert as_json(tmp_path)["mechanism"]["findings"][0]["command"] == f"pairtrial why DIR --out NEW {tried}"


@pytest.mark.parametrize(
    "runs",
    [
        lost(6, team(told=4)) + held(6, team(told=4)),
        lost(6, team(told=4)) + held(1, team(told=4)),
        lost(1, team(told=0)) + held(30, team()),
        lost(2, team(APPROVE)) + lost(3, team()) + held(30, team(APPROVE)),
        lost(6, team(says="Done.")) + held(9, team()),
        held(9, team(APPROVE, told=0)),
        [(True, None, team(), "crashed")] * 5 + held(5, team()),
    ],
)
def test_no_cause_is_named_when_nothing_stands_out(tmp_path, runs):
    assert causes(tmp_path, runs) == []


def test_an_arm_that_lost_every_pair_is_set_against_the_runs_that_beat_it(tmp_path):
    [finding] = findings(tmp_path, lost(3, team(told=2)))

    assert "against 0 of 3 runs of solo in those pairs" in finding.sentence


def test_a_reviewer_is_not_blamed_for_requirements_that_were_lost_before_it(tmp_path):
    runs = lost(5, team(APPROVE, told=2)) + held(6, team(APPROVE))

    assert causes(tmp_path / "one", runs) == ["lost_requirements"]
    assert causes(tmp_path / "two", runs + lost(3, team(APPROVE))) == ["lost_requirements", "lax_review"]


def test_a_reviewer_that_passes_all_failing_work_is_named_though_no_pair_was_lost(tmp_path):
    approved = team(APPROVE)
    sent_back = team(Decided(kind="review", choice="changes"))

    [finding] = findings(tmp_path / "lax", [(False, False, approved)] * 4 + held(4, approved))

    assert "the reviewer of team approved 4 of the 4 runs it saw that failed" in finding.sentence
    assert causes(tmp_path / "fair", [(False, False, approved), (False, False, sent_back)] * 4) == []
    assert causes(tmp_path / "untold", [(False, False, team(APPROVE, told=4))] * 4) == []


def test_failed_workers_are_named_where_only_the_failures_that_were_never_mended_matter(tmp_path):
    failed = team(*tries("failed"))

    assert causes(tmp_path, lost(4, failed, "no_winner") + held(4, failed)) == ["failed_workers"]


def test_the_three_that_explain_most_pairs_come_first_whichever_arm_is_the_baseline(tmp_path):
    runs = held(60, team())
    for times, cause in ((6, "crashed"), (8, "merge_conflicts"), (7, "lost_requirements"), (6, "stalled")):
        runs += lost(times, *PLANTED[cause])

    found = findings(tmp_path, runs)

    assert [finding.cause for finding in found] == ["merge_conflicts", "lost_requirements", "stalled"]
    assert harness.load_report(tmp_path, baseline="team", candidate="solo").mechanism.findings == found


def test_coordination_is_named_when_it_takes_most_of_the_extra_tokens(tmp_path):
    [finding] = findings(tmp_path / "dear", held(4, team(lead=101)))

    assert "team used 400 more tokens than solo over 4 pairs, and 404 of its 800 went to" in finding.sentence
    assert causes(tmp_path / "cheap", held(4, team(lead=11))) == []
    assert causes(tmp_path / "unknown", held(4, team(lead=101)) + held(1, team(lead=None))) == []


def test_imported_reviews_give_a_finding_but_no_setting(tmp_path):
    rows = [{"task": f"t{n}", "arm": "solo", "resolved": True} for n in range(8)]
    rows += [
        {"task": f"t{n}", "arm": "team", "resolved": n < 4, "review_verdict": "approve"} for n in range(8)
    ]

    [finding] = harness.load_report(imported(tmp_path, rows)).mechanism.findings

    assert (finding.cause, finding.lost, finding.remedy) == ("lax_review", Share(4, 4), None)


def test_troubles_that_have_no_bearing_on_the_grade_are_seldom_named(tmp_path):
    luck = random.Random(1)
    troubles = [PLANTED[cause] for cause in ("lost_requirements", "crashed")]
    trials = [
        [(luck.random() < 0.7, luck.random() < 0.5, *luck.choice([*troubles, [team()]])) for _ in range(20)]
        for _ in range(20)
    ]

    assert sum(bool(causes(tmp_path / str(n), runs)) for n, runs in enumerate(trials)) <= 3


@pytest.mark.parametrize("table", [(3, 0, 0, 3), (5, 1, 2, 6), (0, 4, 3, 1), (900, 1100, 1250, 1750)])
def test_the_sieve_is_scipys_fisher_test(table):
    a, b, c, d = table
    expected = stats.fisher_exact([[a, b], [c, d]], alternative="greater").pvalue

    assert fisher_p(a, a + b, c, c + d) == pytest.approx(expected)


def test_a_simulated_team_whose_reviewer_never_saw_the_lost_requirements_is_told_to_share_the_task(tmp_path):
    arms = {"solo": 'policy = "solo"', "team": 'policy = "team"\nreviewer_sees_task = false'}
    out = simulate(tmp_path, arms, tasks=5, parts=3, simulation="skill = 1.0\nbrief_loss = 0.6")

    first, *rest = harness.load_report(out).mechanism.findings

    assert (first.cause, first.remedy) == ("lost_requirements", "share_task = true")
    assert not any(finding.lost for finding in rest)
