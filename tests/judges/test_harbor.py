import pytest

import harness
from support.harbor_tasks import make_harbor_task
from support.trials import write

# The same task with no image, so that the judge is tested without a container.
WITHOUT_IMAGE = """
from harness.tasks.harbor import Harbor

class Bare(Harbor):
    def load(self, path):
        bare = {"image": None, "image_context": None, "files": path / "environment"}
        return [task.model_copy(update=bare) for task in super().load(path)]
"""


@pytest.mark.parametrize(
    ("when_right", "targets"),
    [
        ("echo 1.0 > reward.txt", ["reward"]),
        ("""echo 0 > reward.txt; echo '{"a": 1, "b": 1.0}' > reward.json""", ["a", "b"]),
        ("""echo '{"reward": 1, "seconds": 12}' > reward.json""", ["reward"]),
        ("echo 0.9 > reward.txt", []),
        ("echo inf > reward.txt", []),
        ("""echo 1 > reward.txt; echo '{"reward": "1"}' > reward.json""", []),
        ("echo 1", []),
    ],
)
def test_only_a_full_reward_in_the_reward_file_is_a_pass(tmp_path, when_right, targets):
    script = f"#!/bin/sh\ngrep -qx $WANTED answer.txt || exit\ncd /logs/verifier\n{when_right}\n"
    folder = make_harbor_task(tmp_path / "t", {"tests/test.sh": script})
    write(tmp_path, {"bare.py": WITHOUT_IMAGE})
    (task,) = harness.check_tasks(folder, source=f"{tmp_path}/bare.py:Bare")
    assert task.calibration.targets == targets
    assert task.calibration.status == ("calibrated" if targets else "ungradeable")
