import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import harness
from harness.config.trial_file import read_trial_file
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from harness.trial.load import load_trial
from support.trials import CLAIM, FIX, TWO_ARMS, make_trial, pairtrial, write

ROOT = Path(__file__).parents[2]
KINDS = ["trial", "task", "ledger", "protocol"]

MODEL = '[model]\nname = "m"\nbase_url = "http://127.0.0.1:8080/v1"\n'
REST = f'[tasks]\nsuite = "starter"\n{TWO_ARMS}'  # it ends within [arms.supervisor]
TWO_CLAIMS = (
    CLAIM.replace("[claim]", "[[claim]]") + '[[claim]]\nbaseline = "supervisor"\ncandidate = "solo"\n'
)
RIGHT = {
    "no claim": MODEL + REST,
    "one claim": CLAIM + MODEL + REST,
    "two claims": TWO_CLAIMS + MODEL + REST,
    "a short scope": f'{CLAIM}scope = "across"\n{MODEL}{REST}',
    "a simulation with no model": f"[simulation]\n{REST}",
    "part of a model and a budget": f"{MODEL}{REST}model.temperature = 1\nbudget.tokens = 9",
    "part of a role's model": f"{MODEL}{REST}roles.worker.model.stream = false",
    "a policy's setting": f"{MODEL}{REST}max_workers = 2",
    "a sweep": f"{MODEL}{REST}sweep.max_workers = [1, 2]\nsweep.budget.tokens = [9]",
    "a swept policy": f'{MODEL}{REST}[arms.third]\nsweep.policy = ["solo", "team"]',
}
WRONG = {
    "a sweep with no list": f"{MODEL}{REST}sweep.max_workers = 2",
    "no model": REST,
    "a model with no name": MODEL.replace('name = "m"', "") + REST,
    "a misspelt key": f"repeat = 2\n{MODEL}{REST}",
    "a misspelt override": f"{MODEL}{REST}budget.token = 9",
    "a misspelt setting": f"{MODEL}{REST}max_worker = 2",
    "a misspelt selection": MODEL + REST.replace("suite", "samples = 2\nsuite"),
    "a setting of the wrong type": f'{MODEL}{REST}max_workers = "many"',
    "a claim with no baseline": f'[claim]\ncandidate = "solo"\n{MODEL}{REST}',
    "an arm with no policy": f"{MODEL}{REST}[arms.third]",
    "no arm": MODEL + REST.partition("[arms.solo]")[0] + "[arms]\n",
}


def problems(kind, *documents):
    assert documents
    validator = Draft202012Validator(harness.json_schema(kind))
    return [f"{e.json_path}: {e.message}" for document in documents for e in validator.iter_errors(document)]


def toml_files(*patterns):
    return [tomllib.loads(path.read_text()) for pattern in patterns for path in ROOT.glob(pattern)]


@pytest.mark.parametrize("kind", KINDS)
def test_the_published_schema_is_valid_and_current(kind):
    published = json.loads((ROOT / f"docs/schemas/{kind}.json").read_text())
    Draft202012Validator.check_schema(published)
    current = published == json.loads(json.dumps(harness.json_schema(kind)))
    assert current, "docs/schemas/ is out of date. Run: make schemas"


def test_the_defaults_that_an_editor_shows_are_those_that_a_new_trial_gets(tmp_path):
    file = tmp_path / "trial.toml"
    file.write_text(f'[claim]\nbaseline = "solo"\ncandidate = "supervisor"\nstop = "early"\n{MODEL}{REST}')
    trial = read_trial_file(file)
    arm = trial.arms["solo"]
    tables = harness.json_schema("trial")["$defs"]
    for name, table in {"Model": arm.model, "Budget": arm.budget, "Claim": trial.claim[0]}.items():
        keys = tables[name]["properties"]
        shown = {
            key: keys[key]["default"] for key in keys.keys() - {"provider", "stop"} if "default" in keys[key]
        }
        assert shown and shown == {key: getattr(table, key) for key in shown}


def test_an_unknown_schema_is_refused_with_the_nearest():
    with pytest.raises(harness.BadInput, match='Did you mean "task"'):
        harness.json_schema("tasks")


def test_the_command_prints_the_schema():
    assert json.loads(pairtrial("schema", "task").stdout) == harness.json_schema("task")


@pytest.mark.parametrize("text", RIGHT.values(), ids=RIGHT)
def test_the_schema_takes_what_the_loader_takes(tmp_path, text):
    load_trial(write(tmp_path, {"trial.toml": text}) / "trial.toml")
    assert problems("trial", tomllib.loads(text)) == []


@pytest.mark.parametrize("text", WRONG.values(), ids=WRONG)
def test_the_schema_refuses_what_the_loader_refuses(tmp_path, text):
    with pytest.raises(harness.BadInput):
        load_trial(write(tmp_path, {"trial.toml": text}) / "trial.toml")
    assert problems("trial", tomllib.loads(text))


def test_the_projects_own_trial_and_task_files_are_valid():
    trials = [
        table for table in toml_files("examples/**/*.toml", "harness/trial/demo.toml") if "arms" in table
    ]
    assert problems("trial", *trials) == []
    assert problems("task", *toml_files("tasks/starter/*/task.toml")) == []
    assert problems("task", {"test": "true", "timeout": 5})


def test_a_real_trials_protocol_and_lines_are_valid(tmp_path):
    spawn = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    script = by_role(solo=[Reply("Hi.", usage=False)], supervisor=[spawn], worker=[bash(FIX)])
    with Simulator(script) as server:
        harness.run_trial(make_trial(tmp_path, server.url), out := tmp_path / "out")

    assert problems("protocol", json.loads((out / "protocol.json").read_text())) == []
    lines = [json.loads(line) for path in out.rglob("*.jsonl") for line in path.read_bytes().splitlines()]
    assert {"trial_opened", "graded", "call_ended", "delegated"} <= {line["event"] for line in lines}
    assert problems("ledger", *lines) == []
    assert problems("ledger", {key: value for key, value in lines[0].items() if key != "hash"})
    assert problems("ledger", lines[0] | {"event": "unheard_of"})
