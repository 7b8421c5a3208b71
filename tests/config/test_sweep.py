import re
import shlex

import pytest

from harness.config.trial_file import read_trial_file
from harness.errors import BadInput
from harness.trial.load import load_trial
from support.trials import make_trial, write

URL = "http://127.0.0.1:9/v1"
SOLO = '[arms.solo]\npolicy = "solo"\n'


def trial_with(folder, table, claim="", policy='policy = "supervisor"', model=""):
    return make_trial(folder, URL, arms=f"{SOLO}[arms.team]\n{policy}\n{table}\n", claim=claim, model=model)


def swept(folder, table, **options):
    arms = dict(read_trial_file(trial_with(folder, table, **options)).arms)
    del arms["solo"]
    return arms


def test_each_combination_is_frozen_as_an_arm_that_a_claim_can_name(tmp_path):
    table = "budget.max_steps = 9\nsweep.max_workers = [1, 4]\nsweep.budget.tokens = [1000, 2000]"
    claim = '[claim]\nbaseline = "solo"\ncandidate = "team-tokens-2000-max_workers-4"\n'
    arms = dict(load_trial(trial_with(tmp_path, table, claim)).protocol.arms)
    del arms["solo"]

    assert {name: (arm.budget.tokens, arm.settings["max_workers"]) for name, arm in arms.items()} == {
        "team-tokens-1000-max_workers-1": (1000, 1),
        "team-tokens-1000-max_workers-4": (1000, 4),
        "team-tokens-2000-max_workers-1": (2000, 1),
        "team-tokens-2000-max_workers-4": (2000, 4),
    }
    assert {arm.budget.max_steps for arm in arms.values()} == {9}


@pytest.mark.parametrize(
    ("line", "by_hand"),
    [
        ('sweep.model.name = ["other"]', 'model.name = "other"'),
        ("sweep.model.max_output_tokens = [99]", "model.max_output_tokens = 99"),
        ('sweep.roles.worker.model.name = ["small"]', 'roles.worker.model.name = "small"'),
        ('sweep.roles.worker.tools = [["bash"]]', 'roles.worker.tools = ["bash"]'),
        ('sweep.files."AGENTS.md" = ["long.md"]', 'files."AGENTS.md" = "long.md"'),
        (
            'model.temperature = 1\nsweep.model = [{ name = "b", base_url = "http://127.0.0.1:8/v1" }]',
            'model = { temperature = 1, name = "b", base_url = "http://127.0.0.1:8/v1" }',
        ),
    ],
)
def test_a_swept_value_means_what_it_would_if_it_were_written_out(tmp_path, line, by_hand):
    model = 'api_key_env = "KEY"\nprice = { input = 1, output = 2 }'
    [arm] = swept(tmp_path, line, model=model).values()
    assert arm == swept(tmp_path, by_hand, model=model)["team"]


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ('sweep.model.name = ["org/big:v2", "small"]', ["team-org-big-v2", "team-small"]),
        ("sweep.model.temperature = [0, 0.5]", ["team-temperature-0", "team-temperature-0.5"]),
        ("sweep.follow_ups = [true, false]", ["team-follow_ups-true", "team-follow_ups-false"]),
        (
            'sweep.roles.worker.tools = [["bash", "view_file"], []]',
            ["team-bash+view_file", "team-tools-none"],
        ),
        ('sweep.model = [{ name = "a", temperature = 1 }, {}]', ["team-a", "team-model-none"]),
        ('sweep.model.name = ["a/b", "a b"]', ["team-a-b-1", "team-a-b-2"]),
        (
            "sweep.roles.worker.max_steps = [5]\nsweep.budget.max_steps = [7]",
            ["team-budget.max_steps-7-worker.max_steps-5"],
        ),
        ('sweep.model.headers.token = ["secret", "hidden"]', ["team-token-1", "team-token-2"]),
        ('sweep.model = [{ api_key_command = "echo secret" }]', ["team-model-1"]),
    ],
)
def test_a_name_shows_the_values_but_never_one_that_may_be_secret(tmp_path, line, names):
    assert list(swept(tmp_path, line)) == names


def test_a_name_is_safe_in_a_shell_and_outlasts_more_values_and_another_order(tmp_path):
    start = "Don't `rush`; spend $5 * 2 and check every requirement, then "
    first = f'sweep.roles.worker.instructions = ["{start}stop", "{start}go on"]\nsweep.max_workers = [100]'
    second = (
        f'sweep.max_workers = [1, 100]\nsweep.roles.worker.instructions = ["{start}go on", "{start}stop"]'
    )
    before = swept(tmp_path, first)
    after = swept(tmp_path, second)

    assert len(before) == 2
    assert all(after[name] == arm for name, arm in before.items())
    assert all(shlex.quote(name) == name and len(name) <= 64 for name in after)


def test_the_policy_can_be_swept(tmp_path):
    arms = swept(tmp_path, 'sweep.policy = ["solo", "team"]', policy="")
    assert {name: arm.policy for name, arm in arms.items()} == {"team-solo": "solo", "team-team": "team"}


def test_a_policy_keeps_a_setting_of_its_own_that_is_named_sweep(tmp_path):
    source = "from harness.arms.solo import Solo\nclass Own(Solo):\n    sweep: dict[str, list[int]]\n"
    write(tmp_path, {"own.py": source})
    trial = trial_with(tmp_path, "sweep.depth = [1, 2]", policy='policy = "own.py:Own"')
    assert load_trial(trial).protocol.arms["team"].settings["sweep"] == {"depth": [1, 2]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("sweep = [1, 2]", "sweep should name a setting and list its values"),
        ("sweep = {}", "sweep should name a setting and list its values"),
        ("sweep.max_workers = 2", "sweep.max_workers should be a list of one value or more"),
        ("sweep.budget.tokens = []", "sweep.budget.tokens should be a list of one value or more"),
        ("sweep.max_workers = [2, 2]", "sweep.max_workers lists a value twice"),
        ('sweep."budget.tokens" = [1]', "Write it without the quotes"),
        ("sweep.sweep.max_workers = [1]", "a sweep cannot be swept"),
        ("max_workers = 1\nsweep.max_workers = [2]", "both sets max_workers and sweeps it"),
        ("budget = 1\nsweep.budget.tokens = [2]", "both sets budget and sweeps it"),
        ("sweep.max_worker = [1]", 'has no setting "max_worker". Did you mean "max_workers"?'),
        ("sweep.budget.tokens = [1, 0]", "[arms.team-tokens-0.budget] tokens = 0"),
        ("sweeps.max_workers = [1]", 'Did you mean "sweep"?'),
        ('sweep.model.name = ["a"]\n[arms.team-a]\npolicy = "solo"', "another arm has that name"),
        (
            "\n".join(f"sweep.key{number} = [1, 2]" for number in range(40)),
            "the sweeps make 1,099,511,627,776 arms, and the limit is 64",
        ),
        (
            'sweep.max_workers = [1, 2]\n[claim]\nbaseline = "solo"\ncandidate = "team"',
            "is a sweep. Name one of its arms: team-max_workers-1, team-max_workers-2.",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, table, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load_trial(trial_with(tmp_path, table))
