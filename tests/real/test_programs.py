"""The real programs on a scripted endpoint, by the recipes in examples/programs/ as they stand."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.programs import arms, run_programs, spend_by_role, texts
from support.trials import FIX, grades, lines, make_task

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "examples/programs"


@pytest.fixture
def run_recipe(tmp_path, monkeypatch):
    """Runs a recipe with another endpoint and task, and checks what must hold of every program."""

    def run(name, script):
        for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(variable, "dummy")
        make_task(tmp_path / "tasks/t1")
        trial, out = tmp_path / "trial.toml", tmp_path / "out"
        with Simulator(script) as server:
            text = re.sub(r"(?m)^base_url = .*", f'base_url = "{server.url}"', (RECIPES / name).read_text())
            text = text.replace('suite = "starter"', 'path = "tasks"').replace("= 900", "= 200")
            trial.write_text(re.sub(r'"(\.\./\.\./[^"]+|langgraph)"', rf'"{RECIPES}/\1"', text))
            report = harness.run_trial(trial, out).to_dict()
        endings = [(line["outcome"], line.get("detail")) for line in lines(out, event="run_ended")]
        assert endings == [("delivered", None)] * 2
        assert [grade["resolved"] for grade in grades(out).values()] == [True, True]
        assert spend_by_role(out) == server.tokens_by_role()
        served = Counter()
        for call in server.served:
            served[call.run.split("/")[1], call.role] += call.input + call.output
        assert served == {
            (name, role): spend["tokens"]["total"]
            for name, arm in report["arms"].items()
            for role, spend in arm["roles"].items()
        }
        return out

    return run


def tree(out, arm):
    return [(line["agent"], line["role"], line.get("parent")) for line in lines(out, arm, "agent_started")]


def team_script(spawn_tool, delegate, fix):
    """With the tool to spawn, the main agent delegates. The script tells who asks by the request alone."""

    def script(request):
        leads = spawn_tool in request.tools and "Fix it for me" not in json.dumps(request.asked)
        if leads and request.role == "main":
            assert "Use sub-agents" in json.dumps(request.body)
        replies = delegate if leads and request.role == "main" else [fix]
        return replies[request.step] if request.step < len(replies) else Reply("Done.")

    return script


def test_codex_runs_solo_against_subagents_which_are_charged_under_their_own_role(run_recipe):
    brief = {"task_name": "fix", "message": "Fix it for me.", "fork_turns": "none"}
    delegate = [
        Reply(calls=[("collaboration.spawn_agent", brief)]),
        Reply(calls=[("collaboration.wait_agent", {"timeout_ms": 60_000})]),
    ]
    patch = "*** Begin Patch\n*** Update File: answer.txt\n@@\n-wrong\n+right\n*** End Patch"
    fix = Reply(calls=[("exec", f"text(await tools.apply_patch({json.dumps(patch)}))")])
    out = run_recipe("codex.toml", team_script("spawn_agent", delegate, fix))
    assert tree(out, "solo") == [("main.1", "main", None)]
    assert tree(out, "subagents") == [("main.1", "main", None), ("main.1/subagent.1", "subagent", "main.1")]
    used = {(line["agent"], line["tool"]) for line in lines(out, "subagents", "tool_used")}
    assert used == {("main.1", "spawn_agent"), ("main.1", "wait_agent"), ("main.1/subagent.1", "exec")}


def test_claude_code_runs_solo_against_subagents_which_are_charged_under_their_own_role(run_recipe):
    brief = {"description": "Fix", "prompt": "Fix it for me.", "run_in_background": False}
    fix = Reply(calls=[("Bash", {"command": FIX})])
    out = run_recipe("claude-code.toml", team_script("Agent", [Reply(calls=[("Agent", brief)])], fix))
    assert tree(out, "solo") == [("main.1", "main", None)]
    assert tree(out, "subagents") == [("main.1", "main", None), ("main.1/subagent.1", "subagent", "main.1")]
    used = {(line["agent"], line["tool"]) for line in lines(out, "subagents", "tool_used")}
    assert used == {("main.1", "Agent"), ("main.1/subagent.1", "Bash")}


def test_mini_swe_agent_runs_against_the_built_in_agent(run_recipe):
    submit = bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    out = run_recipe("mini-swe-agent.toml", by_role(solo=[bash(FIX)], main=[bash(FIX), submit]))
    assert texts(out, "mini", "call_started", "role") == ["main", "main"]


def test_a_langgraph_application_names_its_roles_in_a_header(run_recipe):
    out = run_recipe("langgraph.toml", by_role(coder=[bash(FIX)], reviewer=["APPROVE"]))
    assert texts(out, "solo", "call_started", "role") == ["coder", "coder"]
    assert texts(out, "reviewed", "call_started", "role") == ["coder", "coder", "reviewer"]


SDKS = """
import anthropic, openai

gpt, claude = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)
ask = {"model": "any", "messages": [{"role": "user", "content": "Hello."}]}
print(gpt.chat.completions.create(**ask).choices[0].message.content)
chunks = gpt.chat.completions.create(**ask, stream=True)
print("".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices))
print(gpt.responses.create(model="any", input="Hello.").output_text)
with gpt.responses.stream(model="any", input="Hello.") as stream:
    print(stream.get_final_response().output_text)
print(claude.messages.create(**ask, max_tokens=99).content[0].text)
with claude.messages.stream(**ask, max_tokens=99) as stream:
    print(stream.get_final_text())
try:
    gpt.embeddings.create(model="any", input="Hello.")
except openai.NotFoundError as error:
    print(error.body["message"][:19])
"""


def test_the_official_sdks_work_through_the_gateway_with_no_settings_of_their_own(tmp_path):
    arm = (
        f'[arms.sdks]\npolicy = "command"\nfolders.SDKS = "{ROOT}/.cache/programs/langgraph"\n'
        f"""command = '"$SDKS/bin/python" -c "$PROGRAM"'\nenv.PROGRAM = {json.dumps(SDKS)}\n"""
    )
    with Simulator(by_role()) as server:
        out = run_programs(tmp_path, server.url, arm + arms(idle="pass"))
    assert texts(out, "sdks", "acted", "text") == ["Done.\n" * 6 + "Pairtrial's gateway\n"]
    assert len(server.served) == 6 and spend_by_role(out) == server.tokens_by_role()


def test_a_program_in_a_container_reaches_the_gateway_and_its_folder_but_not_the_tasks(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_IMAGE", "localhost/pairtrial-test")
    program = f"""
        assert call(role="main", stream=True)[0] == 200
        assert os.path.exists(os.environ["TRIAL"] + "/trial.toml")
        assert not os.path.exists(os.environ["TRIAL"] + "/tasks/t1/gold.patch")
        os.system("{FIX}")
    """
    tables = (arms(a=program) + 'folders.TRIAL = "."\n' + arms(b="while True: call()")).replace(
        "python ", "python3 "
    )
    with Simulator(by_role()) as server:
        out = run_programs(
            tmp_path, server.url, tables, top='sandbox = "podman"', tables="[budget]\ntokens = 200"
        )
    assert texts(out, "a", "run_ended", "outcome") == ["delivered"] and grades(out)["t1", "a"]["resolved"]
    assert texts(out, "b", "run_ended", "outcome") == ["budget_exhausted"]
    assert spend_by_role(out) == server.tokens_by_role()
