import harness
from support.simulation import simulate
from support.trials import lines

ARMS = {
    "pick": 'policy = "supervisor"\nmax_workers = 2\ndelivery = "pick_one"',
    "hasty": 'policy = "supervisor"\ndelivery = "all_or_nothing"\nworker_timeout_seconds = 0.02',
    "team": 'policy = "team"\ncoders = 2\nwrite_tests = true',
    "specialists": 'policy = "specialists"\nescalation = "retry"',
    "best": 'policy = "best_of_k"\nk = 2',
    "poor": 'policy = "best_of_k"\nk = 2\nbudget.tokens = 2500',
    "swarm": 'policy = "swarm"',
}


def test_every_arm_does_the_same_again_from_its_record_however_its_workers_end(tmp_path):
    out = simulate(tmp_path, ARMS, latency=0.02, tables="[faults.implementer]\nfailure_rate = 1.0")

    statuses = {line["status"] for line in lines(out, event="work_ended")}
    assert statuses == {"returned", "failed", "timed_out", "stopped"}
    harness.replay_trial(out, execute=True)  # raises CheckFailed at a divergence
