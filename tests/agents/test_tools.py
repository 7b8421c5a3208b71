"""Tools of an arm's own: JSON Schemas, errors that go back to the model, and recorded results."""

import socket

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


def refers(reference, **rest):
    return {"properties": {"n": {"$ref": reference}}, **rest}


@pytest.mark.parametrize(
    "schema",
    [
        refers("#/definitions/N"),
        refers("#anchor"),
        refers("other.json"),
        refers("#/required", required=["n"]),
        refers("#/required/n", required=["n"]),
        refers("#/minProperties", minProperties=1),
        refers("#/components/N", components={"N": {"items": {"$ref": "#/components/M"}}}),
        {"anyOf": [{"$dynamicRef": "#gone"}]},
    ],
)
def test_a_reference_that_leads_to_no_schema_is_refused_when_the_tool_is_made(schema):
    with pytest.raises(ValueError, match=r'the tool "halve" refer to ".+", which is no schema within them'):
        Tool("halve", "Halve.", schema, halve)


def test_a_remote_reference_is_refused_and_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(ValueError, match="Nothing is fetched"):
            Tool("halve", "Halve.", refers(f"http://127.0.0.1:{server.getsockname()[1]}/n.json"), halve)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "schema",
    [
        refers("#/$defs/N", **{"$defs": {"N": {"type": "integer"}}}),
        refers("#/definitions/N", definitions={"N": {"type": "integer", "items": {"$ref": "#"}}}),
        refers("#n", **{"$defs": {"N": {"$anchor": "n", "type": "integer"}}}),
        refers("urn:n", **{"$defs": {"N": {"$id": "urn:n", "$ref": "#/x", "x": {"type": "integer"}}}}),
        refers("http://json-schema.org/draft-07/schema#/definitions/nonNegativeInteger"),
        {"properties": {"n": {"type": "integer"}, "$ref": {"default": {"$ref": "only data"}}}},
    ],
)
def test_a_sound_reference_is_followed(schema):
    class Refers(Arm):
        async def solve(self, run):
            await run.agent("solo", extra_tools=[Tool("halve", "Halve.", schema, halve)]).ask("Go.")

    result = try_arm(Refers(), {"solo": [Reply(calls=[("halve", {"n": 4}), ("halve", {"n": "4"})])]})
    half, refused = result.requests[1].results
    assert half == "2" and "is not of type 'integer'" in refused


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
