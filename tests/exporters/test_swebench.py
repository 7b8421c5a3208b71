import json
import subprocess

import harness
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import make_trial


def test_each_arm_and_repeat_has_a_file_with_every_task_once_and_patches_that_apply(tmp_path):
    with Simulator(by_role(solo=[bash(r"printf 'caf\303\251\r\n' > answer.txt")], supervisor=[])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, tasks=2, top="repeats = 2"), tmp_path / "out")

    files = harness.export_trial(tmp_path / "out", "swebench", tmp_path / "predictions")

    rows = {file.stem: [json.loads(line) for line in file.open()] for file in files}
    # The trial has no [simulation]. It is the replies that say that they are simulated.
    assert list(rows) == [f"simulated.{arm}.{repeat}" for arm in ("solo", "supervisor") for repeat in (1, 2)]
    for name, predictions in rows.items():
        assert [(row["instance_id"], row["model_name_or_path"]) for row in predictions] == [
            ("t1", name),
            ("t2", name),
        ]
    assert rows["simulated.supervisor.1"][0]["model_patch"] == ""
    start = tmp_path / "tasks/t1/repo"
    subprocess.run(
        ["git", "apply"], cwd=start, input=rows["simulated.solo.2"][0]["model_patch"].encode(), check=True
    )
    assert (start / "answer.txt").read_bytes() == "café\r\n".encode()
