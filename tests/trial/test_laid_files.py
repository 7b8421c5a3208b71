"""An arm's `files`: laid into its checkouts, frozen, and no part of its patch."""

import pickle

import pytest

import harness
from harness import Arm, BadInput
from harness.checkout.laid_files import LaidFile, lay
from harness.host import SandboxFault
from harness.simulator.script import by_role
from harness.testing import Simulator, bash, try_arm
from harness.trial.cluster.payload import TrialPayload
from harness.trial.load import load_trial
from support.histories import commit
from support.trials import grades, lines, make_trial, write

SOLO = '[arms.solo]\npolicy = "solo"\n'
LAYS = '[arms.lays]\npolicy = "solo"\n'


def test_laid_files_reach_forks_and_prompts_but_no_patch_even_if_edited(tmp_path):
    write(tmp_path, {"long.md": "Be {{ brief }}.\n", "skills/a/run.sh": "echo skilled\n"})
    (tmp_path / "skills/a/run.sh").chmod(0o755)

    class Delegates(Arm):
        async def solve(self, run):
            await run.delegate(["Go."])
            await run.workspace.run("echo more >>AGENTS.md; rm -r .agents")

    look = "git status --short; git stash -uq; git clean -fdq; cat AGENTS.md; .agents/a/run.sh"
    edit = "rm AGENTS.md; mkdir AGENTS.md; touch AGENTS.md/x new; echo >>.agents/a/run.sh"
    files = {"AGENTS.md": str(tmp_path / "long.md"), "./.agents/": str(tmp_path / "skills")}
    result = try_arm(
        Delegates(),
        {"worker": [bash(look), bash(edit)]},
        files={"AGENTS.md": "Old."},
        equipment={"files": files},
    )

    assert result.requests[1].results == ["Be {{ brief }}.\nskilled\n"]
    assert result.requests[0].body["messages"][0]["content"].endswith("Be {{ brief }}.")
    assert result.events("run_ended")[0]["changed"] == ["new"]


def test_a_trial_freezes_the_files_lists_them_and_gives_them_to_programs_and_nodes(tmp_path):
    write(tmp_path, {"long.md": "right\n"})
    laid = 'files."AGENTS.md" = "long.md"\n'
    program = f'[arms.program]\npolicy = "command"\ncommand = "cp AGENTS.md answer.txt"\n{laid}'
    out = tmp_path / "out"
    with Simulator(by_role(solo=[bash("cp AGENTS.md answer.txt")])) as server:
        file = make_trial(tmp_path, server.url, arms=SOLO + LAYS + laid + program, claim="")
        report = harness.run_trial(file, out)

    assert [grades(out)["t1", arm]["resolved"] for arm in ("solo", "lays", "program")] == [False, True, True]
    assert lines(out, "program", "run_ended")[0]["changed"] == ["answer.txt"]
    assert [difference.setting for difference in report.comparisons[0].differences] == ["files.AGENTS.md"]
    sent = pickle.dumps(TrialPayload.pack(load_trial(file), "bubblewrap", out))
    write(tmp_path, {"long.md": "edited\n"})
    with pytest.raises(BadInput, match=r"arms\.lays\.files\.AGENTS\.md"):
        harness.run_trial(file, out)
    (tmp_path / "long.md").unlink()
    assert (
        pickle.loads(sent).unpack(tmp_path / "node").supplies["lays"].files["AGENTS.md"].content == b"right\n"
    )
    harness.replay_trial(out, execute=True)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('files."../a" = "a"', "not inside the checkout"),
        ('files."/a" = "a"', "not inside the checkout"),
        ('files.".GIT/config" = "a"', "not inside the checkout"),
        ('files = { "x" = "a", "x/y" = "a" }', "overlap"),
        ('files.AGENTS.md = "a"', "in quotes"),
        ('files."x" = "missing"', "No such file"),
        ('files."x" = "tasks"', "which is a task's"),
        ('file."x" = "a"', 'Did you mean "files"'),
        ('mcp.docs.comand = "a"', 'Did you mean "command"'),
        ('mcp."a b".command = "a"', "cannot name a server"),
        ('mcp.docs = { command = "a", folders.X = "missing" }', "is not a folder"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(tmp_path, setting, message):
    file = make_trial(
        write(tmp_path, {"a": ""}), "http://127.0.0.1:9/v1", arms=SOLO + LAYS + setting, claim=""
    )
    with pytest.raises(BadInput, match=message):
        load_trial(file)


def test_no_file_is_laid_through_a_link(tmp_path):
    write(tmp_path, {"checkout/kept": "", "outside/kept": ""})
    (tmp_path / "checkout/link").symlink_to(tmp_path / "outside")
    with pytest.raises(SandboxFault, match=r"cannot be laid at link/a.*new output folder"):
        lay({"link/a": LaidFile(b"")}, tmp_path / "checkout", ())
    assert not (tmp_path / "outside/a").exists()


def trial_that_lays(folder, path, source, setup=None):
    """A trial whose second task starts with a link and a folder, from its "files" or from a "commit"."""
    write(folder, {"a": ""})
    file = make_trial(
        folder, "http://127.0.0.1:9/v1", tasks=2, arms=SOLO + LAYS + f'files."{path}" = "a"', claim=""
    )
    repo = write(folder / "tasks/t2/repo", {"folder/own": ""})
    (repo / "link").symlink_to("folder")
    settings = 'test = "sh check.sh"\n' + (f'setup = "{setup}"\n' if setup else "")
    if source == "commit":
        repo = repo.rename(folder / "history")
        settings += f'repo = "{repo}"\ncommit = "{commit(repo, "Start")}"\n'
    write(folder, {"tasks/t2/task.toml": settings})
    return file


@pytest.mark.parametrize("source", ["files", "commit"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("link/a", "link is a link"),
        ("answer.txt/a", "answer.txt is a link or a file"),
        ("folder", "folder is a folder"),
    ],
)
def test_a_clash_with_one_task_is_refused_at_the_freeze(tmp_path, source, path, cause):
    file = trial_that_lays(tmp_path, path, source)
    for _ in ("calibrating", "cached"):
        with pytest.raises(BadInput, match=rf"\[arms.lays\] cannot lay {path} in task t2: {cause}"):
            harness.run_trial(file, tmp_path / "out")
    file.write_text(file.read_text().replace(f'"{path}"', '"folder/own"'))
    harness.freeze_trial(file, tmp_path / "out")


def test_a_clash_that_the_setup_makes_is_refused(tmp_path):
    file = trial_that_lays(tmp_path, "made/a", "files", setup="ln -s folder made")
    for _ in ("calibrating", "cached"):
        with pytest.raises(BadInput, match="cannot lay made/a in task t2"):
            harness.freeze_trial(file, tmp_path / "out")


def test_a_policy_keeps_its_own_settings_named_files_and_mcp(tmp_path):
    source = "from harness import Arm\nclass Own(Arm):\n    files: list[str]\n    mcp: bool\n"
    write(tmp_path, {"own.py": source + "    async def solve(self, run): ...\n"})
    arms = SOLO + '[arms.own]\npolicy = "own.py:Own"\nfiles = ["../a"]\nmcp = true\n'
    arm = load_trial(make_trial(tmp_path, "http://127.0.0.1:9/v1", arms=arms, claim="")).protocol.arms["own"]
    assert (arm.settings, arm.files, arm.mcp) == ({"files": ["../a"], "mcp": True}, {}, {})
