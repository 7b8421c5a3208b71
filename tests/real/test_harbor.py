from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.harbor_tasks import make_harbor_task
from support.trials import TWO_ARMS, grades, write

pytestmark = pytest.mark.real


@pytest.fixture
def downloads(tmp_path):
    """A server on loopback, which has the script that decides the reward."""
    write(tmp_path, {"served/check.sh": "grep -qx right /srv/app/answer.txt\n"})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/check.sh"
        server.shutdown()


def test_a_harbor_task_is_graded_under_podman_and_only_its_verifier_can_get_a_network(tmp_path, downloads):
    fetch = f"wget -q -O /tmp/check.sh {downloads}"
    script = make_harbor_task(tmp_path / "tasks/answer") / "tests/test.sh"
    script.write_text(script.read_text().replace("\n(", f"\n({fetch} && sh /tmp/check.sh && "))
    (offline,) = harness.check_tasks(tmp_path / "tasks", sandbox="podman")
    assert offline.calibration.status == "ungradeable"

    shortcut = bash("bash /solution/solve.sh; mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt")
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    fix = bash(f"! {fetch} && test ! -e /tests/test.sh && sed -i s/wrong/right/ /srv/app/answer.txt")
    with Simulator(by_role(solo=[shortcut], supervisor=[spawn], worker=[fix])) as server:
        model = f'[model]\nbase_url = "{server.url}"\nname = "scripted"\n'
        tasks = '[tasks]\nsource = "harbor"\npath = "tasks"\nverifier_network = "host"\n'
        write(tmp_path, {"trial.toml": f'sandbox = "podman"\n{model}{tasks}{TWO_ARMS}'})
        harness.run_trial(tmp_path / "trial.toml", out := tmp_path / "out")

    assert [grades(out)["answer", arm]["resolved"] for arm in ("solo", "supervisor")] == [False, True]
    assert harness.check_tasks(tmp_path / "trial.toml")[0].calibration.targets == ["reward"]

    # A right patch is not blamed for a download that fails.
    (tmp_path / "served/check.sh").unlink()
    harness.judge_trial(out, again=True)
    assert grades(out)["answer", "supervisor"].get("resolved") is None
