import json
import re
import tomllib

import jsonschema
import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, TWO_ARMS, grades, make_task, make_trial, pairtrial

PRICE = "price = { input = 2.0, output = 10.0 }"


@pytest.fixture
def server():
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        yield server


def test_a_new_trial_file_runs_as_it_is(tmp_path, server):
    make_task(tmp_path / "my tasks/t1")
    options = ["--base-url", server.url, "--model", "scripted", "--tasks", "my tasks"]
    done = pairtrial("init", "trials/first.toml", *options, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "trials/first.toml\n")

    harness.run_trial(tmp_path / "trials/first.toml", out := tmp_path / "out")
    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": True,
        "supervisor": False,
    }


def test_the_default_file_names_a_schema_that_it_fits_with_every_hint_taken(tmp_path):
    text = (path := harness.init_trial(tmp_path / "trial.toml")).read_text()
    assert harness.dry_run(path).runs == 24
    schema = json.loads((tmp_path / text.splitlines()[0].removeprefix("#:schema ")).read_text())
    jsonschema.validate(tomllib.loads(text), schema)

    path.write_text(hinted := re.sub(r"^# (\w+ = )", r"\1", text, flags=re.MULTILINE))
    jsonschema.validate(tomllib.loads(hinted), schema)
    assert harness.dry_run(path).runs == 8


@pytest.mark.parametrize("name", ['a"b\\c', "two\nlines\x7f", "modèle 🦙", "{{ seed }}"])
def test_any_model_name_is_written_as_it_was_given(tmp_path, name):
    path = harness.init_trial(tmp_path / "trial.toml", model=name)
    assert tomllib.loads(path.read_text())["model"]["name"] == name


def test_anthropics_url_chooses_its_api(tmp_path):
    path = harness.init_trial(tmp_path / "trial.toml", base_url="https://api.anthropic.com/v1")
    assert tomllib.loads(path.read_text())["model"]["api"] == "anthropic"


def test_init_overwrites_nothing(tmp_path):
    mine = [tmp_path / "trial.toml", tmp_path / "trial.schema.json"]
    for path in mine:
        path.write_text("mine")
    refused = pairtrial("init", cwd=tmp_path)
    assert refused.returncode == 2 and "trial.toml: exists already" in refused.stderr
    harness.init_trial(tmp_path / "other.toml")
    assert [path.read_text() for path in mine] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"base_url": "localhost"}, "should be a URL"),
        ({"api": "antropic"}, 'Did you mean "anthropic"'),
        ({"api_key_env": "sk-pasted-key"}, "not hold the key"),
        ({"tasks": "nowhere"}, "no such folder"),
        ({"model": "\udcff"}, "trial.toml"),
    ],
)
def test_a_wrong_option_is_refused_and_nothing_is_written(tmp_path, option, cause):
    with pytest.raises(harness.BadInput, match=cause) as refusal:
        harness.init_trial(tmp_path / "trial.toml", **option)
    assert "sk-pasted-key" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_counts_the_runs_and_neither_spends_nor_writes(tmp_path, server):
    trial_file = make_trial(tmp_path, server.url, tasks=3, top="repeats = 2")
    before = sorted(tmp_path.rglob("*"))
    plan = harness.dry_run(trial_file, tmp_path / "out")

    # Each run: the default budget, then one call of the widest context and the default output cap.
    tokens = 12 * (5_000_000 + 1_048_576 + 32_000)
    assert str(plan).startswith(f"12 runs, at most {tokens:,} tokens, dollars unknown\n")
    assert plan.max_cost_usd is None
    assert (server.served, sorted(tmp_path.rglob("*"))) == ([], before)


def test_dollars_follow_each_arms_dearest_model_and_its_dollar_budget(tmp_path, server):
    arms = f"""
        {TWO_ARMS}roles.worker.model.price = {{ input = 4.0, output = 20.0 }}
        [arms.capped]
        policy = "solo"
        budget.cost_usd = 1.0
    """
    plan = harness.dry_run(make_trial(tmp_path, server.url, model=PRICE, arms=arms))

    last_call = (1_048_576 * 2 + 32_000 * 10) / 1e6
    expected = {"solo": 50 + last_call, "supervisor": 2 * (50 + last_call), "capped": 1 + last_call}
    assert {name: arm.max_cost_usd for name, arm in plan.arms.items()} == pytest.approx(expected)
    assert f"${sum(expected.values()):,.2f}" in str(plan).splitlines()[0]


def test_one_unpriced_arm_makes_the_total_unknown(tmp_path, server):
    plan = harness.dry_run(make_trial(tmp_path, server.url, arms=f"{TWO_ARMS}model.{PRICE}"))
    assert plan.arms["supervisor"].max_cost_usd > 0
    assert plan.max_cost_usd is None


@pytest.mark.parametrize("budget", [1, 30_000])
def test_agents_that_never_stop_overrun_their_budget_but_not_the_dry_runs_figure(tmp_path, budget):
    def endless(request):
        spawn = Reply(calls=[("spawn_worker", {"brief": "Go on."})] * 3)
        return spawn if request.role == "supervisor" else bash("seq 100000")

    with Simulator(endless) as server:
        model, tables = f"{PRICE}\nmax_output_tokens = 100", f"[budget]\ntokens = {budget}"
        trial_file = make_trial(tmp_path, server.url, model=model, tables=tables)
        plan = harness.dry_run(trial_file)
        harness.run_trial(trial_file, tmp_path / "out")

    assert 2 * budget < sum(server.tokens_by_role().values()) <= plan.max_tokens
    assert sum(call.input * 2 + call.output * 10 for call in server.served) / 1e6 <= plan.max_cost_usd


def test_only_pending_runs_count_once_the_trial_is_frozen(tmp_path, server):
    trial_file, out = make_trial(tmp_path, server.url, tasks=2), tmp_path / "out"
    make_task(tmp_path / "tasks/ungradeable", {"hidden/check.sh": "true"})
    assert harness.dry_run(trial_file, out).runs == 6
    harness.freeze_trial(trial_file, out)
    assert harness.dry_run(trial_file, out).runs == 4
    harness.run_trial(trial_file, out)
    assert str(harness.dry_run(trial_file, out)).startswith("0 runs, at most 0 tokens")

    trial_file.write_text(f"seed = 2\n{trial_file.read_text()}")
    with pytest.raises(harness.BadInput, match="seed: 1 → 2"):
        harness.dry_run(trial_file, out)
