import pytest

import harness
from harness import Arm, Brief, Delegation
from harness.arms.solo import Solo
from harness.arms.supervisor import Supervisor
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from harness.testing import Reply, bash, try_arm
from support.trials import FIX, TWO_ARMS, lines, make_trial

PRICE = {"price": {"input": 1.0, "output": 1.0}}


def spawn(count):
    return Reply(calls=[("spawn_worker", {"brief": f"brief {n}"}) for n in range(1, count + 1)])


def follow_up(*workers):
    return Reply(calls=[("follow_up", {"worker": name, "message": "Go on."}) for name in workers])


def take(worker, **options):
    return Reply(calls=[("take_files", {"worker": worker, **options})])


def told(result, tool):
    return [line["output"] for line in result.events("tool_used") if line["tool"] == tool]


def test_a_worker_follows_up_with_its_history_in_the_repository_as_it_now_is():
    replies = {
        "supervisor": [spawn(1), bash("echo lead >> a"), follow_up("worker.1", "worker.1", "worker.9")],
        "worker": [bash("echo first > a"), "A private thought.", bash("cp a b"), "Copied."],
    }
    result = try_arm(Supervisor(), replies, files={"a": "old\n"}, model=PRICE)

    assert result.files == {"a": "first\nlead\n", "b": "first\nlead\n"}
    calls = [request for request in result.requests if request.role == "worker"]
    assert {call.agent for call in calls} == {"supervisor.1/worker.1"} and "private" in str(calls[-1].body)
    assert result.asked("worker")[1].endswith("Go on.\n\nGo on.")
    done = [line["delivered"] for line in result.events("delegated") if line["state"] == "done"]
    assert done == [["supervisor.1/worker.1"]] * 2

    own = {line["call"] for line in result.events("call_started") if line["role"] == "worker"}
    usages = [line["usage"] for line in result.events("call_ended") if line["call"] in own]
    tokens = sum(usage["input"] + usage["output"] for usage in usages)
    report, _, refusal = told(result, "follow_up")
    assert report.startswith(
        "The worker returned. Its ID is worker.1.\nIt changed 1 file, +2 -0 lines.\nMerged: b\n"
        f"Its spend so far: {tokens:,} tokens, $0.00"
    )
    assert report.endswith("Its report:\nCopied.") and "These are: worker.1" in refusal


def test_that_a_worker_changed_nothing_comes_before_its_claim():
    result = try_arm(Supervisor(), {"supervisor": [spawn(1)], "worker": ["I fixed it."]})
    [report] = told(result, "spawn_worker")
    assert report.index("It changed no file.") < report.index("cost unknown") < report.index("I fixed it.")


def test_a_follow_up_that_fails_is_dropped_and_not_retried():
    refusal = Reply("blocked by content_filter", status=400)
    replies = {
        "supervisor": [spawn(1), follow_up("worker.1"), follow_up("worker.1")],
        "worker": [bash("touch a"), "Done.", bash("touch b"), refusal],
    }
    result = try_arm(Supervisor(), replies)
    failed, refused = told(result, "follow_up")
    assert list(result.files) == ["a"] and len(result.events("work_ended")) == 2
    assert "not kept: b" in failed and "There is none" in refused


def test_only_a_worker_can_get_a_follow_up():
    class Mistaken(Arm):
        async def solve(self, run):
            await run.delegate([Brief("Go on.", agent=run.agent("solo"))])

    assert "solo.1 is not a worker" in try_arm(Mistaken(), {}).detail


def test_a_users_delegation_still_merges_all_of_a_workers_files_or_none():
    class Own(Arm, Delegation):
        async def solve(self, run):
            await run.delegate(["one", "two"], self)

    replies = {f"worker.{n}": [bash(f"echo {n} > a; touch own{n}")] for n in (1, 2)}
    files = try_arm(Own(), replies).files
    assert list(files) == ["a", f"own{files['a'].strip()}"]


def test_an_arm_that_renders_the_result_with_only_the_work_still_can():
    class Own(Supervisor):
        async def solve(self, run):
            [work] = await run.delegate(["one"], self)
            run.decide("told", run.prompt("result", work=work))

    assert "Merged: a" in try_arm(Own(), {"worker": [bash("touch a")]}).decisions[0][1]


@pytest.mark.parametrize("markers", [True, False])
def test_a_conflict_holds_back_one_file_which_the_supervisor_takes_and_the_run_replays(tmp_path, markers):
    def script(request):
        name = request.agent.rpartition("/")[2]
        if request.role == "worker":
            steps = [bash(f"echo {name} > answer.txt; echo kept > {name}"), Reply("Done."), bash(FIX)]
        elif request.role == "supervisor":
            losers.extend(
                name for text in request.results for name in ("worker.1", "worker.2") if lost(text, name)
            )
            loser = "".join(losers)
            steps = [
                spawn(2),
                take(loser, markers=markers),
                take(loser),
                bash("cat answer.txt"),
                follow_up(loser),
            ]
        else:
            steps = []
        return steps[request.step] if request.step < len(steps) else Reply("Done.")

    def lost(text, name):
        return f"Merged: {name}\nNot merged: answer.txt\n" in text

    losers = []
    with Simulator(script) as server:
        tables = "[faults.worker]\nmissing_usage_rate = 1.0"
        report = harness.run_trial(
            make_trial(tmp_path, server.url, arms=TWO_ARMS, tables=tables), tmp_path / "out"
        )

    [loser] = losers
    used = [
        line for line in lines(tmp_path / "out", "supervisor", "tool_used") if line["agent"] == "supervisor.1"
    ]
    _, _, taken, again, shown, followed = (line["output"] for line in used)
    assert taken.startswith("Written: answer.txt") and again.startswith("Error")
    assert loser in shown and ("<<<<<<< current" in shown) == markers
    assert "Its spend so far: unknown tokens, cost unknown." in followed
    assert lines(tmp_path / "out", "supervisor", "run_ended")[0]["changed"] == [
        "answer.txt",
        "worker.1",
        "worker.2",
    ]
    [run] = [run for run in report.runs if run.arm == "supervisor"]
    seen = run.mechanism
    assert run.resolved and (seen.workers, seen.briefs, seen.conflicts, seen.discarded) == (2, 3, 1, 0)
    harness.replay_trial(tmp_path / "out", execute=True)


HASTY = """
from pairtrial import Arm, Brief, Delegation


class Hasty(Arm):
    async def solve(self, run):
        works = await run.delegate(["one", "two"], by_file=True)
        follow_ups = [Brief("Go on.", agent=work.agent) for work in works]
        await run.delegate(follow_ups, Delegation(worker_timeout_seconds=0.1))
"""


def test_a_partly_merged_worker_whose_follow_up_timed_out_is_not_discarded_and_the_run_replays(tmp_path):
    def script(request):
        name = request.agent.rpartition("/")[2]
        steps = [bash(f"echo {name} > answer.txt; touch {name}"), Reply("Done."), bash("sleep 600")]
        return steps[request.step] if request.role == "worker" else Reply("Done.")

    (tmp_path / "hasty.py").write_text(HASTY)
    with Simulator(script) as server:
        arms = TWO_ARMS.replace('policy = "supervisor"', 'policy = "hasty.py:Hasty"')
        report = harness.run_trial(make_trial(tmp_path, server.url, arms=arms), tmp_path / "out")

    [seen] = [run.mechanism for run in report.runs if run.arm == "supervisor"]
    assert (seen.timed_out_briefs, seen.conflicts, seen.discarded, seen.delivery) == (2, 1, 0, "partial")
    harness.replay_trial(tmp_path / "out", execute=True)


@pytest.mark.parametrize(
    ("delay", "loss"),
    [
        (Reply(status=429, seconds=0.5, headers={"Retry-After": "4"}), None),
        (Reply(status=502, seconds=0.5, headers={"Retry-After": "4"}), None),
        (bash("sleep 600"), ("limit", "worker_timeout")),
    ],
)
def test_a_workers_time_out_counts_its_own_work_alone_and_is_a_limit(tmp_path, delay, loss):
    delays = [delay]

    def script(request):
        if request.role != "worker":
            return spawn(2) if (request.role, request.step) == ("supervisor", 0) else Reply("Done.")
        if request.agent.endswith("2"):  # While it works, the run's own clock goes on.
            return bash("sleep 600")
        return delays.pop() if delays else [bash(FIX), Reply("Done.")][request.step]

    with Simulator(script) as server:
        arms = f"{TWO_ARMS}worker_timeout_seconds = 3\nmax_retries = 0\n"
        report = harness.run_trial(make_trial(tmp_path, server.url, arms=arms), tmp_path / "out")
    [run] = [run for run in report.runs if run.arm == "supervisor"]
    assert (run.loss and (run.loss.owner, run.loss.cause)) == loss
    harness.replay_trial(tmp_path / "out", execute=True)


def test_a_worker_whose_replies_cannot_be_parsed_keeps_its_work_as_a_solo_agent_does():
    slip = Reply('{"code": "tool_use_failed"}', status=400)
    replies = {"solo": [bash("touch a"), slip], "supervisor": [spawn(1)], "worker": [bash("touch a"), slip]}
    assert try_arm(Supervisor(), replies).files == try_arm(Solo(), replies).files == {"a": ""}


@pytest.mark.parametrize(("model", "cause"), [("", "output_cap"), ("ask_to_go_on = false", "limit_exceeded")])
def test_a_stated_limit_that_ends_only_a_worker_owns_the_loss_as_it_does_for_solo(tmp_path, model, cause):
    def script(request):
        if request.role == "supervisor":
            return Reply("I give up.") if request.step else spawn(1)
        return Reply("Could not finish the message because max_tokens was reached.", status=400)

    with Simulator(script) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url, model=model), tmp_path / "out")
    assert [(run.loss.owner, run.loss.cause) for run in report.runs] == [("limit", cause)] * 2


def test_a_workers_file_whose_name_is_not_utf_8_is_delivered_and_replays(tmp_path):
    work = [bash(f"{FIX}; touch $'caf\\xe9.txt'")]
    with Simulator(by_role(solo=work, supervisor=[spawn(1)], worker=work)) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out")
    assert [(run.outcome, run.resolved) for run in report.runs] == [("delivered", True)] * 2
    harness.replay_trial(tmp_path / "out", execute=True)
