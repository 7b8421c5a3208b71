"""Text mode, as a new trial reads it: which of a reply's calls are run."""

import json

import pytest

import harness
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from support.canned import chat, converse, exchange_with, whole
from support.trials import FIX, grades, lines, make_trial

TEXT = {"tool_calling": "text", "text_reader": 2}


def bare(command):
    return json.dumps({"name": "bash", "arguments": {"command": command}})


def tagged(command):
    return f"<tool_call>\n{bare(command)}\n</tool_call>"


def fenced(command):
    return f"```json\n{bare(command)}\n```"


async def commands_in(text, finish="stop", **settings):
    exchange = await exchange_with(whole(chat({"content": text}, finish=finish)), **TEXT | settings)
    return [json.loads(call.arguments)["command"] for call in exchange.turn.tool_calls]


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        (f"Maybe {tagged('rm x')} No.\n</think>\n{tagged('ls')}", ["ls"]),
        (f"{tagged('rm x')}</think>Done.", []),
        (f"{fenced('rm x')}\n</think>\n{bare('ls')}", ["ls"]),
        (f"\n<think>{tagged('rm x')}</think>{fenced('ls')}", ["ls"]),
        (f"<think>I might {tagged('rm x')}", []),
        (f"[THINK]{tagged('rm x')}[/THINK]{tagged('ls')}", ["ls"]),
        (f'{tagged("rm x")} or <tool_call>{{"name": "ba</think>{tagged("ls")}', ["ls"]),
        (f"{tagged('pwd')}\n<think>{tagged('rm x')}</think>{tagged('ls')}", ["pwd", "ls"]),
        (tagged("ls") + tagged("grep </think> <tool_call>"), ["ls", "grep </think> <tool_call>"]),
        (f"{tagged('ls')} finds `</think>` and `<tool_call>`.", ["ls"]),
    ],
)
async def test_thinking_is_never_acted_on(text, commands):
    assert await commands_in(text) == commands


async def test_a_cut_reply_may_be_all_thinking_unless_it_opens_with_its_call():
    assert await commands_in(f"Hm, maybe {tagged('rm x')} but", "length") == []
    assert await commands_in(f"Hm.</think>So: {tagged('ls')} and", "length") == ["ls"]
    assert await commands_in(f"{tagged('ls')} and", "length") == ["ls"]


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        (f"<tool_call>{bare('ls')}\nThis lists the files.", ["ls"]),
        (f"<tool_call>{fenced('ls')} to look</tool_call>", ["ls"]),
        (f"<tool_call>{bare('ls')}\n{bare('pwd')}</tool_call>", ["ls", "pwd"]),
        (f"{bare('ls')}\n\nThis lists the files.", ["ls"]),
        (f"{fenced('ls')}\nThis lists the files.", ["ls"]),
        (f"First the files.\n{fenced('ls')}\n", ["ls"]),
        (f"That was not it, so I'll look:\n{fenced('ls')}", ["ls"]),
        (f"Two things:\n{fenced('ls')}\n{fenced('pwd')}", ["ls", "pwd"]),
        (f"Let me look:\n{fenced('ls')}\nThen I can fix it.", ["ls"]),
        (f"I ran {bare('rm x')}", []),
        (f"I ran this:\n{fenced('rm x')}", []),
        (f"For example:\n{fenced('rm x')}", []),
        (f"The fixture is now\n{fenced('rm x')}\nand the tests pass.", []),
        ('Done:\n```json\n{"name": "app", "version": "1.0"}\n```', []),
        (f"{fenced('rm x')} is wrong, so {tagged('ls')}", ["ls"]),
    ],
)
async def test_a_call_among_prose_is_read_and_json_that_is_only_shown_is_not(text, commands):
    assert await commands_in(text) == commands


@pytest.mark.parametrize("form", ["<tool_call>{}</tool_call>", "Hm.</think>{}", "{}"])
async def test_a_garbled_call_is_not_taken_for_a_final_answer(form):
    text = form.format('{"name": "bash", "arguments": {"command": "echo "hi}}')
    exchange = await exchange_with(whole(chat({"content": text})), **TEXT)
    assert [call.name for call in exchange.turn.tool_calls] == ["bash"]


async def test_thinking_is_no_part_of_the_answer_and_goes_back_as_it_came():
    text = "Verdict: pass? No.</think>\nVerdict: fail"
    (first, _), received = await converse(whole(chat({"content": text})), whole({}), **TEXT)
    assert (first.turn.text, first.turn.reasoning) == ("Verdict: fail", "Verdict: pass? No.</think>")
    assert received[1].body["messages"][2]["content"] == text


async def test_a_trial_that_froze_no_reader_keeps_the_first():
    assert await commands_in(f"So:\n{fenced('ls')}", text_reader=1) == []


def test_a_new_trial_runs_the_call_and_not_the_draft(tmp_path):
    first = Reply(f"{tagged('rm answer.txt')} No.</think>Here is the fix.\n{fenced(FIX)}")
    arms = '[arms.a]\npolicy = "solo"\n[arms.b]\npolicy = "solo"\n'
    with Simulator(lambda request: Reply("Done.") if request.step else first) as server:
        trial = make_trial(tmp_path, server.url, arms=arms, claim="", model='tool_calling = "text"')
        harness.run_trial(trial, tmp_path / "o")
    assert len(lines(tmp_path / "o", "a", "tool_used")) == 1 and grades(tmp_path / "o")["t1", "a"]["resolved"]
