import json

import anyio
import pytest
from pydantic import BaseModel

import harness
from harness import AgentStopped, Arm, Tool
from harness.arms.solo import Solo
from harness.simulator.server import Simulator
from harness.testing import Reply, bash, try_arm
from support.trials import lines, make_trial


def arm_of(solve):
    class Sketch(Arm):
        async def solve(self, run):
            await solve(run)

    return Sketch()


def outputs(result):
    return [line["output"] for line in result.events("tool_used")]


def test_malformed_arguments_stay_in_the_ledger_but_not_in_the_history():
    broken = ['{"command": "ls', "[1]", "null", '{"command": 3}']
    result = try_arm(Solo(), {"solo": [Reply(calls=[("bash", text) for text in broken])]})

    recorded = result.events("call_ended")[0]["reply"]["tool_calls"]
    sent_back = result.requests[1].body["messages"][2]["tool_calls"]
    assert [call["arguments"] for call in recorded] == broken
    assert [type(json.loads(call["function"]["arguments"])) for call in sent_back] == [dict] * 4
    assert [text.startswith("Error: bash was not run") for text in result.requests[1].results] == [True] * 4


def test_each_of_several_calls_gets_exactly_one_result_whatever_fails():
    class Word(BaseModel):
        word: str

    async def shout(calls):
        return [call.word.upper() for call in calls]

    async def solve(run):
        await run.agent("solo", extra_tools=[Tool("shout", "Shout.", Word, shout)]).ask("Go.")

    calls = [
        ("shout", {"word": "a"}),
        ("bash", {"command": "exit 3"}),
        ("bsh", {}),
        ("shout", {}),
        ("view_file", {"path": "absent"}),
        ("shout", {"word": "b"}),
    ]
    result = try_arm(arm_of(solve), {"solo": [Reply(calls=calls)]})

    asked, *answers = result.requests[1].body["messages"][2:]
    assert [answer["tool_call_id"] for answer in answers] == [call["id"] for call in asked["tool_calls"]]
    texts = [answer["content"] for answer in answers]
    assert (texts[0], texts[1], texts[5]) == ("A", "[exit code 3]", "B")
    assert 'Did you mean "bash"?' in texts[2]
    assert texts[3].startswith("Error") and texts[4].startswith("Error")


def test_an_interrupted_agent_can_be_asked_again_with_no_call_left_unanswered():
    async def solve(run):
        agent = run.agent("solo")
        async with anyio.create_task_group() as group:
            group.start_soon(agent.ask, "First.")
            await run.workspace.run("until test -e begun; do sleep 0.02; done")
            group.cancel_scope.cancel()
        await agent.ask("Second.")

    calls = [("bash", {"command": "touch begun; sleep 600"}), ("bash", {"command": "touch never"})]
    result = try_arm(arm_of(solve), {"solo": [Reply(calls=calls)]})

    assert result.requests[1].results == ["Interrupted.", "Interrupted."]
    assert list(result.files) == ["begun"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (Reply("This model's maximum context length is 8192 tokens.", status=400), "context_overflow"),
        (Reply("blocked by content_filter", status=400), "refused"),
    ],
)
def test_a_lasting_refusal_is_an_outcome_and_is_not_retried(reply, outcome):
    result = try_arm(Solo(), {"solo": [bash("touch half"), reply]})
    assert (result.outcome, len(result.requests), list(result.files)) == (outcome, 2, ["half"])


def test_an_exhausted_quota_is_neither_retried_nor_scored():
    seen = []
    with pytest.raises(harness.Halted, match="quota"):
        try_arm(Solo(), lambda request: seen.append(request) or Reply("insufficient_quota", status=429))
    assert len(seen) == 1


def test_a_command_time_out_ends_its_children_and_the_agent_goes_on():
    replies = [bash("sleep 600 & sleep 600"), bash("cat /proc/[0-9]*/comm")]
    result = try_arm(Solo(), {"solo": replies}, budget={"command_seconds": 1.5})
    ended, processes = outputs(result)
    assert "time-out" in ended
    assert "bash" in processes and "sleep" not in processes


def test_long_output_keeps_its_head_and_tail_and_need_not_be_utf8():
    command = r"printf 'head\377'; head -c 5000000 /dev/zero | tr '\0' x; printf '\376tail'"
    [output] = outputs(try_arm(Solo(), {"solo": [bash(command)]}, budget={"output_bytes": 400}))
    assert output.startswith("head\ufffd") and output.endswith("\ufffdtail") and len(output) < 500


def test_the_file_tools_view_edit_and_write_exactly():
    calls = [
        ("view_file", {"path": "crlf.txt", "start_line": 2}),
        ("edit_file", {"path": "crlf.txt", "old_text": "one\ntwo", "new_text": "1\n2"}),
        ("edit_file", {"path": "like.txt", "old_text": "a\na\n", "new_text": ""}),
        ("edit_file", {"path": "like.txt", "old_text": "absent", "new_text": ""}),
        ("write_file", {"path": "new dir/-it's.txt", "content": "$HOME `x` %s \\n é"}),
    ]
    files = {"crlf.txt": "one\r\ntwo\r\n", "like.txt": "a\na\na\n"}
    result = try_arm(Solo(), {"solo": [Reply(calls=calls)]}, files=files)

    viewed, _, ambiguous, absent, _ = outputs(result)
    assert viewed == "2\ttwo"
    assert "occurs 2 times" in ambiguous and "occurs 0 times" in absent
    assert result.files == files | {"crlf.txt": "1\r\n2\r\n", "new dir/-it's.txt": "$HOME `x` %s \\n é"}


def test_a_read_only_agent_cannot_change_the_checkout_with_any_tool():
    async def solve(run):
        await run.agent("reader", read_only=True, tools=["bash", "write_file", "edit_file"]).ask("Go.")

    commands = ["echo x > a.txt", "rm a.txt", "mkdir new", "chmod +x a.txt", "git commit --allow-empty -m x"]
    calls = [("bash", {"command": command}) for command in commands]
    calls += [("write_file", {"path": "b.txt", "content": "x"})]
    calls += [("edit_file", {"path": "a.txt", "old_text": "a", "new_text": "b"})]
    calls += [("bash", {"command": "cp a.txt $TMPDIR && cat $TMPDIR/a.txt"})]
    result = try_arm(arm_of(solve), {"reader": [Reply(calls=calls)]}, files={"a.txt": "a\n"})

    *refused, scratch = outputs(result)
    assert ["Read-only file system" in text for text in refused] == [True] * 7
    assert (scratch, result.outcome, result.files) == ("a\n", "empty_patch", {"a.txt": "a\n"})


def test_an_agent_at_its_step_cap_stops_the_run_with_its_work_kept():
    result = try_arm(Solo(), lambda request: bash("echo . >> dots"), budget={"max_steps": 3})
    assert (result.outcome, result.files) == ("step_limit", {"dots": ".\n.\n.\n"})


def test_an_arm_can_lower_the_budgets_step_cap_but_not_raise_it():
    async def solve(run):
        for role, steps in (("low", 1), ("high", 9)):
            with pytest.raises(AgentStopped, match="step_limit"):
                await run.agent(role, max_steps=steps).ask("Go.")

    result = try_arm(arm_of(solve), lambda request: bash("true"), budget={"max_steps": 2})
    assert [request.role for request in result.requests] == ["low", "high", "high"]


def test_each_role_has_its_own_model_tools_instructions_and_step_cap(tmp_path):
    arms = """
        [arms.solo]
        policy = "solo"
        [arms.split]
        policy = "split"
        roles.planner = { model.name = "large", tools = ["view_file"], instructions = "Be brief." }
        roles.coder = { tools = ["bash"], max_steps = 2 }
    """
    seen = {}

    def script(request):
        seen.setdefault(request.role, []).append(request)
        return bash("echo right > answer.txt") if request.role == "coder" else Reply("A plan.")

    with Simulator(script) as server:
        harness.run_trial(make_trial(tmp_path, server.url, arms=arms, claim=""), tmp_path / "out")

    assert {role: (calls[0].body["model"], calls[0].tools, len(calls)) for role, calls in seen.items()} == {
        "solo": ("scripted", ["bash", "view_file", "edit_file", "write_file"], 1),
        "planner": ("large", ["view_file"], 1),
        "coder": ("scripted", ["bash"], 2),
    }
    assert "Be brief." in seen["planner"][0].body["messages"][0]["content"]
    assert lines(tmp_path / "out", "split", "run_ended")[0]["changed"] == ["answer.txt"]


async def divide_by_zero(run):
    return 1 / 0


async def exit_in_a_child(run):
    async def child():
        raise SystemExit("enough")

    await run.together([child(), run.sleep(600)])


async def misspell_an_option(run):
    run.agent("planner", readonly=True)


async def wait_for_nothing(run):
    await anyio.Event().wait()


async def go_too_wide(run):
    while True:
        run.agent("extra", tools=[])


async def go_too_deep(run):
    agent = run.agent("boss")
    while True:
        agent = agent.spawn("boss")


TOO_LONG = "é" * (4 * 2**20 + 1)


async def ask_too_much(run):
    await run.agent("reader").ask(TOO_LONG)


async def instruct_too_much(run):
    run.agent("reader", instructions=TOO_LONG)


@pytest.mark.parametrize(
    ("mistake", "outcome", "detail"),
    [
        (divide_by_zero, "crashed", "return 1 / 0"),
        (exit_in_a_child, "crashed", "SystemExit: enough"),
        (misspell_an_option, "crashed", 'Did you mean "read_only"?'),
        (wait_for_nothing, "stalled", "nothing was in flight"),
        (go_too_wide, "limit_exceeded", "1000 agents"),
        (go_too_deep, "limit_exceeded", "16 deep"),
        (ask_too_much, "limit_exceeded", "8,388,608 bytes"),
        (instruct_too_much, "limit_exceeded", "8,388,608 bytes"),
    ],
)
def test_an_arms_mistake_is_an_outcome_and_its_work_is_kept(mistake, outcome, detail):
    async def solve(run):
        await run.agent("solo").ask("Go.")
        await mistake(run)

    result = try_arm(arm_of(solve), {"solo": [bash("touch half")]})
    assert (result.outcome, list(result.files)) == (outcome, ["half"])
    assert detail in result.events("run_ended")[0]["detail"]


def test_too_long_an_output_of_an_arms_own_tool_ends_the_run():
    class Nothing(BaseModel):
        pass

    async def flood(calls):
        return [TOO_LONG]

    async def solve(run):
        await run.agent("solo", extra_tools=[Tool("flood", "Flood.", Nothing, flood)]).ask("Go.")

    result = try_arm(arm_of(solve), {"solo": [Reply(calls=[("flood", {})])]})
    assert (result.outcome, len(result.requests), outputs(result)) == ("limit_exceeded", 1, [])
