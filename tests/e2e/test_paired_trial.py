import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, grades, lines, make_trial


def test_both_arms_run_and_are_graded_with_the_servers_own_token_count(tmp_path):
    spawn = Reply(calls=[("spawn_worker", {"brief": "a"}), ("spawn_worker", {"brief": "b"})])
    with Simulator(by_role(solo=[bash("ls")], supervisor=[spawn], worker=[bash(FIX)])) as server:
        report = harness.run_trial(make_trial(tmp_path, server.url, tasks=2), out := tmp_path / "out")

    by_roles = {role: used.tokens.total for arm in report.arms.values() for role, used in arm.roles.items()}
    assert by_roles == server.tokens_by_role()
    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": False,
        "supervisor": True,
    }
    assert {line["outcome"] for line in lines(out, "solo", "run_ended")} == {"empty_patch"}
