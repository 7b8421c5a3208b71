"""The code of arms, APIs and judges is frozen with the modules that it imports from its own package."""

import json
import sys

import pytest

import harness
from harness.ledger.writer import create_ledger
from harness.simulator.script import bash, by_role
from harness.simulator.server import Simulator
from harness.trial.cluster.payload import TrialPayload
from harness.trial.load import load_trial
from support.formats import in_format_1
from support.trials import FIX, TWO_ARMS, grades, make_trial, write

JUDGE = """
from harness import Findings, Judge

class Own(Judge):
    async def test(self, task, shell):
        return Findings({"check": (await shell.run("sh check.sh", 60)).ok})
"""
LENIENT = JUDGE.replace("sh check.sh", "true")
PACKAGE = {
    "lab/__init__.py": "",
    "lab/arm.py": (
        "import jinja2\nfrom harness import Arm\nfrom .words import PROMPT\n\n"
        "class Own(Arm):\n    async def solve(self, run):\n        import lab.late\n"
    ),
    "lab/words.py": "from lab.deep import base\nPROMPT = base.TEXT\n",
    "lab/words.prompts.toml": 'hello = "Hello."\n',
    "lab/deep/base.py": "TEXT = 'Fix it.'\n",
    "lab/late.py": "",
    "lab/unused.py": "",
    "lab/api.py": (
        "from harness.endpoint.apis.openai_chat import OpenAIChat\nfrom . import wire\n\n"
        "class Own(OpenAIChat): ...\n"
    ),
    "lab/wire.py": "",
    "lab/judge.py": f"from . import rules\n{JUDGE}",
    "lab/rules.py": "",
}


@pytest.fixture
def server():
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        yield server


def forget_package():
    """Leave this process as a new one would find it."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


@pytest.fixture
def packaged(tmp_path, server, monkeypatch):
    """A trial whose arm, API and judge are in a package."""
    monkeypatch.syspath_prepend(write(tmp_path / "code", PACKAGE))
    arms = f'{TWO_ARMS}[arms.own]\npolicy = "lab.arm:Own"\n'
    trial = make_trial(tmp_path, server.url, arms=arms, model='api = "lab.api:Own"')
    write(tmp_path, {"tasks/t1/task.toml": 'test = "true"\njudge = "lab.judge:Own"\n'})
    yield trial
    forget_package()


def events(out, name):
    return [line for line in map(json.loads, (out / "trial.jsonl").open()) if line["event"] == name]


def test_an_edit_to_any_imported_module_is_refused_by_its_name(tmp_path, packaged):
    protocol = json.loads(harness.freeze_trial(packaged, out := tmp_path / "out").read_text())
    imported = {"lab", "lab.arm", "lab.words", "lab.words.prompts.toml", "lab.deep.base", "lab.late"}
    assert protocol["arms"]["own"]["source_modules"].keys() == imported
    for file, named in {
        "lab/deep/base.py": r"arms.own: its code was changed, in lab.deep.base\n",
        "lab/words.prompts.toml": r"arms.own: its code was changed, in lab.words.prompts.toml\n",
        "lab/wire.py": r"API lab.api:Own: its code was changed, in lab.wire\n",
        "lab/rules.py": r"judge lab.judge:Own of 1 task \(t1\) was changed, in lab.rules\n",
    }.items():
        forget_package()
        write(tmp_path / "code", PACKAGE | {file: f"{PACKAGE[file]}# edited\n"})
        with pytest.raises(harness.BadInput, match=named):
            harness.run_trial(packaged, out)
    forget_package()
    write(tmp_path / "code", PACKAGE | {"lab/unused.py": "# edited\n"})
    assert harness.run_trial(packaged, out).arms["own"].runs == 1


def test_a_module_that_is_first_imported_after_an_edit_runs_as_it_was_frozen(tmp_path, packaged, monkeypatch):
    # Keys are checked after the trial is loaded, and before any arm runs.
    edit = {"code/lab/late.py": "EDITED = True\n"}
    monkeypatch.setattr("harness.trial.launch.check_keys", lambda _: write(tmp_path, edit))
    harness.run_trial(packaged, tmp_path / "out")
    assert not hasattr(sys.modules["lab.late"], "EDITED")


def test_a_trial_in_format_1_goes_on_by_the_old_rule(tmp_path, packaged):
    protocol = json.loads(harness.freeze_trial(packaged, tmp_path / "new").read_text())
    create_ledger(out := tmp_path / "out", in_format_1(protocol), {})
    forget_package()
    write(tmp_path, {"code/lab/words.py": "PROMPT = 'Other.'\n"})
    assert harness.run_trial(packaged, out).arms["own"].runs == 1
    assert harness.judge_trial(out, again=True).conditions.judgings == 2
    write(tmp_path, {"tasks/t1/hidden/check.sh": "grep -qx right answer.txt\r\n"})
    with pytest.raises(harness.BadInput, match="only in its line ends"):
        harness.judge_trial(out, again=True)


def test_a_module_edited_since_its_import_is_not_frozen_as_if_it_ran(tmp_path, packaged):
    harness.dry_run(packaged)
    write(tmp_path, {"code/lab/words.py": "PROMPT = 'Other.'\n"})
    with pytest.raises(harness.BadInput, match=r"lab.words was changed after .* restart Python"):
        harness.freeze_trial(packaged, tmp_path / "out")


@pytest.mark.parametrize(("module", "owner"), [("words", r"\[arms.own\]"), ("wire", "the API lab.api:Own")])
def test_a_node_with_another_module_is_refused(tmp_path, packaged, module, owner):
    payload = TrialPayload.pack(load_trial(packaged), "none", tmp_path)
    assert "own" in payload.unpack(tmp_path / "node").arms
    write(tmp_path, {f"code/lab/{module}.py": "PROMPT = 'Other.'\n"})
    with pytest.raises(harness.BadInput, match=f"{owner} is not the driver's, in lab.{module}"):
        payload.unpack(tmp_path / "node")


def trial_with_judge_file(folder, url):
    trial = make_trial(folder, url)
    write(folder / "tasks/t1", {"task.toml": 'test = "true"\njudge = "judge.py:Own"\n', "judge.py": JUDGE})
    return trial


def test_an_edited_judge_grades_only_a_new_pass_and_is_recorded(tmp_path, server, capfd):
    trial, script = trial_with_judge_file(tmp_path, server.url), server.script

    def edit_then_reply(request):
        write(tmp_path, {"tasks/t1/judge.py": LENIENT})
        return script(request)

    server.script = edit_then_reply
    harness.run_trial(trial, out := tmp_path / "out")
    assert grades(out)["t1", "supervisor"]["resolved"] is False

    harness.judge_trial(out, again=True)
    assert grades(out)["t1", "supervisor"]["resolved"] is True
    assert "judge.py:Own of 1 task (t1) was changed" in capfd.readouterr().err
    harness.run_trial(trial, out)
    harness.judge_trial(out, again=True)
    (change,) = events(out, "judge_changed")
    assert (change["tasks"], (out / change["kept_in"]).read_text()) == (["t1"], LENIENT)

    write(out, {change["kept_in"]: JUDGE})
    with pytest.raises(harness.DamagedLedger, match=r"judge\.py: was edited"):
        harness.load_report(out)


def test_one_pass_never_has_two_judges(tmp_path, server):
    harness.run_trial(trial := trial_with_judge_file(tmp_path, server.url), out := tmp_path / "out")
    # The ledger is cut as a crash would leave it, after the first of its two grades.
    lines = (out / "trial.jsonl").read_text().splitlines(keepends=True)
    first_grade = next(number for number, line in enumerate(lines) if '"graded"' in line)
    write(tmp_path, {"out/trial.jsonl": "".join(lines[: first_grade + 1]), "tasks/t1/judge.py": LENIENT})
    for go_on in (lambda: harness.judge_trial(out), lambda: harness.run_trial(trial, out)):
        with pytest.raises(harness.BadInput, match=r"(?s)judge.py:Own .* was changed.*--again"):
            go_on()
    assert len(events(out, "graded")) == 1


def test_an_upgraded_built_in_judge_can_grade_a_finished_trial_again(tmp_path, server, monkeypatch):
    harness.run_trial(trial := make_trial(tmp_path, server.url), out := tmp_path / "out")
    read = harness.plugin_code.read_source
    monkeypatch.setattr("harness.plugin_code._imported", {})
    monkeypatch.setattr(
        "harness.plugin_code.read_source", lambda file: read(file) + b"\n" * (file.name == "exit_code.py")
    )
    harness.run_trial(trial, out)
    assert harness.judge_trial(out, again=True).arms["solo"].runs == 1
    assert [change["judge"] for change in events(out, "judge_changed")] == ["exit_code"]


@pytest.mark.parametrize("edit", [('"check":', '"renamed":'), ("sh check.sh", "false")])
def test_a_changed_judge_that_would_fail_every_run_is_refused(tmp_path, server, edit):
    trial = make_trial(tmp_path, server.url)
    write(tmp_path / "tasks/t1", {"task.toml": 'test = "true"\njudge = "own.py:Own"\n', "own.py": JUDGE})
    before = harness.run_trial(trial, out := tmp_path / "out")
    write(tmp_path / "tasks/t1", {"own.py": JUDGE.replace(*edit)})
    with pytest.raises(harness.BadInput, match="fails the gold patch"):
        harness.judge_trial(out, again=True)
    assert harness.load_report(out).digest == before.digest
