"""A change and its control differ in nothing else, and a change is idle only if it can alter nothing."""

import shutil
import tomllib
from pathlib import Path

import pytest

import harness
from harness.config.trial_file import read_trial_file
from harness.ledger.reader import read_ledger
from harness.ledger.records import latest_record
from harness.ledger.run_events import CapMet, ToolUsed
from harness.replay.cut_commands import WHAT_WAS_LOST
from harness.simulator.script import Reply, bash
from harness.why.hidden_effects import hidden_partings
from support import cuts
from support.trials import FIX, lines, make_task, write

TESTING = "roles.reviewer.instructions=Test it."
NO_SANDBOX = 'sandbox = "none"'
ARMS = """
import itertools

import harness

plays = itertools.count()


class Moody(harness.Arm):
    moody: bool = False

    async def solve(self, run):
        # It follows its record while the experiment is designed, and never again.
        first_words = "Plan, please." if self.moody and next(plays) else "Plan."
        await run.agent("planner").ask(first_words)
        await run.agent("coder").ask("Code it." if self.moody else "Code.")


class Searching(harness.Arm):
    depth: int = 1

    async def solve(self, run):
        async def search(calls):
            return [f"depth {self.depth}" for _ in calls]

        tool = harness.Tool("search", "Searches.", {"type": "object"}, search, recorded=True)
        await run.agent("coder", extra_tools=[tool]).ask("Code.")


class Looking(harness.Arm):
    looks_first: bool = False

    async def solve(self, run):
        await run.agent("planner").ask("Plan.")
        if self.looks_first:
            await run.workspace.changed()
        await run.agent("coder").ask("Code.")
"""


def lose_alone(lab, policy, script=None, settings="", **options):
    write(lab.folder, {"mine.py": ARMS})
    arms = f'[arms.a]\npolicy = "{policy}"\n{settings}\n'
    lab.lose(1, script or lab.server.script, arms, claim="", top=NO_SANDBOX, **options)


def test_a_branch_that_began_again_is_not_credited_with_its_second_draw(lab):
    def script(request):
        if request.role == "planner" and request.run != "t1/a/1" and not request.results:
            return bash(FIX)
        return Reply("Done.")

    lose_alone(lab, "mine.py:Moody", script)
    [result] = lab.why("moody=true")
    report = harness.load_report(lab.out)
    assert {run.arm: run.resolved for run in report.runs} == {"a-try1": True, "a-control1": False}
    assert (result.resolved_with, result.branches[0].lopsided, result.p) == (0, True, 1.0)
    assert "no fair test" in " ".join(harness.render_report(report).split())


def test_a_setting_that_only_a_recorded_tool_reads_is_not_idle(lab):
    def script(request):
        if not request.step:
            return Reply(calls=[("search", {})])
        return bash(FIX) if request.results[0].startswith("depth 2") else Reply("Done.")

    lose_alone(lab, "mine.py:Searching", script)
    [result] = lab.why("depth=2")
    assert (result.resolved_with, result.resolved_without) == (1, 0)
    assert lab.calls("a-control1") == {"coder": 1}


def test_a_change_to_how_forks_are_merged_is_not_idle(lab):
    lose_alone(lab, "split", settings="partial_merges = false")
    [result] = lab.why("partial_merges=true")
    assert result.branches[0].parts_at == "the arm's next merge" and not lab.server.served
    for arm, by_file in (("a-try1", True), ("a-control1", False)):
        [merge] = [line for line in lines(lab.out, arm, "acted") if line["action"] == "merge"]
        assert merge.get("by_file", False) == by_file


def test_an_agent_that_starts_after_the_cut_gets_no_notice_in_either_branch(lab):
    def script(request):
        return bash("echo seen") if request.role == "coder" and not request.step else Reply("Done.")

    lose_alone(lab, "mine.py:Looking", script)
    lab.why("looks_first=true")
    outputs = [line["output"] for line in lines(lab.out, event="tool_used")]
    assert len(outputs) == 2 and outputs[0] == outputs[1] and WHAT_WAS_LOST not in outputs[0]


def test_a_cap_that_was_met_parts_at_the_first_command(lab):
    """A pipe hides the exit code of a command that met the cap, so the record names a later one."""
    lose_alone(lab, "solo", lambda request: bash("true") if request.step < 3 else Reply("Done."))
    ledger = read_ledger(lab.source)
    record = latest_record(ledger, next(iter(ledger.finished())))
    commands = [place for place, event in enumerate(record) if isinstance(event, ToolUsed)]
    before = read_trial_file(lab.trial).arms["a"]
    after = before.model_copy(update={"budget": before.budget.model_copy(update={"memory_mb": 99_999})})
    assert not list(hidden_partings(record, before, after, {}, {}))
    record.insert(commands[-1], CapMet(cap="memory_mb"))
    assert [parting.events for parting in hidden_partings(record, before, after, {}, {})] == commands[:1]


@pytest.mark.parametrize("model", ["temperature = 0.0", "body.seed = 7", "temperature = 0.7"])
def test_a_control_that_may_be_no_second_draw_is_warned_of(lab, model):
    lose_alone(lab, "team", model=model)
    forecast = str(harness.forecast_why(lab.source, changes=[TESTING]))
    lab.why(TESTING)
    report = " ".join(harness.render_report(harness.load_report(lab.out)).split())
    for text in (forecast, report):
        assert ("may only repeat its loss" in text) == (model != "temperature = 0.7")


def test_a_lost_run_that_was_killed_and_then_reused_is_inherited(lab):
    lose_alone(lab, "team")
    third_call = cuts.line_after(lab.source, lambda event: event["event"] == "call_started", 3)
    killed = cuts.killed_copy(lab.source, lab.folder / "killed", "a", third_call)
    harness.run_trial(lab.trial, killed)
    lab.source = lab.folder / "reused"
    harness.run_trial(lab.trial, lab.source, reuse=[killed])
    lab.server.served.clear()
    [result] = lab.why(TESTING)
    assert lab.calls("a-control1") == {"reviewer": 1} and result.resolved_with == 1
    shutil.rmtree(lab.source)
    shutil.rmtree(lab.folder / "tasks")
    harness.replay_trial(lab.out, execute=True)


def test_a_released_trial_can_try_what_its_release_lacked(tmp_path):
    released = shutil.copytree(Path(__file__).parents[1] / "e2e/released/every-arm", tmp_path / "old")
    out = tmp_path / "why"
    report = harness.explain_losses(
        released / "ledger", out, arm="capped", changes=["model.warn_of_limits=true"]
    )
    assert {run.outcome for run in report.runs} == {"step_limit"}
    assert lines(out, "capped-try1", "notified") and not lines(out, "capped-control1", "notified")


def test_the_mended_trial_runs_from_its_own_folder_and_its_new_tasks_do_no_harm(lab):
    arms = '[arms.solo]\npolicy = "solo"\n[arms.team]\npolicy = "team"\n[arms.swarm]\npolicy = "swarm"\n'
    faults = "[faults.peer]\nlatency_seconds = 0.01\n[faults.coder]\nlatency_seconds = 0.01\n"
    write(lab.folder, {"token": "dummy"})
    lab.lose(1, arms=arms, top=NO_SANDBOX, tables=faults, model='api_key_command = "cat token"')
    lab.why(TESTING)
    assert list(tomllib.loads((lab.out / "mended.toml").read_text())["faults"]) == ["coder"]
    assert all(run.resolved for run in harness.run_trial(lab.out / "mended.toml", lab.folder / "full").runs)

    make_task(lab.folder / "tasks/new")
    assert harness.forecast_why(lab.source).experiments[0].pairs == 1
    write(lab.folder, {"tasks/t1/prompt.md": "Another task.\n"})
    with pytest.raises(harness.BadInput, match=r"t1 was changed.*\n.*Undo the change"):
        harness.forecast_why(lab.source)
