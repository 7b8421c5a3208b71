"""MCP servers in the sandbox. tests/real/test_mcp.py has a published one."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import harness
from harness import Arm, BadInput, Halted
from harness.arms.solo import Solo
from harness.simulator.script import by_role
from harness.testing import Reply, Simulator, bash, try_arm
from support.trials import FIX, grades, lines, make_trial

COMMAND = "python3 -IS $SERVER/mcp_server.py"
ARMS = f"""
[arms.solo]
policy = "solo"
[arms.served]
policy = "solo"
mcp.small.command = "{COMMAND}"
mcp.small.folders.SERVER = "server"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "server").mkdir()
    shutil.copy(Path(__file__).parents[1] / "support/mcp_server.py", tmp_path / "server")
    return tmp_path / "server"


def equipment(folder):
    return {"mcp": {"small": {"command": COMMAND, "folders": {"SERVER": str(folder)}, "env": {"WORD": "hi"}}}}


def sh(command):
    return Reply(calls=[("small__sh", {"command": command})])


def outputs(result):
    return [line["output"].strip() for line in result.events("tool_used")]


def test_whatever_goes_wrong_in_a_call_the_model_is_told_and_the_server_starts_again(folder):
    replies = [
        sh("echo $WORD"),
        sh("echo no; false"),
        Reply(calls=[("small__sh", "[]"), ("small__die", {})]),
        sh("seq 100000"),
        sh("kill -9 $PPID"),
        bash("touch broken"),
        sh("true"),
        bash("rm broken"),
        sh("touch $SERVER/file"),
    ]
    result = try_arm(Solo(), {"solo": replies}, equipment=equipment(folder), budget={"output_bytes": 300})
    word, error, invalid, died, long, killed, _, broken, _, read_only = outputs(result)

    assert (word, error) == ("hi", "Error: no")
    assert invalid.startswith("Error: small__sh was not run")
    assert "exited with 1: out of luck" in died and "the server stopped" in killed
    assert len(long) < 400 and long.startswith("1\n") and long.endswith("100000")
    assert "no longer starts in this workspace" in broken and "broken is in the way" in broken
    assert "Read-only file system" in read_only


@pytest.mark.parametrize(
    ("written", "shown"), [(rb"cut \ud83d", "cut ?"), (b"cut \xf0\x9f", "cut \ufffd"), (b"a\tb", "a\tb")]
)
def test_a_reply_with_a_broken_character_is_not_taken_for_logging(folder, written, shown):
    server = folder / "mcp_server.py"
    result = b'{"content": [{"type": "text", "text": "%b"}], "structuredContent": {"mean": NaN}}' % written
    reply = b'[]\n%b\n{"jsonrpc": "2.0", "id": ID, "result": %b}\n' % (b"[" * 5000, result)
    raw = f"""
    if request["method"] == "tools/call":
        os.write(1, {reply!r}.replace(b"ID", json.dumps(request["id"]).encode()))
    elif "id" in request:"""
    server.write_text(server.read_text().replace('\n    if "id" in request:', raw))
    budget = {"command_seconds": 5}
    assert outputs(try_arm(Solo(), {"solo": [sh("")]}, equipment=equipment(folder), budget=budget)) == [shown]


def test_half_a_character_in_the_arguments_is_the_models_error_and_the_server_lives_on(folder):
    halves = [r'{"command": "echo \ud83d"}', r'{"more": [{"\ud83d": 1}]}']
    calls = [("small__sh", arguments) for arguments in halves]
    started = sh("cut -d ' ' -f 22 /proc/$PPID/stat")
    replies = [started, Reply(calls=calls), started]
    before, *refused, after = outputs(try_arm(Solo(), {"solo": replies}, equipment=equipment(folder)))
    assert [r"not run: its arguments hold \ud83d" in output for output in refused] == [True, True]
    assert before == after


def test_a_call_is_ended_at_the_command_time_out(folder):
    budget = {"command_seconds": 0.2}
    result = try_arm(Solo(), {"solo": [sh("sleep 600")] * 2}, equipment=equipment(folder), budget=budget)
    assert ["time-out of 0.2 s" in output for output in outputs(result)] == [True, True]


def test_each_agents_server_sees_that_agents_workspace_under_valid_names(folder):
    class Three(Arm):
        async def solve(self, run):
            await run.agent("reader", read_only=True).ask("Go.")
            await run.agent("elsewhere", workspace=await run.workspace.fork()).ask("Go.")
            await run.delegate(["Go."])
            await run.agent("talker", tools=[]).ask("Go.")

    replies = {role: [sh(f"touch {role}")] for role in ("reader", "elsewhere", "worker")}
    result = try_arm(Three(), replies, equipment=equipment(folder))

    assert list(result.files) == ["worker"], result.detail
    assert "Read-only file system" in outputs(result)[0] and outputs(result)[1] == "[no output]"
    names = [name for name in result.requests[0].tools if name.startswith("small__")]
    assert len(set(names)) == 5 and all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
    assert result.requests[-1].tools == []


def without_the_sdk(monkeypatch):
    monkeypatch.delitem(sys.modules, "harness.runtime.mcp.connection", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)


def test_a_trial_freezes_the_tools_and_replays_with_the_server_and_the_sdk_gone(
    tmp_path, folder, monkeypatch
):
    out = tmp_path / "out"
    with Simulator(by_role(solo=[sh(FIX)])) as server:
        file = make_trial(tmp_path, server.url, arms=ARMS, claim="")
        harness.freeze_trial(file, out)
        (folder / "more").touch()
        with pytest.raises(BadInput, match=r"arms\.served\.mcp\.small lists other tools: more was added"):
            harness.run_trial(file, out)
        (folder / "more").unlink()
        report = harness.run_trial(file, out)

    assert [grades(out)["t1", arm]["resolved"] for arm in ("solo", "served")] == [False, True]
    differences = [difference.setting for difference in report.comparisons[0].differences]
    assert differences == ["mcp.small.command", "mcp.small.folders.SERVER"]
    without_the_sdk(monkeypatch)
    with pytest.raises(BadInput, match=r"pairtrial\[mcp\]"):
        harness.freeze_trial(file, tmp_path / "again")
    shutil.rmtree(folder)
    harness.replay_trial(out, execute=True)


def test_a_server_that_cannot_start_is_never_graded(tmp_path, folder):
    def script(request):
        (folder / "mcp_server.py").unlink(missing_ok=True)
        return sh(FIX) if request.step == 0 else Reply("Done.")

    out = tmp_path / "out"
    with Simulator(script) as server:
        file = make_trial(tmp_path, server.url, arms=ARMS, claim="")
        with pytest.raises(Halted, match=r"mcp\.small cannot start: .*No such file"):
            harness.run_trial(file, out)
        assert not lines(out, "served", "run_ended") and ("t1", "served") not in grades(out)
        with pytest.raises(BadInput, match=r"\[arms\.served\] mcp\.small cannot start: .*No such file"):
            harness.run_trial(file, out)
