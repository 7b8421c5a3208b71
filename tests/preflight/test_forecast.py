import io
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from harness import BadInput, dry_run
from harness.cli.trial import run
from harness.config.protocol import FrozenArm
from harness.ledger.run_events import CallEnded, RunEnded, Usage
from harness.preflight.forecast import Estimate, Forecast
from harness.progress import Progress
from harness.stats.forecast import time_to_finish
from support.ledgers_by_hand import agent, imported, trial
from support.trials import make_trial

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/costs.py")))
PRICE = "price = { input = 100, output = 100 }"


def planned(tmp_path, tasks=8, **options):
    return make_trial(tmp_path / "plan", "http://127.0.0.1:9/v1", tasks=tasks, **{"model": PRICE} | options)


def pilot(tmp_path, tasks=6, arms=None, usd=0.01, extra_calls=()):
    """Solo takes 1,000 tokens and half an hour on a task, and the supervisor twice both. A call has one price."""
    arms = arms or {"solo": "solo", "supervisor": "supervisor"}
    with trial(
        tmp_path / "pilot", tasks, [], {name: FrozenArm(policy=arms[name]) for name in arms}
    ) as ledger:
        for task in range(tasks):
            for calls, arm in enumerate(arms, 1):
                events = agent(arm, *[1000] * calls, *extra_calls, usd=usd, most=50_000)
                ending = RunEnded(outcome="delivered", wall_seconds=1800.0 * calls, held_seconds=0)
                ledger.run(f"t{task}", arm, True, events, ending=ending)
    return tmp_path / "pilot"


@pytest.mark.parametrize(
    ("seconds", "written"),
    [(2, "2.0 seconds"), (59, "59.0 seconds"), (90, "1.5 minutes"), (5400, "1.5 hours")],
)
def test_a_forecast_gives_its_time_in_a_unit_that_shows_it(seconds, written):
    hours = Estimate(seconds / 3600, seconds / 7200, seconds / 1800)
    assert written in str(Forecast(pilot_tasks=5, tokens=None, cost_usd=None, hours=hours))


def test_the_forecast_is_the_pilots_mean_for_each_run_left(tmp_path, capsys):
    file = planned(tmp_path, top="repeats = 2")
    run(file, dry_run=True, pilot=pilot(tmp_path), as_json=True)
    printed = json.loads(capsys.readouterr().out)
    likely = {name: printed["forecast"][name]["likely"] for name in ("tokens", "cost_usd", "hours")}
    assert likely == pytest.approx({"tokens": 16 * 3000, "cost_usd": 16 * 0.03, "hours": 16 / 4})
    assert printed["forecast"]["cost_usd"]["high"] < printed["max_cost_usd"]

    text = str(dry_run(file, pilot=tmp_path / "pilot"))
    assert "likely 48,000 tokens (48,000 to" in text and "$0.48 ($0.48 to" in text and "4.0 hours" in text
    assert "do not allow for how solo differs" in text and "The pilot is unfinished" in text


@pytest.mark.parametrize("tables", ["", "[race]"])
def test_a_forecast_says_so_if_a_race_may_take_less(tmp_path, tables):
    found = dry_run(planned(tmp_path, tables=tables), pilot=pilot(tmp_path))
    assert ("A trial that stops early takes less" in str(found)) == bool(tables)


def test_no_forecast_passes_the_ceiling(tmp_path):
    found = dry_run(planned(tmp_path, tables="[budget]\ncost_usd = 1"), pilot=pilot(tmp_path, usd=1e6))
    assert found.forecast.cost_usd.low == found.forecast.cost_usd.high == found.max_cost_usd


def test_unknown_spend_is_never_forecast_as_zero(tmp_path):
    found = dry_run(planned(tmp_path), pilot=pilot(tmp_path, usd=None, extra_calls=[None]))
    assert found.forecast.cost_usd is None and "dollars unknown" in str(found.forecast)
    assert found.forecast.tokens.likely == 8 * 3000
    assert found.forecast.tokens.high > 8 * (3000 + 2 * 50_000)


def test_an_arm_with_the_same_policy_stands_in_for_a_new_name(tmp_path):
    found = dry_run(planned(tmp_path), pilot=pilot(tmp_path, arms={"solo": "solo", "boss": "supervisor"}))
    assert found.forecast.tokens.likely == 8 * 3000
    assert "The pilot's boss stands in for supervisor." in found.notes


def test_imported_results_serve_as_a_pilot_for_what_they_hold(tmp_path):
    rows = [{"task": task, "arm": arm, "cost_usd": 0.5} for task in "abc" for arm in ("solo", "supervisor")]
    forecast = dry_run(planned(tmp_path), pilot=imported(tmp_path / "pilot", rows)).forecast
    assert (forecast.cost_usd.likely, forecast.tokens, forecast.hours) == (8, None, None)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"arms": {"solo": "solo"}}, 'no arm named "supervisor"'), ({"tasks": 1}, "needs 2 tasks")],
)
def test_a_pilot_that_cannot_speak_for_the_trial_is_refused(tmp_path, options, words):
    with pytest.raises(BadInput, match=words):
        dry_run(planned(tmp_path, 1), pilot=pilot(tmp_path, **options))


def test_a_pilot_without_a_dry_run_spends_nothing(tmp_path):
    with pytest.raises(BadInput, match="Add --dry-run"):
        run(planned(tmp_path, 1), out=tmp_path / "out", pilot=tmp_path)
    assert not (tmp_path / "out").exists()


def test_the_time_to_finish_allows_for_the_slowest_job():
    assert time_to_finish([1, 3], jobs=10, at_once=1) == 20
    assert time_to_finish([1, 3], jobs=2, at_once=8) == (1 + 3 + 3 + 3) / 4


def test_the_ranges_hold_about_nine_times_in_ten():
    dollars, hours, width = simulation.forecasts_held(simulation.synthetic(0.6), 12, 40, trials=120)
    assert min(dollars, hours) >= 0.87 and width < 3.5


def shown(progress):
    return progress.__rich__().plain


@pytest.mark.parametrize(("usd", "total"), [(0.5, "$5.00"), (None, "1,000 tokens")])
def test_the_progress_line_projects_the_total_from_finished_pairs(usd, total):
    progress = Progress(Console(file=io.StringIO()))
    progress.begin("running", 12, "pairs", done=2)
    call = CallEnded(call=1, seconds=1.0, usage=Usage(input=90, output=10), cost_usd=usd)
    for pair in "abcd":
        progress.spend(call, pair)
    assert "projected" not in shown(progress)
    progress.advance("a")
    assert f"projected total {total}," in shown(progress)

    for _ in range(2):  # A pair under way has cost three times as much, so the mean is double.
        progress.spend(call, "b")
    progress.spend(CallEnded(call=2, seconds=1.0, usage=None), "c")
    assert f"projected total {'$10.00' if usd else '2,000 tokens'} or more," in shown(progress)
    progress.begin("judging", 12, "tasks")
    assert "projected" not in shown(progress)
