"""Tools of an arm's own: JSON Schemas, errors that go back to the model, and recorded results."""

import pytest

import harness
from harness import Arm, Tool, ToolError
from harness.simulator.script import by_role
from harness.testing import Reply, Simulator, try_arm
from support.trials import lines, make_trial, write

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def halve(calls):
    if any(call["n"] < 0 for call in calls):
        raise ToolError("it is out of order")
    return [ToolError("it is odd") if call["n"] % 2 else str(call["n"] // 2) for call in calls]


class Halves(Arm):
    async def solve(self, run):
        await run.agent("solo", extra_tools=[Tool("halve", "Halve.", SCHEMA, halve)]).ask("Go.")


def test_a_schema_is_sent_and_checked_and_a_tool_error_goes_back_to_the_model():
    first = [{"n": 4}, {"n": 3}, {"n": "4"}, {}, "[4]", '{"n": NaN}', "{"]
    replies = [Reply(calls=[("halve", each) for each in calls]) for calls in (first, [{"n": -1}, {"n": 2}])]
    result = try_arm(Halves(), {"solo": replies})

    assert result.outcome == "empty_patch", result.detail
    assert result.requests[0].body["tools"][-1]["function"]["parameters"] == SCHEMA
    half, odd, *refused = result.requests[1].results
    assert (half, odd) == ("2", "Error: it is odd")
    assert [text.startswith("Error: halve was not run") for text in refused] == [True] * 5
    assert "n: '4' is not of type 'integer'" in refused[0]
    assert result.requests[2].results == ["Error: it is out of order"] * 2


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"type": "string"}, {"required": "n"}])
def test_a_wrong_schema_is_refused_with_the_tools_name(schema):
    with pytest.raises(ValueError, match='the arguments of the tool "halve"'):
        Tool("halve", "Halve.", schema, halve)


LOOKS_UP = """
from pathlib import Path
from harness import Arm, Tool

class LooksUp(Arm):
    folder: str

    async def solve(self, run):
        async def read(calls):
            return [Path(self.folder, call["name"]).read_text() for call in calls]

        tool = Tool("read", "Read.", {"required": ["name"]}, read, recorded=True)
        await run.agent("solo", extra_tools=[tool]).ask("Go.")
"""


def test_a_recorded_tool_is_not_run_in_a_replay_even_where_it_crashed(tmp_path):
    write(tmp_path, {"arm.py": LOOKS_UP, "all/a": "one", "all/b": "two", "some/a": "one"})
    arms = "".join(
        f'[arms.{name}]\npolicy = "arm.py:LooksUp"\nfolder = "{tmp_path / name}"\n'
        for name in ("all", "some")
    )
    calls = [("read", {"name": "a"}), ("bash", {"command": "true"}), ("read", {}), ("read", {"name": "b"})]
    with Simulator(by_role(solo=[Reply(calls=calls)])) as server:
        harness.run_trial(make_trial(tmp_path, server.url, arms=arms, claim=""), out := tmp_path / "out")
    assert {"one", "two"} < {line["output"] for line in lines(out, "all", "tool_used")}
    (crashed,) = lines(out, "some", "run_ended")
    assert crashed["outcome"] == "crashed" and 'the tool "read" raised FileNotFoundError' in crashed["detail"]

    write(tmp_path, {"all/a": "changed", "some/b": "there now"})
    harness.replay_trial(out, execute=True)
