import pytest

from harness import diagnose_trial
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from support.trials import TWO_ARMS, make_trial, pairtrial

CALLS = [("ready", {"answer": "yes"})]


def test_one_call_per_distinct_model_is_made_and_its_spend_is_told(tmp_path):
    arms = TWO_ARMS + '[arms.supervisor.roles.worker.model]\napi = "anthropic"\n'
    price = "price = { input = 1000, output = 1000 }"
    with Simulator(lambda request: Reply(calls=CALLS)) as server:
        done = pairtrial("doctor", make_trial(tmp_path, server.url, arms=arms, model=price))
    tokens = sum(server.tokens_by_role().values())
    assert (done.returncode, len(server.served)) == (0, 2), done.stdout + done.stderr
    assert done.stdout.endswith(f"spent: 2 calls, {tokens} tokens, ${tokens / 1000:.6f}\n")


def test_a_failed_check_gives_exit_1(tmp_path):
    with Simulator(lambda request: Reply(calls=CALLS, usage=False)) as server:
        done = pairtrial("doctor", make_trial(tmp_path, server.url))
    assert (done.returncode, "FAILED usage" in done.stdout) == (1, True)
    assert "at least 0 tokens, cost unknown" in done.stdout


@pytest.mark.parametrize(
    ("reply", "model", "check", "cure"),
    [
        (Reply(), 'api_key_env = "TEST_UNSET"', "key", "export TEST_UNSET="),
        (Reply(status=401), "", "key", "api_key_env"),
        (Reply("insufficient_quota", status=429), "", "key", "credit"),
        (Reply(status=404), "", "endpoint", "ends in /v1"),
        (Reply("top_k is not known", status=400), "", "endpoint", "temperature and body"),
        (Reply("this model does not support tools", status=400), "", "tool calling", 'tool_calling = "text"'),
        (Reply("Yes!"), "", "tool calling", 'tool_calling = "text"'),
    ],
)
def test_what_fails_is_named_with_its_cure(tmp_path, reply, model, check, cure):
    with Simulator(lambda request: reply) as server:
        diagnosis = diagnose_trial(make_trial(tmp_path, server.url, model=model))
    (failed,) = [each for each in diagnosis.checks if each.status == "failed"]
    assert (diagnosis.ok, failed.name, cure in str(failed)) == (False, check, True)
