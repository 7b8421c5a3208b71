"""The ledger against a real llama.cpp server's own counters. The model is tiny, and fixes nothing."""

import json

import pytest

import harness
from support.trials import lines, make_task, make_trial

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]  # on a busy machine the model is ten times slower

MODEL = "max_output_tokens = 40\ntemperature = 0\n"
BUDGET = "[budget]\nmax_steps = 2\n"
# After a tool call the model only repeats "<tool_response>...", so it is stopped there. Tokens are slow.
STOP = '["response>"]'


def coached(task, tool, **arguments):
    """A role's instructions. So small a model calls a tool dependably only after seeing the very same exchange."""
    call = f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"
    turns = [("user", (task / "prompt.md").read_text()), ("assistant", call)] * 2 + [("system", "")]
    return json.dumps("".join(f"<|im_end|>\n<|im_start|>{role}\n{text}" for role, text in turns))


def run_and_count(llama, trial_file, out):
    """The report, and what the server counted meanwhile."""
    before = llama.counters()
    report = harness.run_trial(trial_file, out)
    return report, tuple(now - then for now, then in zip(llama.counters(), before, strict=True))


@pytest.mark.long
def test_both_arms_tokens_on_a_real_task_equal_the_servers_counters(tmp_path, llama, inflection_task):
    arms = f"""
        [arms.solo]
        policy = "solo"
        roles.solo = {{ tools = ["bash"], instructions = {coached(inflection_task, "bash", command="ls")} }}
        [arms.supervisor]
        policy = "supervisor"
        roles.supervisor = {{ tools = [], instructions = {coached(inflection_task, "spawn_worker", brief="Go.")} }}
        roles.worker = {{ tools = [] }}
    """
    # The server's counter leaves cached tokens out, so without a cache it is the whole input.
    model = f"{MODEL}body = {{ cache_prompt = false, stop = {STOP} }}"
    trial_file = make_trial(tmp_path, llama.url, tasks=0, arms=arms, model=model, tables=BUDGET)
    report, (read, written) = run_and_count(llama, trial_file, out := tmp_path / "out")

    assert "inflection.py" in lines(out, "solo", "tool_used")[0]["output"]
    assert {call["role"] for call in lines(out, event="call_started")} == {"solo", "supervisor", "worker"}
    assert sum(arm.tokens.total for arm in report.arms.values()) == read + written


@pytest.mark.parametrize("stream", ["true", pytest.param("false", marks=pytest.mark.long)])
@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_each_api_counts_a_tool_round_trip_as_the_server_does(tmp_path, llama, api, stream):
    task = make_task(tmp_path / "tasks/ls", {"prompt.md": "Run ls."})
    role = f'roles.solo = {{ tools = ["bash"], instructions = {coached(task, "bash", command="ls")} }}'
    arms = "".join(f'[arms.{arm}]\npolicy = "solo"\n{role}\n' for arm in "ab")
    arms += "model.max_output_tokens = 1\n"  # the second arm is there because a trial needs two
    stop_field = "stop_sequences" if api == "anthropic" else "stop"
    model = f'{MODEL}api = "{api}"\nstream = {stream}\nbody.{stop_field} = {STOP}'
    trial_file = make_trial(tmp_path, llama.url, tasks=0, arms=arms, claim="", model=model, tables=BUDGET)
    report, (read, written) = run_and_count(llama, trial_file, out := tmp_path / "out")

    assert "answer.txt" in lines(out, "a", "tool_used")[0]["output"]
    assert [call["status"] for call in lines(out, "a", "call_ended")] == [200, 200]
    usages = [call["usage"] for call in lines(out, event="call_ended")]
    cached = sum(usage["cache_read"] for usage in usages)
    assert cached > 0  # the APIs differ in whether their input holds these
    assert sum(usage["output"] for usage in usages) == written
    assert sum(arm.tokens.total for arm in report.arms.values()) == read + cached + written
