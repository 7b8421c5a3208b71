import json
import subprocess

import harness
from harness.exporters.swebench import write_predictions
from harness.ledger.reader import read_ledger
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from support.trials import make_trial


def test_each_arm_and_repeat_has_a_file_with_every_task_once_and_patches_that_apply(tmp_path):
    with Simulator(by_role(solo=[bash(r"printf 'caf\303\251\r\n' > answer.txt")], supervisor=[])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, tasks=2, top="repeats = 2"), tmp_path / "out")

    files = write_predictions(read_ledger(tmp_path / "out"), tmp_path / "predictions")

    rows = {file.stem: [json.loads(line) for line in file.open()] for file in files}
    assert list(rows) == ["solo.1", "solo.2", "supervisor.1", "supervisor.2"]
    for name, predictions in rows.items():
        assert [(row["instance_id"], row["model_name_or_path"]) for row in predictions] == [
            ("t1", name),
            ("t2", name),
        ]
    assert rows["supervisor.1"][0]["model_patch"] == ""
    start = tmp_path / "tasks/t1/repo"
    subprocess.run(["git", "apply"], cwd=start, input=rows["solo.2"][0]["model_patch"].encode(), check=True)
    assert (start / "answer.txt").read_bytes() == "café\r\n".encode()
