"""Delegation on 60 simulated pairs, through the real runtime. With -s it prints its figures.

Arms that are compared on time run in the same pairs, so they meet the same load.
"""

import json
from dataclasses import dataclass
from statistics import mean

import pytest

from support.simulation import simulate
from support.trials import lines

pytestmark = [pytest.mark.real, pytest.mark.timeout(900), pytest.mark.xdist_group("delegation-experiment")]

RATES, TASKS, REPEATS = (0.05, 0.15, 0.30), 6, 10
SUPERVISOR = 'policy = "supervisor"\n'
RETRIES = {"on": SUPERVISOR + "max_retries = 2", "off": SUPERVISOR + "max_retries = 0"}


@dataclass
class Figures:
    resolved: set
    attempts: int
    run_seconds: float
    work_seconds: float
    queue_seconds: float


def measure(out, arm):
    trial = map(json.loads, (out / "trial.jsonl").open())
    graded = [line for line in trial if line["event"] == "graded" and line["arm"] == arm]
    assert len(graded) == 60
    works = lines(out, arm, "work_ended")
    waits = [line["queue_seconds"] for line in lines(out, arm, "delegated") if "queue_seconds" in line]
    figures = Figures(
        resolved={(line["task"], line["repeat"]) for line in graded if line["resolved"]},
        attempts=len(works),
        run_seconds=mean(line["wall_seconds"] for line in lines(out, arm, "run_ended")),
        work_seconds=mean([line["seconds"] for line in works] or [0]),
        queue_seconds=mean(waits or [0]),
    )
    print(out.parent.name, arm, vars(figures) | {"resolved": len(figures.resolved)})
    return figures


def experiment(folder, arms, **options):
    out = simulate(folder, arms, tasks=TASKS, repeats=REPEATS, latency=0.1, **options)
    return {arm: measure(out, arm) for arm in arms}


@pytest.fixture(scope="module")
def at(tmp_path_factory):
    """Each arm's figures, by the workers' failure rate. Workers that do not fail are always right."""
    return {
        rate: experiment(
            tmp_path_factory.mktemp(f"rate-{rate}-"),
            RETRIES,
            parts=1,
            simulation="skill = 1.0",
            tables=f"[faults.worker]\nfailure_rate = {rate}",
        )
        for rate in RATES
    }


def test_a_main_agents_latency_is_apart_from_its_sub_agents(at):
    for arm in (arms["on"] for arms in at.values()):
        assert arm.run_seconds > 1.5 * arm.work_seconds


def test_attempts_are_amplified_and_rise_with_the_failure_rate(at):
    low, middle, high = (at[rate]["on"].attempts for rate in RATES)
    assert 60 < low < middle < high
    assert {at[rate]["off"].attempts for rate in RATES} == {60}


def test_without_retries_success_falls_as_the_failure_rate_rises(at):
    low, middle, high = (at[rate]["off"].resolved for rate in RATES)
    assert low > middle > high  # as sets: common random numbers


def test_one_slot_raises_queue_wait_and_leaves_work_unchanged(tmp_path):
    arms = {"one": SUPERVISOR + "max_workers = 1", "three": SUPERVISOR}
    one, three = experiment(tmp_path, arms, parts=2).values()
    assert one.queue_seconds > 0.4 * one.work_seconds > 10 * three.queue_seconds
    assert one.work_seconds == pytest.approx(three.work_seconds, rel=0.25)
    assert (one.attempts, one.resolved) == (three.attempts, three.resolved)


def test_no_retries_lowers_both_success_and_latency(at):
    on, off = at[RATES[-1]]["on"], at[RATES[-1]]["off"]
    assert off.resolved < on.resolved and off.run_seconds < on.run_seconds


def test_on_tasks_that_cannot_be_split_fan_out_only_adds_time(tmp_path):
    arms = experiment(tmp_path, {"solo": 'policy = "solo"', "supervisor": SUPERVISOR}, parts=1)
    assert arms["supervisor"].resolved == arms["solo"].resolved and 0 < len(arms["solo"].resolved) < 60
    assert arms["supervisor"].run_seconds > arms["solo"].run_seconds
