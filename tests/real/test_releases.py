"""Tasks made from two releases of a real library."""

import json

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import grades, lines, make_trial

pytestmark = pytest.mark.real


def calibrations(out):
    return {
        task["id"]: task["calibration"] for task in json.loads((out / "protocol.json").read_text())["tasks"]
    }


def test_the_real_fix_resolves_a_real_task_in_both_arms(tmp_path, inflection_task):
    fix = bash(f"git apply <<'END'\n{(inflection_task / 'gold.patch').read_text()}END")
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    arms = "".join(f'[arms.{arm}]\npolicy = "{arm}"\n' for arm in ("solo", "supervisor"))
    arms += '[arms.half]\npolicy = "solo"\n'
    # One of the release's two fixes: enough for some of the target tests.
    half = bash(r"""sed -i '/^PLURALS = /a\    (r"(?i)(passer)s?by$", r"\\1sby"),' inflection.py""")
    whole, part = by_role(solo=[fix], supervisor=[spawn], worker=[fix]), by_role(solo=[half])
    with Simulator(lambda request: (part if "/half/" in request.run else whole)(request)) as server:
        harness.run_trial(make_trial(tmp_path, server.url, tasks=0, arms=arms), out := tmp_path / "out")

    calibration = calibrations(out)[inflection_task.name]
    assert (len(calibration["targets"]), len(calibration["kept"])) == (5, 450)
    by_arm = {arm: grade for (_, arm), grade in grades(out).items()}
    assert {arm for arm, grade in by_arm.items() if grade["resolved"]} == {"solo", "supervisor"}
    assert 0 < by_arm["half"]["score"] < 1


@pytest.mark.long
def test_a_release_whose_tests_already_pass_is_ungradeable_and_costs_nothing(tmp_path, release_task):
    release_task("sqlparse", "0.5.2", "0.5.3", source="sqlparse", tests="tests", prompt="Fix the bugs.")
    with Simulator(by_role()) as server:
        harness.run_trial(make_trial(tmp_path, server.url), out := tmp_path / "out")

    calibration = calibrations(out)["sqlparse-0.5.3"]
    assert calibration["status"] == "ungradeable"
    assert "no test goes from failing to passing" in calibration["reason"]
    assert {run["task"] for run in lines(out, event="run_started")} == {"t1"}
