"""The settings of `policy = "command"`, and what a program finds in its sandbox."""

import shutil
import sys

import pytest

import harness
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from support.programs import arms, run_programs, texts
from support.trials import make_trial, pairtrial, write

UNUSED = "http://127.0.0.1:9/v1"
IDLE = '[arms.idle]\npolicy = "command"\ncommand = "true"\n'


def test_named_folders_are_read_only_hide_the_tasks_and_are_frozen_as_typed(tmp_path, monkeypatch):
    write(tmp_path, {"trial/near/a": "1", "home/my tools/b": "2", "far/c": "3"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FAR", str(tmp_path / "far"))
    arm = """[arms.a]
        policy = "command"
        folders = { A = "near", B = "~/my tools", C = "${FAR}", TRIAL = "." }
        env.D = "4"
        command = '''
        cat "$A/a" "$B/b" "$C/c"; echo "$D $PAIRTRIAL_MODEL"
        { touch "$A/new" || cat "$TRIAL/tasks/t1/gold.patch" "$TRIAL/out/protocol.json"; } 2>/dev/null
        true'''
    """
    out = run_programs(tmp_path / "trial", UNUSED, arm + IDLE)
    assert texts(out, "a", "acted", "text") == ["1234 scripted\n"]
    assert not (tmp_path / "trial/near/new").exists()
    frozen = (out / "protocol.json").read_text()
    assert "~/my tools" in frozen and str(tmp_path) not in frozen


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('folders.A = "absent"', 'folders.A = "absent" is not a folder'),
        ('folders.A = "trial.toml"', "is not a folder"),
        ('folders.A = ""', "is not a folder"),
        ('folders.A = "$NOT_SET_ANYWHERE/bin"', "export NOT_SET_ANYWHERE="),
        ('folders.A = "~"', "your keys"),
        ('folders."my tool" = "tasks"', "name of an environment variable"),
        ('folders = ["tasks"]', 'folders = { MY_PROGRAM = "'),
        ('env.OPENAI_API_KEY = "x"', "the gateway sets this variable"),
        ('env.A = "\\u0000"', "NUL"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_runs(tmp_path, setting, message):
    trial = make_trial(tmp_path, UNUSED, claim="", arms=f'[arms.solo]\npolicy = "solo"\n{IDLE}{setting}\n')
    with pytest.raises(harness.BadInput) as refusal:
        harness.freeze_trial(trial, tmp_path / "out")
    assert message in str(refusal.value) and "arms.idle" in str(refusal.value)
    assert not (tmp_path / "out/protocol.json").exists()


def only_on_path(folder, *programs):
    """The settings for a sandbox whose PATH has no Python."""
    (folder / "bin").mkdir()
    for program in programs:
        (folder / "bin" / program).symlink_to(shutil.which(program, path="/usr/bin:/bin"))
    return f'folders.BIN = "bin"\nenv.PATH = "{folder}/bin"\n'


def test_perl_serves_as_the_relay_where_there_is_no_python(tmp_path):
    program = "print([call(stream=stream, user='x' * 10**6)[0] for stream in (True, False)])"
    arm = arms(a=program).replace("python ", f"{sys.base_prefix}/bin/python3 ")
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path, server.url, arm + only_on_path(tmp_path, "sh", "perl") + IDLE)
    assert texts(out, "a", "acted", "text") == ["[200, 200]\n"]


def test_a_sandbox_that_cannot_run_the_relay_halts_the_trial_and_is_not_the_arms_failure(tmp_path):
    tables = arms(a="pass") + only_on_path(tmp_path, "sh") + IDLE
    done = pairtrial("run", make_trial(tmp_path, UNUSED, claim="", arms=tables), "--out", tmp_path / "out")
    assert done.returncode == 3 and "needs python3 or perl" in done.stderr
    assert texts(tmp_path / "out", "a", "run_ended", "outcome") == []
