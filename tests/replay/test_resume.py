"""A run that was cut off goes on from its last step, with its files, its budget and its clock."""

import csv
import re

import pytest

import harness
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from harness.testing import Reply, bash
from support.cuts import events_in, killed_copy, line_after, patch_of, rewrite, run_file, run_of, trial_of
from support.trials import FIX, lines, write

MINE = 'policy = "mine.py:Mine"'


def resumed(folder, script, cut_after, arm='policy = "solo"', *, then=None, nth=1, **settings):
    """Run a trial whole, cut it after an event, and resume it with the script `then`. Return its requests too."""
    requests = []

    def noting(request):
        requests.append(request)
        return (then or script)(request)

    with Simulator(script) as server:
        trial = trial_of(folder, server.url, arm, **settings)
        harness.run_trial(trial, folder / "whole")
        killed_copy(folder / "whole", folder / "out", "a", line_after(folder / "whole", cut_after, nth))
        server.script = noting
        report = harness.run_trial(trial, folder / "out")
    assert harness.replay_trial(folder / "out", execute=True).digest == report.digest
    return report, requests


def an(kind):
    return lambda event: event["event"] == kind


FILES = "find . -path ./.git -prune -o ! -type d -print0 | sort -z | xargs -0"
LISTING = f"{FILES} stat -c %A%N; {FILES} cksum"


def test_random_data_is_restored_as_the_agent_last_saw_it(tmp_path):
    steps = [
        "mkdir -p 'a b/c'; head -c 3000 /dev/urandom > 'a b/c/blob'; od -N90 /dev/urandom > text; : > empty",
        r"printf 'x\r\n' >> text; head -c 9 /dev/urandom >> 'a b/c/blob'; chmod +x empty; mv answer.txt moved",
        "rm text; mkdir text; date +%N > text/now; ln -s moved link",
        # The size and the date stay as they were.
        f"touch -r moved /tmp/t; head -c 6 /dev/urandom 1<> moved; touch -r /tmp/t moved; {LISTING}",
    ]
    script = by_role(solo=[*map(bash, steps), bash(LISTING)])
    _, requests = resumed(tmp_path, script, an("tool_used"), nth=4)
    [before], [after] = (request.results for request in requests)
    assert "text/now" in before and after.startswith(f"{before}\n\n[The run was interrupted")
    assert "installed packages" in after  # Agents can write there, and no record has that.


def test_a_short_command_that_was_cut_off_counts_once_and_the_agent_is_told_once(tmp_path):
    script = by_role(solo=[bash("echo once >> tally"), bash("cat tally")])
    report, requests = resumed(tmp_path, script, an("files_changed"))
    [told], [tally] = (request.results for request in requests)
    assert "was cut off" in told and "Background processes, /tmp, ignored files" in told
    assert tally == "once\n"
    assert (report.arms["a"].interrupted.resumes, report.arms["a"].interrupted.tokens.total) == (1, 0)


def test_a_long_command_that_was_cut_off_is_reported_as_such_and_leaves_no_trace(tmp_path):
    steps = ["touch /tmp/warm kept", "touch half; test -e /tmp/warm || sleep 600; echo finished", "ls"]
    _, requests = resumed(tmp_path, by_role(solo=list(map(bash, steps))), an("call_ended"), nth=2)
    [told], [listing] = (request.results for request in requests)
    assert told.startswith("[This command was cut off before it finished")
    assert listing.split() == ["answer.txt", "kept"]


def test_the_budget_goes_on_from_where_it_was_and_a_lost_call_is_not_charged_to_it(tmp_path):
    tables = "[budget]\ntokens = 6000"
    report, _ = resumed(tmp_path, lambda _: bash("true"), an("call_started"), nth=3, tables=tables)
    replies = [event["usage"] for event in lines(tmp_path / "out", "a", "call_ended")]
    tokens = [usage["input"] + usage["output"] for usage in replies]
    assert run_of(report).outcome == "budget_exhausted"
    assert sum(tokens[:-1]) < 6000 <= sum(tokens) == run_of(report).tokens.total
    assert report.arms["a"].interrupted.tokens.missing == 1


TIMED_WORKER = """
import harness

class Mine(harness.Arm):
    async def solve(self, run):
        await run.delegate(["Work."], harness.Delegation(worker_timeout_seconds=600, max_retries=0))
"""


@pytest.mark.parametrize(
    ("seconds", "held", "outcome"), [(1800, 0, "timed_out"), (700, 0, "no_winner"), (5000, 4900, "delivered")]
)
def test_a_deadline_and_a_workers_time_out_count_the_time_before_the_cut(tmp_path, seconds, held, outcome):
    with Simulator(by_role(worker=[bash("true"), bash(FIX)])) as server:
        code = TIMED_WORKER.replace("600", "None") if outcome == "timed_out" else TIMED_WORKER
        trial = trial_of(tmp_path, server.url, MINE, code=code)
        harness.run_trial(trial, tmp_path / "whole")
        out = killed_copy(
            tmp_path / "whole", tmp_path / "out", "a", line_after(tmp_path / "whole", an("tool_used"))
        )
        *earlier, last = events_in(run_file(out, "a"))
        waits = [{"event": "held", "t": seconds, "seconds": held}]
        rewrite(run_file(out, "a"), [*earlier, *waits, last | {"t": seconds}])
        run = run_of(harness.run_trial(trial, out))
    assert run.outcome == outcome and run.wall_seconds.total >= seconds


WITH_A_TOOL = """
import asyncio, pathlib, secrets
import harness

class Mine(harness.Arm):
    async def solve(self, run):
        async def draw(calls):
            with pathlib.Path("FOLDER/draws").open("a") as file:
                file.write("x")
            return [secrets.token_hex(4) for _ in calls]

        await asyncio.sleep(0.05)
        tool = harness.Tool("draw", "Draws a word.", {"type": "object"}, draw, recorded=RECORDED)
        BEFORE
        await run.agent("solo", extra_tools=[tool]).ask(ASKED)
"""
DRAWS = by_role(solo=[Reply(calls=[("draw", {})]), bash(FIX)])


def with_a_tool(folder, recorded=True, before="", asked="run.task.prompt"):
    code = WITH_A_TOOL.replace("FOLDER", str(folder)).replace("RECORDED", str(recorded))
    return code.replace("BEFORE", before).replace("ASKED", asked)


def test_a_recorded_tool_is_not_run_again(tmp_path):
    report, requests = resumed(tmp_path, DRAWS, an("call_started"), MINE, nth=2, code=with_a_tool(tmp_path))
    assert (tmp_path / "draws").read_text() == "x"
    assert run_of(report).resolved and [request.step for request in requests] == [1, 2]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"asked": "secrets.token_hex(4)"}, "call 1 by solo.1 differs: its message was"),
        ({"recorded": False}, r"an event \(tool_used\) was recorded"),
        (
            {"before": "await run.workspace.run(f'echo {secrets.token_hex(4)}')"},
            "a run of main .* was recorded",
        ),
    ],
    ids=["message", "tool", "command"],
)
def test_an_arm_that_does_not_repeat_itself_starts_again_and_the_report_says_why(tmp_path, settings, reason):
    with Simulator(DRAWS) as server:
        trial = trial_of(tmp_path, server.url, MINE, code=with_a_tool(tmp_path, **settings))
        harness.run_trial(trial, tmp_path / "whole")
        cut = line_after(tmp_path / "whole", an("call_started"), nth=2)
        report = harness.run_trial(trial, killed_copy(tmp_path / "whole", tmp_path / "out", "a", cut))
    interrupted = report.arms["a"].interrupted
    assert run_of(report).resolved and interrupted.restarts == 1 and interrupted.tokens.known > 0
    text = " ".join(harness.render_report(report, full=True).split())
    assert re.search(f"because its arm did not repeat itself: {reason}", text)
    brief = " ".join(harness.render_report(report).split())
    assert f"Not counted above: the tokens of work that was cut off, {interrupted.tokens.known:,.0f}" in brief


@pytest.mark.parametrize(
    ("steps", "reasons"),
    [
        ([FIX, "git stash", "git stash pop"], {"it had work in a git stash": 1}),
        (["git stash", FIX, "true"], {}),
    ],
)
def test_a_run_whose_work_is_in_a_stash_starts_again(tmp_path, steps, reasons):
    report, _ = resumed(tmp_path, by_role(solo=list(map(bash, steps))), an("tool_used"), nth=2)
    assert run_of(report).resolved
    assert report.arms["a"].interrupted.restart_reasons == reasons


def test_a_run_can_be_cut_off_again_and_again(tmp_path):
    script = by_role(solo=[*(bash(f"echo {number} >> tally") for number in range(3)), bash(FIX)])
    with Simulator(script) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "solo"')
        out = tmp_path / "whole"
        harness.run_trial(trial, out)
        for number, cut in enumerate([8, 0, 1, 3, 6]):
            out = killed_copy(out, tmp_path / str(number), "a", cut)
            report = harness.run_trial(trial, out)
    assert patch_of(out) == patch_of(tmp_path / "whole")
    assert len([event for event in lines(out, "a", "call_ended") if "reply" in event]) == 5
    assert (report.arms["a"].interrupted.resumes, report.arms["a"].interrupted.restarts) == (5, 0)
    harness.replay_trial(out, execute=True)

    harness.export_trial(out, "csv", tmp_path / "csv")
    calls = list(csv.DictReader((tmp_path / "csv/calls.csv").open()))
    tokens = [int(call["tokens"]) for call in calls if call["interrupted"] == "false"]
    assert sum(tokens) == run_of(report).tokens.total


def two_workers(second):
    """A supervisor's two workers. The second gets the reply `second` while the first waits for a slow one."""

    def script(request):
        if request.role == "supervisor" and not request.step:
            return Reply(calls=[("spawn_worker", {"brief": "Go."})] * 2)
        if request.role != "worker":
            return Reply("Done.")
        if request.agent.endswith("1"):
            return [bash("echo 1 >> one", seconds=1.5), bash("echo 2 >> one"), Reply("Done.")][request.step]
        return [bash(FIX, seconds=0.2), second][request.step]

    return script


@pytest.mark.parametrize("status", [401, 500], ids=["a halt", "a retry"])
def test_a_reply_that_comes_after_the_cut_is_used(tmp_path, status):
    with Simulator(two_workers(Reply("No.", status=status))) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "supervisor"', tables="[limits]\nmax_attempts = 1")
        if status == 401:
            with pytest.raises(harness.Halted):
                harness.run_trial(trial, tmp_path / "out")
        else:
            assert run_of(harness.run_trial(trial, tmp_path / "out")).outcome == "endpoint_failed"
            assert harness.dry_run(trial, tmp_path / "out", retry=True).runs == 1
        server.script = two_workers(Reply("Done."))
        report = harness.run_trial(trial, tmp_path / "out", retry=True)
    served = [call for call in server.served if call.run]
    assert run_of(report).resolved and b"+1\n+2\n" in patch_of(tmp_path / "out")
    assert len(served) == 2 + 3 + 2
    assert run_of(report).tokens.total == sum(call.input + call.output for call in served)
    harness.replay_trial(tmp_path / "out", execute=True)


def test_a_retry_never_draws_a_graded_run_again(tmp_path):
    with Simulator(by_role(solo=[bash("echo still wrong > answer.txt")])) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "solo"')
        first = harness.run_trial(trial, tmp_path / "out")
        server.script = by_role(solo=[bash(FIX)])
        again = harness.run_trial(trial, tmp_path / "out", retry=True)
    assert (again.digest, run_of(again).resolved, len(server.served)) == (first.digest, False, 2)


FLAKY_JUDGE = """
import pathlib
from harness.judges.exit_code import ExitCode

class Flaky(ExitCode):
    async def test(self, *arguments, **options):
        if pathlib.Path("FOLDER/broken").exists():
            raise RuntimeError("the licence server is down")
        return await super().test(*arguments, **options)
"""


def test_a_retry_grades_a_run_that_lacks_a_grade_without_a_call(tmp_path):
    with Simulator(by_role(solo=[bash(FIX)])) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "solo"')
        judge = FLAKY_JUDGE.replace("FOLDER", str(tmp_path))
        write(
            tmp_path / "tasks/t1", {"task.toml": 'test = "sh check.sh"\njudge = "j.py:Flaky"', "j.py": judge}
        )
        harness.freeze_trial(trial, tmp_path / "out")
        (tmp_path / "broken").touch()
        assert run_of(harness.run_trial(trial, tmp_path / "out")).loss.cause == "no_grade"
        (tmp_path / "broken").unlink()
        report = harness.run_trial(trial, tmp_path / "out")
        assert run_of(report).resolved is None and " --retry" in harness.render_report(report)
        report = harness.run_trial(trial, tmp_path / "out", retry=True)
        assert run_of(report).resolved and "--retry" not in harness.render_report(report)
    assert len(server.served) == 2
    harness.replay_trial(tmp_path / "out")
