"""No reply is mistaken for an answer, an idle editor is reminded, and an agent is warned of its limits."""

import json

import pytest

import harness
from harness import Arm
from harness.arms.solo import Solo
from harness.arms.supervisor import Supervisor
from harness.arms.team import Team
from harness.simulator.server import Simulator
from harness.testing import Reply, bash, try_arm
from support.trials import FIX, lines, make_trial

APIS = ["openai-chat", "openai-responses", "anthropic"]
GO_ON = {"ask_to_go_on": True, "max_output_tokens": 777}
REMIND = {"remind_to_edit": True}
ONLY_REASONING = Reply(reasoning="Let me think", capped=True)
CALL_AS_TEXT = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'


def ask(replies, model, budget=None, **options):
    """Ask one agent, whose model gives these replies in turn. Return the result and the answer."""

    class Asker(Arm):
        async def solve(self, run):
            answer = await run.agent("solo", **options).ask("Go.")
            run.decide("answer", answer.text)

    remaining = iter(replies)
    result = try_arm(Asker(), lambda request: next(remaining), model=model, budget=budget)
    assert list(remaining) == []
    return result, dict(result.decisions).get("answer")


def notices(result):
    return [line["kind"] for line in result.events("notified")]


@pytest.mark.parametrize("api", APIS)
def test_after_a_cut_or_empty_reply_the_agent_goes_on_and_no_text_is_lost(api):
    replies = [ONLY_REASONING, Reply("The pl", capped=True), Reply(" \n"), Reply("an.")]
    result, answer = ask(replies, GO_ON | {"api": api})

    assert (answer, notices(result)) == ("The plan.", ["cut", "cut", "empty"])
    assert result.requests[-1].asked[1:] == [line["text"] for line in result.events("notified")]
    assert "777" in result.requests[1].asked[-1]
    assert '"content": ""' not in json.dumps(result.requests[-1].body)


@pytest.mark.parametrize("api", APIS)
def test_a_call_cut_by_the_cap_is_never_run_even_if_it_parses(api):
    calls = [("bash", {"command": "touch whole"}), ("bash", {"command": "touch cut"})]
    broken = Reply(calls=[("write_file", '{"path": "a", "content": "x')], capped=True)
    result, _ = ask([Reply(calls=calls, capped=True), broken, "Done."], GO_ON | {"api": api})

    assert list(result.files) == ["whole"]
    for request in result.requests[1:]:
        assert "output cap" in request.results[-1] and "777" in request.results[-1]


@pytest.mark.parametrize("before", ["", "I will list the files.\n"])
@pytest.mark.parametrize(
    ("tool_calling", "cut_at"),
    [("native", 5), ("native", 30), ("native", -5), ("text", 5), ("text", 30), ("text", -13)],
)
def test_the_parts_of_a_cut_call_are_not_joined_into_an_answer(tool_calling, before, cut_at):
    replies = [Reply(before + CALL_AS_TEXT[:cut_at], capped=True), Reply(CALL_AS_TEXT[cut_at:]), "Done."]
    _, answer = ask(replies, GO_ON | {"tool_calling": tool_calling})
    assert answer == "Done."


@pytest.mark.parametrize("api", APIS)
def test_an_error_that_says_the_cap_was_used_up_is_a_cut_reply(api):
    used_up = Reply("Could not finish the message because max_tokens was reached.", status=400)
    result, answer = ask([used_up, "Done."], GO_ON | {"api": api})
    assert (answer, notices(result)) == ("Done.", ["cut"])


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("a", capped=True), "aaa"),
        (Reply(calls=[("bash", '{"comm')], capped=True), ""),
        (Reply(calls=[("bash", "{'command'}")]), ""),
        (Reply("<think>Hm.</think>"), "<think>Hm.</think>"),
    ],
)
def test_the_tries_in_a_row_are_few_and_a_sound_reply_renews_them(reply, expected):
    replies = [reply, reply, Reply(calls=[("absent", {})]), reply, reply, reply]
    result, answer = ask(replies, GO_ON | REMIND, {"max_continues": 2})
    assert (answer, result.outcome) == (expected, "empty_patch")


NO_ANSWERS = [ONLY_REASONING, Reply("Half", capped=True), "", "<think>Hm.</think>", CALL_AS_TEXT]


@pytest.mark.parametrize("reply", NO_ANSWERS)
def test_a_supervisor_is_told_that_its_worker_gave_no_whole_report(reply):
    spawn = Reply(calls=[("spawn_worker", {"brief": "Go."})])
    replies = {"supervisor": [spawn], "worker": [bash("touch a"), reply, reply]}
    result = try_arm(Supervisor(), replies, model=GO_ON, budget={"max_continues": 1})

    [report] = result.requests[-1].results
    assert "no whole report" in report and "Its report" not in report
    assert list(result.files) == ["a"]


@pytest.mark.parametrize("reply", NO_ANSWERS)
def test_the_task_stands_in_for_a_plan_that_is_not_whole(reply):
    replies = {"planner": [reply, reply], "reviewer": ["VERDICT: APPROVE"]}
    result = try_arm(Team(), replies, model=GO_ON, budget={"max_continues": 1})

    first = {request.role: request.asked[0] for request in reversed(result.requests)}
    assert first["coder"].strip() and f"The task:\n\n{first['coder'].strip()}\n" in first["planner"]


def test_an_answer_stands_if_the_one_after_a_reminder_is_not_whole():
    replies = ["The plan.", bash("ls"), CALL_AS_TEXT, CALL_AS_TEXT]
    assert ask(replies, GO_ON | REMIND, {"max_continues": 1})[1] == "The plan."


def test_a_call_written_as_text_is_no_answer_but_a_quoted_one_is():
    attempts = [CALL_AS_TEXT, f"I will look.\n{CALL_AS_TEXT}", '```json\n{"name": "bash", "arguments": {']
    quoting = f"The parser now reads this:\n{CALL_AS_TEXT}\nIts tests pass."
    result, answer = ask([*attempts, quoting], GO_ON)
    assert (answer, notices(result)) == (quoting, ["unreadable"] * 3)
    assert ask([CALL_AS_TEXT], GO_ON, tools=[])[1] == CALL_AS_TEXT


def test_a_compaction_keeps_a_notice_only_until_it_is_answered():
    full = Reply("This model's maximum context length is 8192 tokens.", status=400)
    long_step = Reply("x" * 9000, calls=[("absent", {})])
    replies = ["", long_step, long_step, Reply("y" * 9000, capped=True), full, "The summary.", "Done."]
    result, _ = ask(replies, GO_ON | {"compaction": True})

    history = "".join(result.requests[-1].asked)
    assert history.startswith("Go.") and "was cut off" in history and "was empty" not in history


def test_by_default_a_scripted_test_gets_no_further_call():
    result, answer = ask([Reply("Half", capped=True)], None)
    assert (answer, notices(result)) == ("Half", [])
    assert "Only tool calls change files" in result.requests[0].body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("replies", "expected", "reminders"),
    [
        (["Write a.", bash("touch a"), "Written."], "Written.", 1),
        (["The plan.", "No change is needed."], "The plan.", 1),
        ([bash("touch $TMPDIR/a"), "The plan.", "Nothing to add."], "The plan.", 1),
        (["The plan.", bash("ls"), "It stands."], "The plan.\n\nIt stands.", 1),
        ([bash("touch a"), "Written."], "Written.", 0),
    ],
)
def test_an_editor_that_has_changed_nothing_is_reminded_once(replies, expected, reminders):
    result, answer = ask(replies, REMIND)
    assert (answer, notices(result)) == (expected, ["reminder"] * reminders)


@pytest.mark.parametrize(
    "options", [{"read_only": True}, {"tools": []}, {"tools": ["view_file"]}, {"max_steps": 1}]
)
def test_an_agent_that_cannot_edit_is_not_reminded(options):
    assert ask(["The plan."], REMIND, **options)[1] == "The plan."


def test_a_supervisor_whose_worker_delivered_is_not_reminded():
    replies = {"supervisor": [Reply(calls=[("spawn_worker", {"brief": "Go."})])], "worker": [bash("touch a")]}
    result = try_arm(Supervisor(), replies, model=REMIND)
    assert (result.outcome, notices(result)) == ("delivered", [])


@pytest.mark.parametrize(
    ("budget", "reply", "kind"),
    [
        ({"max_steps": 5}, Reply(calls=[("absent", {})]), "low_steps"),
        ({"tokens": 8000}, Reply(calls=[("absent", {})]), "low_tokens"),
    ],
)
def test_an_agent_is_warned_once_within_a_tool_result(budget, reply, kind):
    result = try_arm(Solo(), lambda request: reply, budget=budget, model={"warn_of_limits": True})
    [warning] = result.events("notified")
    warned = [request for request in result.requests[1:] if request.results[0].endswith(warning["text"])]
    assert (warning["kind"], len(warned)) == (kind, 1)
    assert warned[0] is not result.requests[-1]


def test_a_small_dollar_budget_is_warned_of_while_there_is_money_to_finish():
    model = {"warn_of_limits": True, "price": {"input": 2.0, "output": 2.0}}
    result = try_arm(Solo(), lambda request: bash("seq 1500"), budget={"cost_usd": 0.02}, model=model)
    [warning] = result.events("notified")
    assert warning["kind"] == "low_tokens" and warning["left"] > 15


def test_a_trial_counts_flawed_replies_owns_their_losses_shows_its_notices_and_replays(tmp_path, monkeypatch):
    # With this share every limit is low from the start, so the test waits for no clock.
    monkeypatch.setattr("harness.runtime.live.LOW_SHARE", 1.0)
    cut_call = Reply(calls=[("bash", {"command": FIX})], capped=True)
    scripts = {
        "recovers": iter([ONLY_REASONING, "", CALL_AS_TEXT, "Fixed.", cut_call, bash("touch a"), "Done."]),
        "gives-up": iter([Reply("I will", capped=True), cut_call, ONLY_REASONING, ""]),
    }
    arms = "".join(f'[arms.{name}]\npolicy = "solo"\n' for name in scripts)
    out = tmp_path / "out"
    with Simulator(lambda request: next(scripts[request.run.split("/")[1]])) as server:
        trial = make_trial(
            tmp_path, server.url, arms=arms, claim="", tables="[budget]\nmax_steps = 8", remind=True
        )
        report = harness.run_trial(trial, out)
    monkeypatch.undo()

    found = report.to_dict()
    assert {arm: totals["replies"] for arm, totals in found["arms"].items()} == {
        "recovers": {"total": 7, "cut": 2, "empty": 1, "unreadable": 1},
        "gives-up": {"total": 4, "cut": 3, "empty": 1, "unreadable": 0},
    }
    causes = {run["arm"]: run["loss"]["cause"] for run in found["runs"]}
    assert causes == {"recovers": "tests_failed", "gives-up": "output_cap"}
    text = " ".join(harness.render_report(report, "text", full=True).split())
    assert "Flawed replies in recovers, of 7 in all: 2 cut at the output cap, 1 empty, 1 unreadable." in text

    kinds = [line["kind"] for line in lines(out, "recovers", "notified")]
    assert kinds == ["cut", "empty", "unreadable", "reminder", "low_time", "low_tokens", "low_steps"]
    assert len(lines(out, "recovers", "asked")) == 1
    harness.write_page(out, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "reminded that only tools change files" in page and "the run ends in about" in page
    harness.replay_trial(out, execute=True)


def test_a_worker_that_times_out_after_a_notice_replays(tmp_path):
    def script(request):
        if request.role == "supervisor":
            return Reply(calls=[("spawn_worker", {"brief": "Go."})]) if request.step == 0 else "Done."
        return Reply("Done.", seconds=1.5 * request.step if request.role == "worker" else 0)

    arms = '[arms.team]\npolicy = "supervisor"\nworker_timeout_seconds = 1\nmax_retries = 0\n'
    arms += '[arms.solo]\npolicy = "solo"\n'
    with Simulator(script) as server:
        harness.run_trial(
            make_trial(tmp_path, server.url, arms=arms, claim="", remind=True), tmp_path / "out"
        )
    assert lines(tmp_path / "out", "team", "work_ended")[0]["status"] == "timed_out"
    harness.replay_trial(tmp_path / "out", execute=True)


def test_text_that_utf_8_cannot_hold_reaches_the_model_as_the_ledger_has_it():
    class Asker(Arm):
        async def solve(self, run):
            await run.agent("solo", instructions="Mind caf\udce9.").ask("Open a\ud83d.")

    result = try_arm(Asker(), lambda request: "Done.")
    assert result.requests[0].asked == [line["text"] for line in result.events("asked")] == ["Open a?."]
    assert "Mind caf?." in json.dumps(result.requests[0].body)
