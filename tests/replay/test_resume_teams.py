"""An interruption costs a team no more than it costs one agent."""

import pytest

import harness
from harness.replay import cut_commands
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from harness.testing import Reply, bash
from support.cuts import events_in, killed_copy, line_after, patch_of, rewrite, run_file, run_of, trial_of
from support.trials import FIX, lines

PEERS = 'policy = "swarm"\npeers = 2'


def test_a_spent_budget_lets_every_tool_of_a_paid_reply_finish_with_or_without_a_cut(tmp_path):
    commands = [*(f"touch file{number}" for number in range(4)), FIX]
    reply = Reply(calls=[("bash", {"command": command}) for command in commands])
    with Simulator(by_role(peer=[reply])) as server:
        trial = trial_of(tmp_path, server.url, PEERS, tables="[budget]\ntokens = 1")
        whole = run_of(harness.run_trial(trial, tmp_path / "whole"))
        assert (whole.outcome, whole.resolved) == ("budget_exhausted", True)
        for kind in ("call_ended", "stopped"):
            cut = line_after(tmp_path / "whole", lambda event, kind=kind: event["event"] == kind)
            out = killed_copy(tmp_path / "whole", tmp_path / kind, "a", cut)
            assert run_of(harness.run_trial(trial, out)).outcome == "budget_exhausted"
            assert patch_of(out) == patch_of(tmp_path / "whole")
    assert len(server.served) == 1


TWO_WORKERS = """
import harness

class Mine(harness.Arm):
    async def solve(self, run):
        await run.delegate(["Slow.", "Quick."], harness.Delegation(worker_timeout_seconds=600, max_retries=0))
"""


def test_the_time_of_a_lost_call_does_not_count_towards_its_workers_time_out(tmp_path):
    def script(request):
        if request.agent == "worker.2":
            return Reply("Done.")
        return Reply("Done.") if request.step else bash(FIX, seconds=0.5)

    def has_ended(event):
        return event["event"] == "work_ended" and event["agent"] == "worker.2"

    with Simulator(script) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "mine.py:Mine"', code=TWO_WORKERS)
        out = tmp_path / "whole"
        harness.run_trial(trial, out)
        # The quick worker ends at the last moment, while the slow one still waits for its first reply.
        out = killed_copy(out, tmp_path / "once", "a", line_after(out, has_ended))
        *earlier, last = events_in(run_file(out, "a"))
        rewrite(run_file(out, "a"), [*earlier, last | {"t": 599.9}])
        assert run_of(harness.run_trial(trial, out)).resolved
        # Nor does that time count after a second cut.
        cut = line_after(out, lambda event: event["event"] == "tool_used")
        assert run_of(harness.run_trial(trial, killed_copy(out, tmp_path / "twice", "a", cut))).resolved


def test_a_wait_to_try_a_call_again_does_not_count_towards_a_resumed_workers_time_out(tmp_path):
    refusals = [Reply(status=503)]

    def script(request):
        if request.agent == "worker.2":
            return Reply("Done.")
        return refusals.pop() if refusals else Reply("Done.") if request.step else bash(FIX, seconds=0.5)

    with Simulator(script) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "mine.py:Mine"', code=TWO_WORKERS)
        harness.run_trial(trial, tmp_path / "whole")
        cut = line_after(tmp_path / "whole", lambda event: event["event"] == "tool_used")
        out = killed_copy(tmp_path / "whole", tmp_path / "out", "a", cut)
        # The second attempt, and all after it, come ten minutes later than they did.
        events = events_in(run_file(out, "a"))
        retry = next(place for place, event in enumerate(events) if event.get("attempt") == 2)
        later = [event | {"t": event["t"] + 600} for event in events[retry:]]
        rewrite(run_file(out, "a"), events[:retry] + later)
        report = harness.run_trial(trial, out)
    assert run_of(report).resolved and not run_of(report).mechanism.timed_out_briefs


def test_a_command_that_is_given_up_takes_no_work_of_a_peer_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cut_commands, "SECONDS_TO_REPEAT", 0.5)
    waits = "touch began; sleep 600"
    fixes = f"{FIX}; until [ -e began ]; do sleep 0.02; done; sleep 1"

    def script(request):
        if request.step:
            return Reply("Done.")
        return bash(waits) if request.agent == "peer.1" else Reply("No.", status=401, seconds=0.3)

    with Simulator(script) as server:
        trial = trial_of(tmp_path, server.url, PEERS)
        with pytest.raises(harness.Halted):
            harness.run_trial(trial, tmp_path / "out")
        server.script = lambda request: Reply("Done.") if request.step else bash(fixes)
        assert run_of(harness.run_trial(trial, tmp_path / "out")).resolved
    [told] = [
        line["output"] for line in lines(tmp_path / "out", "a", "tool_used") if line["agent"] == "peer.1"
    ]
    assert "cut off before it finished" in told and told.count("may have been kept") == 1
