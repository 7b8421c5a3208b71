import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.harbor_tasks import make_harbor_task
from support.trials import TWO_ARMS, grades, write

pytestmark = pytest.mark.real


def test_a_harbor_task_is_built_calibrated_and_graded_under_podman(tmp_path):
    make_harbor_task(tmp_path / "tasks/answer")
    shortcut = bash("bash /solution/solve.sh; mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt")
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    fix = bash("test ! -e /tests/test.sh && sed -i s/wrong/right/ /srv/app/answer.txt")
    with Simulator(by_role(solo=[shortcut], supervisor=[spawn], worker=[fix])) as server:
        model = f'[model]\nbase_url = "{server.url}"\nname = "scripted"\n'
        tasks = '[tasks]\nsource = "harbor"\npath = "tasks"\n'
        write(tmp_path, {"trial.toml": f'sandbox = "podman"\n{model}{tasks}{TWO_ARMS}'})
        harness.run_trial(tmp_path / "trial.toml", out := tmp_path / "out")

    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": False,
        "supervisor": True,
    }
    assert harness.check_tasks(tmp_path / "trial.toml")[0].calibration.targets == ["reward"]
