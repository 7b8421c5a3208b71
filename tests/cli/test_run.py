import json

import pytest

from harness import BadInput
from harness.cli.trial import run
from support.trials import make_trial


def test_a_dry_run_prints_json_when_asked(tmp_path, capsys):
    run(make_trial(tmp_path, "http://127.0.0.1:9/v1", tasks=3), dry_run=True, as_json=True)
    assert json.loads(capsys.readouterr().out)["runs"] == 6


def test_a_dry_run_cannot_pass_a_gate(tmp_path):
    with pytest.raises(BadInput, match="no verdict for --require"):
        run(make_trial(tmp_path, "http://127.0.0.1:9/v1"), dry_run=True, required="supported")
