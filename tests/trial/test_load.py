"""Wrong input is refused with its cause before any spend, and a changed trial is a new one."""

import codecs
import json

import pytest

import harness
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from support.trials import make_task, make_trial, pairtrial, write


@pytest.fixture(scope="module")
def server():
    with Simulator(by_role()) as server:
        yield server


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


SUPERVISOR = 'policy = "supervisor"'
WRONG_TRIALS = [
    (
        SUPERVISOR,
        f"{SUPERVISOR}\nmax_worker = 2",
        '[arms.supervisor] has no setting "max_worker". Did you mean "max_workers"?',
    ),
    (
        SUPERVISOR,
        f"{SUPERVISOR}\nmax_workers = 0",
        "[arms.supervisor] max_workers = 0: it should be greater than 0",
    ),
    (SUPERVISOR, f"{SUPERVISOR}\nbudget.token = 5", 'Did you mean "tokens"?'),
    (SUPERVISOR, f"{SUPERVISOR}\nroles.wroker.max_steps = 5", 'has no role "wroker". Did you mean "worker"?'),
    (SUPERVISOR, f'{SUPERVISOR}\nmodel.name = "other"', 'Set cost = "cost_usd"'),
    (SUPERVISOR, f"{SUPERVISOR}\n[faults.wroker]\nfailure_rate = 0.5", 'Did you mean "worker"?'),
    (SUPERVISOR, 'policy = "superviser"', 'is not known. Did you mean "supervisor"?'),
    (SUPERVISOR, 'policy = "mine.py:Mine"', "there is no file"),
    (SUPERVISOR, 'policy = "no_such_module:Mine"', "No module named"),
    (SUPERVISOR, "", '[arms.supervisor] needs "policy"'),
    ("min_effect = 0.1", "min_effect = 10", "write 0.10 for ten points"),
    ("min_effect = 0.1", "min_efect = 0.1", '[claim] has no setting "min_efect". Did you mean "min_effect"?'),
    ("min_effect = 0.1", "min_effect = nan", "min_effect"),
    ("min_effect = 0.1", "min_effect = ", "not valid TOML: Invalid value (at line 5"),
    ('candidate = "supervisor"', 'candidate = "superviser"', 'Did you mean "supervisor"?'),
    ('candidate = "supervisor"', 'candidate = "solo"', "two different arms"),
    ("[claim]", "repeat = 3\n[claim]", 'has no setting "repeat". Did you mean "repeats"?'),
    ("min_effect = 0.1", "repeats = 3", "Move it to the top of the file"),
    ("min_effect = 0.1", 'min_effect = "10%"', "in digits and without quotes"),
    ('candidate = "supervisor"', 'candidate = "SUPERVISOR"', 'Did you mean "supervisor"?'),
    (SUPERVISOR, f'{SUPERVISOR}\nmodel = "other"', "write [arms.supervisor.model], with its settings"),
    ("[arms.solo]", '[arms."one agent"]', '"one agent" cannot name an arm'),
    ("[model]", "[modle]", 'Did you mean "model"?'),
    (
        'name = "scripted"',
        'name = "scripted"\napi_key_env = "PAIRTRIAL_UNSET"',
        "PAIRTRIAL_UNSET, which is not set",
    ),
    ('name = "scripted"', 'name = "scripted"\napi = "openai"', "is not known"),
    ('base_url = "http://', 'base_url = "', "should be a URL"),
    ('path = "tasks"', 'path = "nowhere"', "there is no folder"),
    ('path = "tasks"', 'paht = "tasks"', 'Did you mean "path"?'),
    ('path = "tasks"', 'path = "tasks"\n[budget]\ncost_usd = 1', "cost_usd of arm"),
    ('path = "tasks"', 'path = "tasks"\n[limits]\ntotal_cost_usd = 1', "total_cost_usd is a cap in dollars"),
]


@pytest.mark.parametrize(("old", "new", "cause"), WRONG_TRIALS, ids=[cause for *_, cause in WRONG_TRIALS])
def test_a_wrong_trial_file_is_refused_with_its_cause(server, tmp_path, old, new, cause):
    edit(trial := make_trial(tmp_path, server.url), old, new)
    calls = len(server.served)
    with pytest.raises(harness.BadInput) as refusal:
        harness.run_trial(trial, tmp_path / "out")
    assert cause in str(refusal.value) and "?." not in str(refusal.value)
    assert len(server.served) == calls and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"task.toml": 'tests = "true"'}, 'has no setting "tests". Did you mean "test"?'),
        ({"task.toml": "test = "}, "task.toml: not valid TOML"),
        ({"task.toml": None}, "task.toml: cannot be read"),
        ({"prompt.md": " \n"}, "prompt.md: is empty"),
        ({"prompt.md": b"caf\xe9"}, "line 1 is not UTF-8"),
        ({"repo/answer.txt": None}, "has no starting files"),
    ],
)
def test_a_wrong_task_is_refused_with_its_cause(server, tmp_path, files, cause):
    trial = make_trial(tmp_path, server.url)
    make_task(tmp_path / "tasks/broken", files)
    with pytest.raises(harness.BadInput) as refusal:
        harness.run_trial(trial, tmp_path / "out")
    assert cause in str(refusal.value) and "broken" in str(refusal.value)


@pytest.mark.parametrize("cost", ["tokens", "wall_seconds"])
def test_a_claim_over_different_models_must_be_in_dollars(server, tmp_path, cost):
    edit(
        trial := make_trial(tmp_path, server.url),
        SUPERVISOR,
        f'{SUPERVISOR}\nroles.worker.model.name = "other"',
    )
    edit(trial, "[claim]", f'[claim]\ncost = "{cost}"')
    with pytest.raises(harness.BadInput, match='Set cost = "cost_usd"'):
        harness.run_trial(trial, tmp_path / "out")


def test_a_plug_in_that_imports_its_neighbour_is_told_the_cure(server, tmp_path):
    edit(trial := make_trial(tmp_path, server.url), SUPERVISOR, 'policy = "mine.py:Mine"')
    write(tmp_path, {"mine.py": "import my_neighbour", "my_neighbour.py": ""})
    with pytest.raises(harness.BadInput, match=r"at line 1: .*move that code into it"):
        harness.run_trial(trial, tmp_path / "out")


def test_bad_input_is_exit_2_on_stderr_and_never_repeats_a_pasted_key(server, tmp_path):
    trial = make_trial(tmp_path, server.url, model='api_key_env = "sk-secret-123"')
    done = pairtrial("run", trial, "--out", tmp_path / "out")
    assert (done.returncode, done.stdout) == (2, "")
    assert "api_key_env" in done.stderr and "sk-secret" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_files_saved_on_windows_freeze_to_the_same_protocol(server, tmp_path, mark, encoding):
    trial = make_trial(tmp_path, server.url)
    plain = harness.freeze_trial(trial, tmp_path / "plain").read_bytes()
    for path in (trial, tmp_path / "tasks/t1/task.toml", tmp_path / "tasks/t1/prompt.md"):
        path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode(encoding))
    assert harness.freeze_trial(trial, tmp_path / "windows").read_bytes() == plain


OWN_ARM = "from harness import Arm\n\nclass Idle(Arm):\n    async def solve(self, run):\n        pass\n"


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("trial.toml", "min_effect = 0.1", "min_effect = 0.05", "claims.0.min_effect: 0.1 → 0.05"),
        ("trial.toml", "[arms.solo]", '[arms.third]\npolicy = "solo"\n[arms.solo]', "arms.third: added"),
        (
            "trial.toml",
            "[claim]",
            '[[claim]]\nbaseline = "supervisor"\ncandidate = "solo"\n[[claim]]',
            "claims.1: added",
        ),
        ("trial.toml", "[claim]", "seed = 2\n[claim]", "seed: 1 → 2"),
        (
            "trial.toml",
            SUPERVISOR,
            f"{SUPERVISOR}\nmax_workers = 9",
            "arms.supervisor.settings.max_workers: 3 → 9",
        ),
        ("trial.toml", '"scripted"', '"scripted"\ntemperature = 0.5', "arms.solo.model.temperature"),
        ("trial.toml", '"tasks"', '"tasks"\nexclude = ["t2"]', "task t2 was removed"),
        ("tasks/t1/hidden/check.sh", "grep", "! grep", "task t1 was changed"),
        ("tasks/t1/prompt.md", "right", "correct", "task t1 was changed"),
        ("tasks/t2/repo/answer.txt", "wrong", "worse", "task t2 was changed"),
        ("idle.py", "pass", "return", "arms.idle.source_digest"),
    ],
)
def test_a_changed_trial_is_refused_and_the_change_is_named(server, tmp_path, file, old, new, named):
    write(tmp_path, {"idle.py": OWN_ARM})
    trial = make_trial(tmp_path, server.url, tasks=2, tables='[arms.idle]\npolicy = "idle.py:Idle"\n')
    frozen = harness.freeze_trial(trial, tmp_path / "out").read_bytes()
    edit(tmp_path / file, old, new)
    with pytest.raises(harness.BadInput) as refusal:
        harness.run_trial(trial, tmp_path / "out")
    assert named in str(refusal.value) and "--reuse" in str(refusal.value) and "{" not in str(refusal.value)
    assert (tmp_path / "out/protocol.json").read_bytes() == frozen


def test_the_url_and_the_limits_may_change_and_no_path_of_this_machine_is_frozen(server, tmp_path):
    trial = make_trial(tmp_path, "http://127.0.0.1:1/v1")
    protocol = harness.freeze_trial(trial, tmp_path / "out").read_text()
    make_trial(tmp_path, server.url, tables="[limits]\nconcurrency = 1\n")
    assert harness.run_trial(trial, tmp_path / "out").arms["solo"].runs == 1
    assert str(tmp_path) not in protocol + (tmp_path / "out/trial.jsonl").read_text()
    assert json.loads(protocol)["tasks"][0]["calibration"]["status"] == "calibrated"


def test_an_error_that_quotes_a_file_passes_no_escape_code_to_the_terminal(server, tmp_path):
    trial = make_trial(tmp_path, server.url, top='"\\u001b[2J" = 1')
    done = pairtrial("freeze", trial, "--out", tmp_path / "out")
    assert done.returncode == 2 and "\\x1b[2J" in done.stderr and "\x1b" not in done.stderr
