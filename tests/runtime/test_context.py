"""Compaction and the output cap, in whole trials against an endpoint that enforces its window."""

import json
import re

import pytest

import harness
from harness.arms.solo import Solo
from harness.testing import Reply, bash, try_arm
from support.trials import FIX, lines, make_trial, pairtrial, write
from support.windowed import WindowedServer

SOLO = '[arms.solo]\npolicy = "solo"\n'
IDLE = '[arms.idle]\npolicy = "idle.py:Idle"\n'
TASK = "Make answer.txt right."
SECRET = "password=swordfish"
KNOWN = "context_tokens = 32_768\n"
THINKING = 'body.thinking = { type = "enabled", budget_tokens = 16_000 }\n'


def summarise(call):
    return Reply(f"Notes: {SECRET if SECRET in call.text else 'nothing'}.")


def worker(steps, *, output=6000, summarise=summarise, text_tools=False):
    """A model that knows only what each request holds. Its fix needs the task, and what its first step found."""

    def model(call):
        if call.for_summary:
            return summarise(call)
        step = max(map(int, re.findall(r"step-(\d+)", call.text)), default=0) + 1
        if step >= steps:
            return Reply("Done.")
        command = f"echo step-{step}; printf '%{output}s' ."
        if step == 1:
            command = "echo password=sword''fish; " + command
        if step == steps - 1:
            command = f"{FIX if SECRET in call.text and TASK in call.text else 'true'} # step-{step}"
        if text_tools:
            written = json.dumps({"name": "bash", "arguments": {"command": command}})
            return Reply(f"<tool_call>{written}</tool_call>")
        return bash(command)

    return model


def run(folder, server, model="", *, arms=SOLO + IDLE, budget="", name="scripted"):
    """Run a trial, check its bill against the server's and replay it. Return the summary of solo's run."""
    idle = "import harness\n\nclass Idle(harness.Arm):\n    async def solve(self, run):\n        pass\n"
    write(folder, {"idle.py": idle})
    tables = f"[budget]\nmax_steps = 200\ntokens = 50_000_000\n{budget}"
    with server:
        trial = make_trial(
            folder, server.url, arms=arms, claim="", model=f"stream = false\n{model}", tables=tables
        )
        trial.write_text(trial.read_text().replace('"scripted"', f'"{name}"'))
        report = harness.run_trial(trial, folder / "out")
    assert server.malformed == []
    assert sum(each.tokens.total for each in report.runs) == sum(call.tokens for call in server.served)
    harness.replay_trial(folder / "out", execute=True)
    return next(each for each in report.runs if each.arm == "solo")


def compactions(folder):
    return lines(folder / "out", event="compacted")


@pytest.mark.parametrize(
    "model",
    ['api = "openai-chat"', 'api = "openai-responses"', f'api = "anthropic"\n{KNOWN}{THINKING}'],
    ids=["chat", "responses", "anthropic"],
)
def test_a_run_of_200_steps_fills_its_window_ten_times_and_is_resolved(tmp_path, model):
    server = WindowedServer(worker(200))
    result = run(tmp_path, server, model)
    steps = [call for call in server.served if not call.for_summary]
    assert result.resolved and result.tokens.missing == 0 and len(steps) == 200
    assert all(TASK in call.text for call in steps)
    assert result.mechanism.compactions == len(compactions(tmp_path)) >= 10
    for event in compactions(tmp_path):
        assert event["tokens_before"] > 32_768 // 2 and event["source"] == "model"
        assert event["kept_messages"] == 1 and event["kept_steps"] >= 1
    bounds = [event["max_tokens"] for event in lines(tmp_path / "out", event="call_started")]
    assert all(call.input + call.cap <= bound for call, bound in zip(server.calls, bounds, strict=True))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ('tool_calling = "text"', "scripted"),
        ('provider = "openrouter"', "anthropic/claude"),
    ],
)
def test_text_tools_and_claude_through_openrouter_are_compacted(tmp_path, model, name):
    server = WindowedServer(worker(12, text_tools="text" in model), 12_000)
    result = run(tmp_path, server, model, name=name)
    assert result.resolved
    assert compactions(tmp_path)[0].get("dropped_reasoning", False) == (name != "scripted")


def test_a_users_own_api_is_compacted_and_its_cap_lowered(tmp_path):
    source = """
from harness import Api
from harness.endpoint.apis.openai_chat import OpenAIChat

class Mine(OpenAIChat):
    def request(self, system, tools, cache_key):
        return {
            "model": "mine",
            "max_tokens": self.model.max_output_tokens,
            "messages": [{"role": "system", "content": system}],
        }
"""
    write(tmp_path, {"mine.py": source})
    result = run(tmp_path, WindowedServer(worker(12), 12_000), 'api = "mine.py:Mine"')
    assert result.resolved and compactions(tmp_path)


def test_the_cap_is_lowered_to_fit_a_window_and_the_bound_follows_it(tmp_path):
    server = WindowedServer(worker(8, output=13_000))
    result = run(tmp_path, server, "max_output_tokens = 16_384\ncompaction = false")
    last = server.calls[-1]
    assert result.resolved and last.input > 17_108 and last.cap < 16_384
    assert len(server.calls) - len(server.served) == 1
    assert 0 <= lines(tmp_path / "out", event="call_started")[-1]["max_tokens"] - last.input - last.cap < 1000


def test_a_model_with_a_lower_cap_of_its_own_passes_doctor_and_runs(tmp_path):
    words = "max_tokens is too large: {cap}. This model supports at most {largest} completion tokens."
    server = WindowedServer(worker(4), 128_000, refusal=words, largest_cap=16_384)
    assert run(tmp_path, server).resolved
    assert [call.cap for call in server.calls[:3]] == [32_000, 16_384, 16_384]
    ready = Reply(calls=[("ready", {"answer": "yes"})])
    with WindowedServer(lambda call: ready, refusal=words, largest_cap=16_384) as server:
        diagnosis = harness.diagnose_trial(make_trial(tmp_path, server.url, model="stream = false"))
    assert [check for check in diagnosis.checks if check.status == "failed"] == []


def test_doctor_lowers_a_cap_that_is_refused_in_unknown_words(tmp_path):
    ready = Reply(calls=[("ready", {"answer": "yes"})])
    with WindowedServer(lambda call: ready, 8192, refusal="That will not do.") as server:
        diagnosis = harness.diagnose_trial(make_trial(tmp_path, server.url, model="stream = false"))
    assert diagnosis.ok and diagnosis.calls == len(server.calls)
    assert server.calls[-1].cap > 4000


def test_a_cut_reply_is_told_the_cap_that_was_sent_and_replays(tmp_path):
    replies = iter([(Reply("First I"), True), (bash("true"), True), bash(FIX), Reply("Done.")])
    server = WindowedServer(lambda call: next(replies), 8192)
    assert run(tmp_path, server).resolved
    cut_text, cut_call, after = server.served[:3]
    assert f"at most {cut_text.cap} tokens" in cut_call.history[-1]["content"]
    assert f"at most {cut_call.cap} tokens" in after.history[-1]["content"]


def needs_room(tokens, window, lost_reply, reading_steps=6):
    """A model that reads for some steps, and then can make its fix only in a reply of this many tokens."""
    replies = iter([bash("printf '%13000s' .")] * reading_steps)
    fixes = iter([bash(FIX), Reply("Done.")])

    def model(call):
        if call.for_summary:
            return Reply("Notes.")
        if reading := next(replies, None):
            return reading
        return next(fixes) if min(call.cap, window - call.input) >= tokens else (lost_reply, True)

    return model


@pytest.mark.parametrize("lost_reply", [Reply(""), bash("echo a long fi")], ids=["reasoning", "call"])
@pytest.mark.parametrize("model", [KNOWN, "", "fit_output_cap = false"], ids=["known", "unknown", "unfitted"])
def test_a_reply_that_the_history_left_no_room_for_is_tried_again_after_a_compaction(
    tmp_path, model, lost_reply
):
    server = WindowedServer(needs_room(14_000, 32_768, lost_reply), silent_cap=32_000)
    assert run(tmp_path, server, model).resolved
    assert [event["window_tokens"] for event in compactions(tmp_path)] == [32_768]


@pytest.mark.parametrize(
    ("model", "window", "silent_cap", "reading_steps"),
    [("", 128_000, 4096, 6), ("context_tokens = 128_000", 128_000, 32_000, 6), (KNOWN, 32_768, 32_000, 1)],
    ids=["a cap lowered in silence", "the frozen cap", "a short history"],
)
def test_a_cut_that_the_history_did_not_cause_costs_no_compaction(
    tmp_path, model, window, silent_cap, reading_steps
):
    server = WindowedServer(
        needs_room(10**6, window, Reply(""), reading_steps), window, silent_cap=silent_cap
    )
    assert run(tmp_path, server, model).loss.cause == "output_cap"
    assert compactions(tmp_path) == []


def test_a_full_context_in_unknown_words_is_compacted(tmp_path):
    server = WindowedServer(worker(12), 12_000, refusal="That will not do.")
    assert run(tmp_path, server).resolved and compactions(tmp_path)


def test_the_released_settings_end_at_the_first_overflow(tmp_path):
    server = WindowedServer(worker(8, output=13_000))
    result = run(tmp_path, server, "max_output_tokens = 16_384\ncompaction = false\nfit_output_cap = false")
    assert result.outcome == "context_overflow"
    assert {call.cap for call in server.calls} == {16_384} and len(server.calls) - len(server.served) == 1


@pytest.mark.parametrize("bytes_per_token", [4, 1])
def test_one_output_larger_than_the_window_keeps_its_head_and_tail(tmp_path, bytes_per_token):
    server = WindowedServer(worker(4, output=200_000), bytes_per_token=bytes_per_token)
    result = run(tmp_path, server, budget="output_bytes = 300_000")
    first = compactions(tmp_path)[0]
    assert result.resolved
    assert (first["shortened_results"], first["source"]) == (1, "unchanged")


@pytest.mark.parametrize("refusal", [None, "context_length_exceeded"])
def test_text_that_is_denser_than_estimated_overflows_and_is_compacted(tmp_path, refusal):
    server = WindowedServer(worker(8, output=12_000), refusal=refusal, bytes_per_token=1)
    result = run(tmp_path, server, KNOWN)
    assert result.resolved and compactions(tmp_path) and len(server.served) < len(server.calls)


@pytest.mark.parametrize(
    "reply",
    [(Reply("The tests pass, and"), True), Reply(" "), bash("rm answer.txt")],
    ids=["cut", "empty", "call"],
)
def test_excerpts_stand_in_for_a_summary_that_is_no_summary(tmp_path, reply):
    server = WindowedServer(worker(9, summarise=lambda _: reply), 12_000)
    result = run(tmp_path, server, 'api = "anthropic"')
    events = compactions(tmp_path)
    assert result.resolved and {event["source"] for event in events} == {"excerpts"}
    assert sum(call.for_summary for call in server.served) == 2 * len(events)
    assert len(lines(tmp_path / "out", event="tool_used")) == 8


def test_a_summary_is_no_step_and_no_answer_and_shows_in_the_report(tmp_path):
    def model(call):
        return (Reply("Done. All tests pass."), True) if call.for_summary else bash("printf '%9000s' .")

    server = WindowedServer(lambda call: Reply("No.") if "<summary>" in call.text else model(call), 12_000)
    result = run(tmp_path, server, "context_tokens = 12_000")
    assert result.loss.owner == "arm" and result.mechanism.claimed_success is False
    assert result.mechanism.calls == sum(not call.for_summary for call in server.calls)
    assert pairtrial("report", tmp_path / "out", "--html", tmp_path / "page.html").returncode == 0
    page = (tmp_path / "page.html").read_text()
    assert "compactions" in page and "history compacted" in page and "cut at the output cap" not in page


def test_a_task_that_cannot_fit_ends_as_an_overflow(tmp_path):
    server = WindowedServer(worker(3), 300)
    result = run(tmp_path, server)
    assert result.outcome == "context_overflow" and len(server.calls) < 5


def test_an_endpoint_that_starts_to_refuse_everything_ends_the_agent(tmp_path):
    def model(call):
        server.window = 32_768 if len(server.calls) < 6 else 0
        return bash("printf '%9000s' .")

    server = WindowedServer(model, refusal="context_length_exceeded")
    result = run(tmp_path, server, KNOWN)
    assert result.outcome == "context_overflow" and len(server.calls) < 60


def test_every_run_learns_the_window_for_itself(tmp_path):
    server = WindowedServer(worker(9), 12_000)
    run(tmp_path, server, arms=SOLO + SOLO.replace("arms.solo", "arms.twin"))
    solo, twin = ([call.cap for call in server.calls if f"/{arm}/" in call.run] for arm in ("solo", "twin"))
    assert solo == twin and solo[0] == 32_000


class Chatty(harness.Arm):
    async def solve(self, run):
        agent = run.agent("coder")
        await agent.ask(run.task.prompt)
        for number in range(12):
            await agent.ask(f"Request {number}. " + "x" * 3000)


def test_the_first_and_the_newest_messages_are_kept_word_for_word():
    model = {"compaction": True, "fit_output_cap": True, "context_tokens": 8000}
    result = try_arm(Chatty(), lambda request: Reply("Fine."), prompt=TASK, model=model)
    last = "".join(result.requests[-1].asked)
    assert any(event.get("dropped_messages") for event in result.events("compacted"))
    assert last.startswith(TASK) and last.endswith(result.asked("coder")[-1])
    assert result.asked("coder")[-2] in last and "Request 0." not in last


def test_a_notice_of_the_loop_is_not_kept_as_a_message_of_the_arm():
    replies = iter([Reply(" "), *[bash("printf '%6000s' .")] * 5])

    def model(request):
        return "Notes." if "x-pairtrial-purpose" in request.headers else next(replies, "Done.")

    settings = {"compaction": True, "fit_output_cap": True, "context_tokens": 8000, "ask_to_go_on": True}
    result = try_arm(Solo(), model, model=settings)
    notice = result.requests[1].asked[-1]
    assert result.events("compacted")[0]["kept_messages"] == 1
    assert result.outcome == "empty_patch" and notice not in "".join(result.requests[-1].asked)


def test_a_task_that_leaves_no_room_for_a_summary_is_not_compacted():
    model = {"compaction": True, "fit_output_cap": True, "context_tokens": 8000}
    steps = [bash("printf '%4000s' .")] * 3
    result = try_arm(Solo(), {"solo": steps}, prompt="x" * 22_000, model=model)
    assert result.events("compacted") == [] and len(result.requests) == 4


def test_try_arm_does_not_compact_unless_it_is_asked_to():
    result = try_arm(Solo(), {"solo": [bash("true"), Reply("maximum context length is 900", status=400)]})
    assert result.outcome == "context_overflow" and len(result.requests) == 2
