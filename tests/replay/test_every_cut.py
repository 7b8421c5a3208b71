"""Wherever a run is cut off, it ends as it would have, and no reply that was recorded is paid for again."""

import os
import random
import re
import time

import pytest

import harness
from harness.testing import Reply, bash
from support.cuts import events_in, killed_copy, patch_of, run_file, run_of, trial_of
from support.trials import FIX
from support.windowed import WindowedServer

EVERY_LINE = bool(os.environ.get("EVERY_LINE"))
"""Set this variable to cut each record at all of its lines, and not at a few."""


def by_steps(**replies):
    """A model that finds its place by the marks in its request, so that a summary does not confuse it."""

    def model(call):
        if call.for_summary:
            return Reply("Notes.")
        turns = replies[call.role]
        step = max(map(int, re.findall(r"step-(\d+)\.", call.text)), default=0)
        turn = turns[step] if step < len(turns) else "Done."
        if isinstance(turn, str):
            return Reply(turn) if turn == "Done." else bash(f"{turn} # step-{step + 1}.")
        return Reply(f"step-{step + 1}.", calls=turn)

    return model


def check_every_cut(folder, server, trial, cuts):
    """Cut a finished run at some lines, resume each, and compare it with the run that was never cut."""
    whole = run_of(harness.run_trial(trial, folder / "whole"))
    first_sent = list(server.calls)
    record = events_in(run_file(folder / "whole", "a"))
    assert whole.resolved
    places = range(len(record))
    for cut in places if EVERY_LINE else random.Random(1).sample(places, cuts):
        server.calls.clear()
        out = killed_copy(folder / "whole", folder / f"cut{cut}", "a", cut)
        report = harness.run_trial(trial, out)
        assert (cut, report.arms["a"].interrupted.restarts, server.malformed) == (cut, 0, [])
        assert (cut, patch_of(out)) == (cut, patch_of(folder / "whole"))

        # What was answered is not asked again, and a call that was in flight is sent again byte for byte.
        starts = {event["call"]: event for event in record[:cut] if event["event"] == "call_started"}
        answered = {
            event["call"] for event in record[:cut] if "reply" in event or event["event"] == "gave_up"
        }
        sent_again = {call.text for call in server.calls}
        for agent in {event["agent"] for event in starts.values()}:
            numbers = [number for number, event in starts.items() if event["agent"] == agent]
            requests = [call.text for call in first_sent if call.agent.replace("%2F", "/") == agent]
            for number, request in zip(numbers, requests, strict=False):
                if requests.count(request) == 1 and not any(
                    call.text == request and call.agent.replace("%2F", "/") != agent for call in first_sent
                ):
                    assert (cut, number, request in sent_again) == (cut, number, number not in answered)

        kept = [event["usage"] for event in record[:cut] if event.get("usage")]
        paid = sum(usage["input"] + usage["output"] for usage in kept) + sum(c.tokens for c in server.served)
        assert (cut, run_of(report).tokens.total) == (cut, paid)
        harness.replay_trial(out, execute=True)
    return record


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_signed_reasoning_and_compactions_are_rebuilt_exactly(tmp_path, api):
    steps = [f"echo {number} >> tally; printf '%5000s' ." for number in range(7)]
    with WindowedServer(by_steps(solo=[*steps, FIX]), window=6000) as server:
        model = f'api = "{api}"\nstream = false\nmax_output_tokens = 500'
        trial = trial_of(tmp_path, server.url, 'policy = "solo"', model=model)
        record = check_every_cut(tmp_path, server, trial, cuts=3)
    kinds = [event["event"] for event in record]
    assert kinds.count("compacted") >= 2 and "gave_up" in kinds


def test_workers_forks_conflicts_and_follow_ups_go_on_as_they_were(tmp_path):
    def spawn(brief):
        return "spawn_worker", {"brief": brief}

    supervisor = by_steps(
        supervisor=[
            "echo mine > own.txt; rm answer.txt; ln -s own.txt link",
            [spawn("first"), spawn("second")],
            [("take_files", {"worker": "worker.2", "markers": False})],
            [("follow_up", {"worker": "worker.1", "message": "more"})],
        ]
    )
    workers = {
        "worker.1": by_steps(worker=["echo 1 >> one; echo wrong > answer.txt", "chmod +x one"]),
        "worker.2": by_steps(worker=["printf '\\0\\377' >> 'twö'", FIX]),
    }

    def first_has_merged():
        latest = max(tmp_path.glob("*/runs"), key=lambda runs: runs.stat().st_ctime)
        return any(b'"action":"merge"' in path.read_bytes() for path in latest.iterdir())

    def model(call):
        if call.role == "supervisor":
            return supervisor(call)
        while call.agent.endswith("2") and "step-2." in call.text and not first_has_merged():
            time.sleep(0.01)
        if '"more' in call.text and "step-9." not in call.text:
            return bash("echo again >> one # step-9.")
        return workers[call.agent[-8:]](call)

    with WindowedServer(model, window=10**6) as server:
        trial = trial_of(tmp_path, server.url, 'policy = "supervisor"', model="stream = false")
        record = check_every_cut(tmp_path, server, trial, cuts=6)
    assert [event["merged"] for event in record if event.get("action") == "take"] == [["answer.txt"]]
