"""A ledger that a release wrote opens, verifies and replays, and its report keeps every released key."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import harness
from support.trials import lines, pairtrial

RELEASED = Path(__file__).with_name("released")
COMMITTED = Path(__file__).parents[2] / "ledgers"
REPORTS = sorted(RELEASED.glob("reports/*.json"))


def ledger_named(name):
    return COMMITTED / name if (COMMITTED / name).is_dir() else RELEASED / name / "ledger"


def assert_keeps(released, today, at="report"):
    """Later releases may add keys. Floats may differ in their last digits, with the numeric libraries."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in today, f"{at}.{key} is gone"
            assert_keeps(value, today[key], f"{at}.{key}")
    elif isinstance(released, list):
        assert len(today) == len(released), at
        for index, value in enumerate(released):
            assert_keeps(value, today[index], f"{at}[{index}]")
    elif isinstance(released, float):
        assert today == pytest.approx(released, rel=1e-9), at
    else:
        assert today == released, at


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report.stem)
def test_a_released_ledger_gives_the_report_that_it_gave(report):
    today = harness.render_report(harness.load_report(ledger_named(report.stem)), "json")
    assert_keeps(json.loads(report.read_text()), json.loads(today))


@pytest.mark.parametrize(("name", "runs"), [("every-arm", 18), ("stopped-early", 16), ("unfinished", 2)])
def test_a_released_ledger_replays_with_its_arms_driven_again(name, runs):
    digest = json.loads((RELEASED / "reports" / f"{name}.json").read_text())["digest"]
    done = pairtrial("replay", ledger_named(name), "--execute", "--expect", digest)
    assert done.returncode == 0, done.stderr
    assert f"drove {runs} runs again: none diverges" in done.stderr


def test_a_released_trial_is_judged_again_to_the_same_grades(tmp_path):
    ledger = shutil.copytree(RELEASED / "every-arm", tmp_path / "trial") / "ledger"
    before = harness.load_report(ledger)
    after = harness.judge_trial(ledger, again=True)
    assert after.conditions.judgings == 2
    assert [(run.resolved, run.score) for run in after.runs] == [
        (run.resolved, run.score) for run in before.runs
    ]


def test_a_released_trial_is_finished_with_its_agents_as_they_were(tmp_path):
    trial = shutil.copytree(RELEASED / "unfinished", tmp_path / "trial")
    report = harness.run_trial(trial / "trial.toml", trial / "ledger")
    assert (len(report.runs), report.interim) == (6, False)
    harness.replay_trial(trial / "ledger", execute=True)
    # Earlier and later runs are told the same and have the same tools, and nothing new is said to them.
    events = lines(trial / "ledger")
    agents = {(e["role"], e["system"], tuple(e["tools"])) for e in events if e["event"] == "agent_started"}
    assert sorted(role for role, _, _ in agents) == ["solo", "supervisor", "worker"]
    released = {e["event"] for e in lines(RELEASED / "every-arm/ledger")}
    assert {e["event"] for e in events} - released == {"files_changed", "tools_described"}  # for resuming


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("trial.toml", "", ""),
        ("trial.toml", 'policy = "supervisor"', 'policy = "supervisor"\nfollow_ups = true'),
        ("trial.toml", "k = 2", "k = 3"),
        ("own_arm.py", '"Noted."', '"Kept."'),
        ("own_arm.prompts.toml", "Plan", "Design"),
    ],
)
def test_an_upgrade_is_no_change_to_a_released_trial_but_an_edit_is(tmp_path, file, old, new):
    trial = shutil.copytree(RELEASED / "every-arm", tmp_path / "trial")
    (trial / file).write_text((trial / file).read_text().replace(old, new))
    with pytest.raises(harness.BadInput, match="no longer the trial") if old else nullcontext():
        assert harness.dry_run(trial / "trial.toml", trial / "ledger").runs == 0
