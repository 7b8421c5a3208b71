"""A head and two real Ray nodes. test_ray.py runs this file; the last scenario leaves no node alive."""

import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, nullcontext, redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, PAIRTRIAL, TWO_ARMS, lines, make_trial, write

pytestmark = pytest.mark.real

RAY = str(Path(sys.executable).with_name("ray"))
HEAD, NODES = "127.0.0.2", ("127.0.0.3", "127.0.0.4")
ADDRESS = f"{HEAD}:6379"
PATIENCE_SECONDS = 200
START_TRIES = 4  # a node gives its agents a fixed 15 s to start, which a busy machine can miss
OWN_ARM = """
from harness import Arm

class Asking(Arm):
    async def solve(self, run):
        answer = await run.ask_user("Go on?", ["yes", "no"])
        await run.agent("solo").ask(run.prompt("task", answer=answer))
"""


@dataclass
class Cluster:
    home: Path
    nodes: dict

    def run(self, trial, out, **options):
        """With this process as the driver, which spares loading Ray again."""
        return harness.run_trial(trial, out, ray=ADDRESS, **options)

    def files_on_nodes(self):
        return [
            Path(place, name)
            for n in NODES
            for place, _, names in os.walk(self.home / n / "tmp")
            for name in names
        ]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_ray.py"
    with ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        )
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud's metadata
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_failure_threshold": "3",
        }
        stack.enter_context(patch.dict(os.environ, env))  # for the drivers
        subprocess.run([RAY, "get-auth-token", "--generate"], env=env, check=True, capture_output=True)

        def start(ip, *options, within=(), **variables):
            ports = 10_000 + 1000 * int(ip[-1])
            common = f"--block --disable-usage-stats --node-ip-address={ip} --object-store-memory=80000000"
            common += f" --min-worker-port={ports} --max-worker-port={ports + 999}"
            common += " --dashboard-agent-listen-port=0 --include-log-monitor=false"
            command, log = (
                ["unshare", "--mount", *within, RAY, "start", *common.split(), *options],
                home / f"{ip}.log",
            )
            for _ in range(START_TRIES):
                with log.open("w") as output:
                    process = subprocess.Popen(command, env=env | variables, stdout=output, stderr=output)
                stack.callback(process.wait)
                stack.callback(process.kill if within else process.terminate)
                wait_for(lambda it=process: it.poll() is not None or "Ray runtime started" in log.read_text())
                if process.poll() is None:
                    return process
            pytest.fail(log.read_text())

        start(HEAD, "--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        # Each node has its own processes, so that one kill ends them all, and cannot see the trials' files.
        blind = f'mount -t tmpfs none {tmp_path_factory.getbasetemp()} && "$@"'
        within, nodes = ["--pid", "--mount-proc", "--kill-child", "sh", "-c", blind, "sh"], {}
        for ip in NODES:  # in turn: two at once would choose the same names for their sockets
            (own := home / ip / "tmp").mkdir(parents=True)
            variables = {
                "TMPDIR": str(own),
                "PYTHONPATH": str(own.parent),
                "PATH": f"{own.parent}:{env['PATH']}",
            }
            nodes[ip] = start(ip, f"--address={ADDRESS}", "--num-cpus=1", within=within, **variables)
        yield Cluster(home, nodes)


def mixed(request):
    """Resolves some runs of each arm and not others."""
    task, arm, _ = request.run.split("/")
    work = [bash(FIX if int(task[1:]) % (2 if arm == "solo" else 3) else "echo no > answer.txt")]
    delegate = Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    return by_role(solo=work, worker=work, supervisor=[delegate])(request)


def results(out):
    runs = harness.load_report(out).runs
    return {(run.task, run.arm): (run.outcome, run.resolved, run.score) for run in runs}


def local_results(trial):
    harness.run_trial(trial, trial.parent / "local")
    found = results(trial.parent / "local")
    assert {resolved for _, resolved, _ in found.values()} == {True, False}
    return found


def spend(out):
    arms = harness.load_report(out).arms.values()
    return harness.Tally.sum(tally for arm in arms for tally in (arm.tokens, arm.interrupted.tokens))


def served(server):
    return sum(server.tokens_by_role().values())


@pytest.mark.long
def test_nodes_get_their_tokens_from_the_driver_which_renews_a_refused_one(cluster, tmp_path):
    def script(request):
        expired = request.step and request.headers["authorization"] == "Bearer dummy-2"
        return Reply("expired", status=401) if expired else mixed(request)

    with Simulator(script) as server:
        model = 'api_key_command = "echo >> runs; echo dummy-$(grep -c ^ runs)"'
        cluster.run(make_trial(tmp_path, server.url, tasks=2, model=model), out := tmp_path / "out")
    assert len(results(out)) == 4 and (tmp_path / "runs").read_text() == "\n" * 3


def test_two_nodes_give_the_local_grades_with_a_plug_in_a_key_and_one_rate_limit(
    cluster, tmp_path, monkeypatch, capsys
):
    keys, prompts, on_nodes = set(), set(), set()

    def script(request):
        keys.add(request.headers["authorization"])
        prompts.add(request.asked[0])
        on_nodes.update(path.name for path in cluster.files_on_nodes())
        return mixed(request)

    write(tmp_path, {"own.py": OWN_ARM, "own.prompts.toml": 'task = "The user said {{ answer }}."'})
    arms = f'{TWO_ARMS}[arms.own]\npolicy = "own.py:Asking"\n'
    limits = "[limits]\nrequests_per_minute = 400\n"
    with Simulator(script) as server:
        trial = make_trial(
            tmp_path, server.url, tasks=4, arms=arms, model='api_key_env = "KEY"', tables=limits
        )
        monkeypatch.setenv("KEY", "dummy-key")
        cluster.run(trial, out := tmp_path / "out", verbose=True)
        assert capsys.readouterr().err.count("run ended") == 12
        assert spend(out).total == served(server)
        began = sorted(call.began for call in server.served)
        assert keys == {"Bearer dummy-key"} and "The user said yes." in prompts
        trial.write_text(trial.read_text().replace(limits, ""))
        assert results(out) == local_results(trial)
    assert began[-1] - began[0] > 0.75 * len(began) * 60 / 400  # a limit on each node would give half
    placed = {(line["task"], line["node"]) for line in lines(out, event="run_started")}
    assert Counter(node for _, node in placed) == dict.fromkeys(NODES, 2)
    assert "answer.txt" in on_nodes and not on_nodes & {"check.sh", "gold.patch"}
    assert not cluster.files_on_nodes()
    assert not any(b"dummy-key" in log.read_bytes() for log in cluster.home.rglob("*") if log.is_file())
    assert harness.replay_trial(out, execute=True) == harness.load_report(out)


@pytest.mark.long
def test_a_simulation_gives_the_local_results(cluster, tmp_path):
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", tasks=4, tables="[simulation]\nskill = 0.5\n")
    assert cluster.run(trial, tmp_path / "out").simulated
    assert results(tmp_path / "out") == local_results(trial)


@pytest.mark.long
@pytest.mark.parametrize(
    "name, content, complaint",
    [
        ("pairtrial-0.0.1.dist-info/METADATA", "Name: pairtrial\nVersion: 0.0.1\n", "has Pairtrial 0.0.1"),
        ("bwrap", "#!/bin/sh\nexit 1\n", "No sandbox"),
    ],
    ids=["version", "sandbox"],
)
def test_an_unfit_node_is_refused_by_name(cluster, tmp_path, name, content, complaint):
    own = write(cluster.home / NODES[1], {name: content})
    (own / name).chmod(0o755)
    try:
        with Simulator(mixed) as server, pytest.raises(harness.BadInput, match=f"{NODES[1]}: {complaint}"):
            cluster.run(make_trial(tmp_path, server.url), tmp_path / "out")
    finally:
        (own / name).unlink()
        shutil.rmtree(own / name.partition("/")[0], ignore_errors=True)
    assert not server.served


@pytest.mark.long
def test_the_spending_cap_holds_across_the_nodes(cluster, tmp_path):
    price, limits = (
        "price = { input = 1000, output = 1000 }",
        "[limits]\nconcurrency = 2\ntotal_cost_usd = 5\n",
    )
    with Simulator(mixed) as server, pytest.raises(harness.Halted, match="total_cost_usd = 5"):
        cluster.run(make_trial(tmp_path, server.url, tasks=6, model=price, tables=limits), tmp_path / "out")
    calls_usd = [(call.input + call.output) / 1000 for call in server.served]
    assert sum(calls_usd) - 4 * max(calls_usd) < 5 <= sum(calls_usd)  # four calls can be in flight
    assert spend(tmp_path / "out").total == served(server)


@pytest.mark.long
@pytest.mark.parametrize("number, status", [(signal.SIGTERM, 3), (signal.SIGKILL, -9)])
def test_a_stopped_driver_leaves_no_command_running_on_the_nodes(cluster, tmp_path, number, status):
    def sleeping():
        for command in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                if command.read_bytes().split(b"\0")[:2] == [b"sleep", b"987"]:
                    return True
        return False

    with Simulator(by_role(solo=[bash("sleep 987")])) as server:
        trial, out = make_trial(tmp_path, server.url), tmp_path / "out"
        command = [PAIRTRIAL, "run", trial, "--out", out, "--ray", ADDRESS]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        wait_for(sleeping)
        process.send_signal(number)
        complaints = process.communicate(timeout=PATIENCE_SECONDS)[1]
        assert process.returncode == status and not re.search("Traceback|SIGTERM", complaints), complaints
        wait_for(lambda: not sleeping())
        server.script = mixed
        assert harness.run_trial(trial, out).arms["solo"].interrupted.resumes == 1
    assert spend(out).known <= served(server) <= spend(out).high


def kill_part_way(cluster, folder, node, ending):
    """Run a trial, and kill `node` while two of its runs wait for a second reply."""
    held, out = set(), folder / "out"

    def script(request):
        started = [
            path.read_text().partition("\n")[0]
            for path in out.glob(f"runs/*.{request.run.replace('/', '.')}.*")
        ]
        if request.step == 1 and len(held) < 2 and node in "".join(started):
            held.add(request.run)
            if len(held) >= 2:
                cluster.nodes[node].kill()
            return Reply("Done.", seconds=3600)
        return mixed(request)

    with Simulator(script) as server:
        trial = make_trial(folder, server.url, tasks=4, tables="[limits]\nconcurrency = 2\n")
        with ending, redirect_stderr(io.StringIO()) as stderr:
            cluster.run(trial, out)
        complaints = stderr.getvalue()
        assert f"Ray node {node} was lost" in complaints and "Traceback" not in complaints, complaints
        harness.run_trial(trial, out)
        assert spend(out).known <= served(server) <= spend(out).high and spend(out).missing >= 2
        assert results(out) == local_results(trial)
    return harness.load_report(out)


def test_a_lost_nodes_pair_resumes_on_the_other(cluster, tmp_path):
    report = kill_part_way(cluster, tmp_path, NODES[0], nullcontext())
    assert all((arm.interrupted.resumes, arm.interrupted.restarts) == (1, 0) for arm in report.arms.values())
    again = [line["node"] for line in lines(tmp_path / "out", event="run_started") if line["attempt"] == 2]
    assert again == [NODES[1]] * 2


@pytest.mark.long
def test_with_no_node_left_the_trial_halts_and_goes_on_locally(cluster, tmp_path):
    halted = pytest.raises(harness.Halted, match="no node of the Ray cluster is left")
    assert not kill_part_way(cluster, tmp_path, NODES[1], halted).interim
