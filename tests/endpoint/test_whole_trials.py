"""Whole trials, as a user runs them, against a server that keeps its own count."""

import json
import os
from pathlib import Path

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.canned import converse, whole
from support.programs import spend_by_role
from support.trials import FIX, grades, lines, make_trial, pairtrial

TEAM = by_role(
    solo=[bash(FIX)], supervisor=[Reply(calls=[("spawn_worker", {"brief": "Fix it."})])], worker=[bash(FIX)]
)


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_each_api_solves_a_task_with_the_servers_own_count_by_role(tmp_path, api):
    with Simulator(TEAM) as server:
        harness.run_trial(make_trial(tmp_path, server.url, model=f'api = "{api}"'), tmp_path / "o")
    assert [grade["resolved"] for grade in grades(tmp_path / "o").values()] == [True, True]
    assert spend_by_role(tmp_path / "o") == server.tokens_by_role()


def test_a_bad_key_halts_with_runs_pending_and_no_secret_is_ever_stored(tmp_path):
    secrets = {"TEST_KEY": "sk-dummy-0123456789", "TEST_TOKEN": "dummy-token"}
    model = 'api_key_env = "TEST_KEY"\nheaders = { X-Other = "${TEST_TOKEN}" }\ntool_calling = "text"'
    call = json.dumps({"name": "bash", "arguments": {"command": FIX}})
    with Simulator(lambda request: Reply(f"refused: {dict(request.headers)}", status=401)) as server:
        arguments = (
            "run",
            make_trial(tmp_path, f"{server.url}?key=dummy-query", model=model),
            "--out",
            tmp_path / "o",
        )
        halted = pairtrial(*arguments, env=os.environ | secrets)
        server.script = lambda request: Reply("Done." if request.step else f"<tool_call>{call}</tool_call>")
        resumed = pairtrial(*arguments, env=os.environ | secrets)
    assert (halted.returncode, resumed.returncode) == (3, 0), halted.stderr + resumed.stderr
    assert "2 runs pending" in halted.stderr and "Bearer [key]" in halted.stderr
    assert grades(tmp_path / "o")["t1", "solo"]["resolved"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "o").rglob("*") if path.is_file())
    assert b"dummy" not in stored + (halted.stderr + resumed.stdout + resumed.stderr).encode()


def test_slips_and_refusals_are_graded_as_the_arms_own_and_replay(tmp_path):
    slip = Reply("code: tool_use_failed", status=400)
    replies = {
        "recovers": iter([slip, bash(FIX), slip, slip, slip, Reply("Done.")]),
        "slips": iter([slip] * 4),
        "refused": iter([bash(FIX), Reply("code: misalignment_policy_violation", status=403)]),
    }
    arms = "".join(f'[arms.{name}]\npolicy = "solo"\n' for name in replies)
    with Simulator(lambda request: next(replies[request.run.split("/")[1]])) as server:
        trial = make_trial(tmp_path, server.url, arms=arms, claim="", tables="[budget]\ntokens = 1_000_000")
        report = harness.run_trial(trial, tmp_path / "o")
    assert {run.arm: (run.outcome, run.loss and run.loss.owner) for run in report.runs} == {
        "recovers": ("delivered", None),
        "slips": ("malformed_reply", "arm"),
        "refused": ("refused", None),
    }
    assert not any(next(rest, None) for rest in replies.values())
    harness.replay_trial(tmp_path / "o", execute=True)


async def test_the_api_class_in_the_docs_works(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "endpoints.md").read_text()
    (tmp_path / "ollama.py").write_text(page.partition("```python\n")[2].partition("```")[0])
    message = {"role": "assistant", "content": "", "thinking": "Hm."}
    message["tool_calls"] = [{"function": {"name": "bash", "arguments": {"command": "ls"}}}]
    reply = whole({"message": message, "prompt_eval_count": 20, "eval_count": 5})
    (first, _), (_, second) = await converse(reply, reply, api="ollama.py:Ollama", folder=tmp_path)
    assert (first.usage.tokens, first.turn.tool_calls[0].arguments) == (25, '{"command": "ls"}')
    assert first.raw_usage == {"prompt_eval_count": 20, "eval_count": 5}
    assert second.body["messages"][2:] == [message, {"role": "tool", "tool_name": "bash", "content": "a.txt"}]


def test_a_listed_price_is_frozen_and_applied_to_each_call(tmp_path):
    with Simulator(TEAM) as server:
        trial = make_trial(tmp_path, server.url, model='provider = "openai"')
        trial.write_text(trial.read_text().replace("scripted", "gpt-4o-2024-05-13"))
        harness.run_trial(trial, tmp_path / "o")
    assert "openai gpt-4o-2024-05-13" in (tmp_path / "o" / "protocol.json").read_text()
    billed = sum(5 * call.input + 15 * call.output for call in server.served) / 1e6  # OpenAI's list price
    assert sum(line["cost_usd"] for line in lines(tmp_path / "o", event="call_ended")) == pytest.approx(
        billed
    )
