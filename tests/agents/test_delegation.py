import pytest

import harness
from harness import Arm, Delegation
from harness.arms.supervisor import Supervisor
from harness.simulator.script import by_role
from harness.simulator.server import Simulator
from harness.testing import Reply, bash, try_arm
from support.trials import FIX, TWO_ARMS, grades, lines, make_trial

REFUSAL = Reply("blocked by content_filter", status=400)


def spawn(count):
    return Reply(calls=[("spawn_worker", {"brief": f"brief {n}"}) for n in range(1, count + 1)])


def write_own_file(request):
    return bash(f"echo . >> {request.agent.rpartition('/')[2]}")


def states(result):
    return [line["state"] for line in result.events("delegated")]


def statuses(result):
    return sorted((line["agent"].rpartition("/")[2], line["status"]) for line in result.events("work_ended"))


def supervise(folder, script, settings="", check=None):
    with Simulator(script) as server:
        trial = make_trial(folder, server.url, arms=TWO_ARMS + settings)
        if check:
            (folder / "tasks/t1/hidden/check.sh").write_text(f"grep -q right answer.txt || {{ {check}; }}")
        report = harness.run_trial(trial, folder / "out")
    return server, report.arms["supervisor"], folder / "out"


def test_two_workers_overlap_at_the_server_and_both_their_edits_are_graded(tmp_path):
    def script(request):
        if request.role == "worker" and request.step == 0:
            return Reply(calls=write_own_file(request).calls, seconds=2)
        return by_role(supervisor=[spawn(2)])(request)

    server, _, out = supervise(tmp_path, script, check="test -e worker.1 && test -e worker.2")

    first, second = [call for call in server.served if call.role == "worker" and call.ended - call.began > 1][
        :2
    ]
    assert first.agent != second.agent and max(first.began, second.began) < min(first.ended, second.ended)
    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": False,
        "supervisor": True,
    }


def test_six_endless_workers_overrun_by_at_most_one_call_and_their_work_is_graded(tmp_path):
    def script(request):
        if (
            request.role == "worker"
        ):  # slow enough that the first cannot spend it all while the last is forked
            return Reply(calls=write_own_file(request).calls, seconds=0.05)
        return by_role(supervisor=[spawn(6)])(request)

    settings = "max_workers = 6\nmodel.max_output_tokens = 100\nbudget.tokens = 100_000\n"
    server, _, out = supervise(tmp_path, script, settings, check="test $(ls worker.* | wc -l) = 6")

    spent = [call.input + call.output for call in server.served if call.role != "solo"]
    assert 100_000 <= sum(spent) <= 100_000 + max(spent)
    assert lines(out, "supervisor", "run_ended")[0]["outcome"] == "budget_exhausted"
    assert grades(out)["t1", "supervisor"]["resolved"]


def test_a_late_worker_is_charged_but_not_applied(tmp_path):
    script = by_role(supervisor=[spawn(1)], worker=[bash(FIX, seconds=4)])
    server, arm, out = supervise(tmp_path, script, "worker_timeout_seconds = 1\nmax_retries = 0\n")

    [ending] = lines(out, "supervisor", "run_ended")
    assert (ending["outcome"], ending.get("changed")) == ("no_winner", None)
    assert arm.tokens.total == server.tokens_by_role()["worker"] + server.tokens_by_role()["supervisor"]
    assert [line["status"] for line in lines(out, "supervisor", "work_ended")] == ["timed_out"]
    assert lines(out, "supervisor", "delegated")[-1]["state"] == "compensated"


def test_a_failed_worker_is_retried_afresh_with_its_failure():
    replies = {"supervisor": [spawn(1)], "worker.1": [bash("touch junk"), REFUSAL]}
    result = try_arm(Supervisor(), replies | {"worker.1.try2": [bash("touch good")]})

    assert states(result) == ["dispatched", "fan_out", "running", "retrying", "join", "done"]
    assert statuses(result) == [("worker.1", "failed"), ("worker.1.try2", "returned")]
    assert "brief 1" in (retry := result.asked("worker.1.try2")[0]) and "refused" in retry
    assert list(result.files) == ["good"]
    assert result.events("delegated")[-1]["discarded"] == ["supervisor.1/worker.1"]


def test_a_parent_does_not_wait_on_children_that_have_ended():
    arm = Supervisor(max_retries=2, worker_timeout_seconds=600.0)
    result = try_arm(arm, {"supervisor": [spawn(1)], "worker": [REFUSAL]})

    assert states(result)[2:] == ["running", "retrying", "retrying", "join", "compensated"]
    assert result.outcome == "no_winner"
    assert "The worker failed" in result.requests[-1].results[0]


def test_workers_past_the_cap_queue_and_their_wait_is_not_work():
    result = try_arm(Supervisor(max_workers=1), {"supervisor": [spawn(2)], "worker.1": [Reply(seconds=0.5)]})

    order = [
        line.get("state", "ended") for line in result.lines if line["event"] in ("delegated", "work_ended")
    ]
    assert order[2:6] == ["running", "ended", "running", "ended"]
    first_wait, second_wait = (line["queue_seconds"] for line in result.events("delegated")[2:4])
    assert first_wait < 0.5 <= result.events("work_ended")[0]["seconds"] <= second_wait


def test_a_conflict_goes_back_to_the_supervisor_with_the_change():
    replies = {
        "supervisor": [spawn(2)],
        "worker.1": [bash("echo one > a")],
        "worker.2": [bash("echo two > a")],
    }
    result = try_arm(Supervisor(), replies, files={"a": "old\n"})

    [lost] = [text for text in result.requests[-1].results if "conflict in a" in text]
    assert {result.files["a"].strip(), "one" if "+one" in lost else "+two" in lost and "two"} == {
        "one",
        "two",
    }
    assert len(result.events("delegated")[-1]["conflicted"]) == 1


@pytest.mark.parametrize(
    ("second", "files", "state"),
    [
        ([bash("touch b")], ["a", "b"], "done"),
        ([bash("touch b"), REFUSAL], [], "compensated"),
        ([bash("touch b")] * 9, [], "compensated"),
        ([bash("echo other > a")], [], "compensated"),
    ],
    ids=["all return", "one fails", "one runs out of steps", "they conflict"],
)
def test_all_or_nothing(second, files, state):
    replies = {"supervisor": [spawn(2)], "worker.1": [bash("echo one > a")], "worker.2": second}
    result = try_arm(Supervisor(delivery="all_or_nothing", max_retries=0), replies, budget={"max_steps": 3})
    assert (list(result.files), states(result)[-1]) == (files, state)


def test_a_worker_out_of_steps_delivers_what_it_has_and_the_supervisor_is_told():
    result = try_arm(
        Supervisor(), {"supervisor": [spawn(1)], "worker": [bash("touch half")] * 9}, budget={"max_steps": 2}
    )
    assert (statuses(result), list(result.files)) == ([("worker.1", "stopped")], ["half"])
    assert "stopped before it had finished" in result.requests[-1].results[0]


def test_the_deadline_holds_during_a_pick_and_one_worker_is_still_delivered():
    class Dithering(Arm):
        async def solve(self, run):
            async def pick(works):
                await run.sleep(600)

            await run.delegate(["a", "b"], Delegation(delivery="pick_one"), pick=pick)

    replies = {"worker.1": [bash("touch a")], "worker.2": [bash("touch b")]}
    result = try_arm(Dithering(), replies, budget={"wall_seconds": 3})
    assert (result.outcome, list(result.files)) == ("timed_out", ["a"])
