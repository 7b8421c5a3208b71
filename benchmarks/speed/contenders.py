"""Installs the frameworks that Pairtrial is compared with, and runs any contender on a workload."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx
from measuring import Used, measure, tree_mb
from server import Count, Workload

HERE = Path(__file__).resolve().parent
PEERS_HOME = HERE.parents[1] / ".cache/peers"
PAIRTRIAL_COMMAND = Path(sys.executable).with_name("pairtrial")

PAIRTRIAL, INSPECT, MINI, BARE = "Pairtrial", "Inspect", "mini-swe-agent", "bare loop"
PEERS = {
    INSPECT: "inspect-ai==0.3.285 agent-client-protocol==0.12.1 openai==3.76.1",
    MINI: "mini-swe-agent==2.4.6 litellm==1.114.2 openai==3.76.1",
}
DRIVERS = {INSPECT: "with_inspect.py", MINI: "with_mini.py", BARE: "bare_loop.py"}
NO_CALL_OUTS = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}

TASK = {
    "task.toml": 'test = "grep -qx right answer.txt"\n',
    "prompt.md": "Count.\n",
    "repo/answer.txt": "wrong\n",
    "gold.patch": "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-wrong\n+right\n",
}


@dataclass(frozen=True)
class Result:
    used: Used
    count: Count
    tree_mb: float | None
    """Of all its processes, part way through a workload with slow replies."""
    folder: Path


def peer_program(peer: str, program: str) -> Path:
    """Return the path of a program in the peer's virtual environment, installing the peer if needed."""
    home = PEERS_HOME / peer.lower()
    mark = home / "installed"
    if not mark.exists() or mark.read_text() != PEERS[peer]:
        print(f"installing {PEERS[peer]}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        pip = [home / "bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, *PEERS[peer].split()], check=True, stdout=sys.stderr)
        mark.write_text(PEERS[peer])
    return home / "bin" / program


class Bench:
    """Runs contenders in a scratch folder, against one scripted model server."""

    def __init__(self, server: httpx.Client, first_calls: int, scratch: Path) -> None:
        """`first_calls` is a pipe on which the server marks each contender's first call."""
        self._server = server
        self._first_calls = first_calls
        self._scratch = scratch

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def time(self, *command: object, folder: Path | None = None) -> Used:
        return measure(command, folder or self.new_folder(), NO_CALL_OUTS)

    def run(self, contender: str, workload: Workload) -> Result:
        """Measure a contender. Exits unless the server saw each step once, with its command's true output."""
        folder, samples = self.new_folder(), []
        command = self.prepare(contender, workload, folder)
        print(f"{contender}: {workload.runs} runs of {workload.steps} steps", file=sys.stderr)

        def sample_memory(pid: int) -> None:
            if not samples and self._count().calls > 0.7 * workload.calls:
                samples.append(tree_mb(pid))

        watch = sample_memory if workload.reply_seconds else bool
        used = measure(command, folder, NO_CALL_OUTS, watch, marks=[self._first_calls])
        count = self._count()
        if count.calls != workload.calls or count.by_step != [workload.runs] * workload.steps:
            sys.exit(f"{contender} did not do {workload}: {count.calls} calls, good by step {count.by_step}")
        return Result(used, count, samples[0] if samples else None, folder)

    def prepare(self, contender: str, workload: Workload, folder: Path) -> list[object]:
        """Set the server's script, and return the command to run in `folder`."""
        self._server.put("/workload", json=asdict(workload)).raise_for_status()
        url = str(self._server.base_url.join("/v1"))
        if contender == PAIRTRIAL:
            return [PAIRTRIAL_COMMAND, "run", _write_trial(folder, url, workload), "--out", "out"]
        python = peer_program(contender, "python") if contender in PEERS else sys.executable
        options = ["--stream"] if workload.events else []
        return [python, HERE / "drivers" / DRIVERS[contender], url, workload.runs, workload.at_once, *options]

    def _count(self) -> Count:
        return Count(**self._server.get("/count").json())


@contextmanager
def open_bench() -> Iterator[Bench]:
    # pip compiled the peers. An editable install under PYTHONDONTWRITEBYTECODE would compile at every start.
    for folder, depth in (("harness", 2), ("arms", 0), ("judges", 0), ("tasks", 0)):
        compileall.compile_dir(HERE.parents[1] / folder, maxlevels=depth, quiet=2)
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            with (
                httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
                tempfile.TemporaryDirectory(prefix="pairtrial-speed-") as scratch,
            ):
                yield Bench(client, server.stdout.fileno(), Path(scratch))
        finally:
            server.terminate()


def _write_trial(folder: Path, url: str, workload: Workload) -> Path:
    for name, text in TASK.items():
        (path := folder / "tasks/count" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    template = (HERE / "drivers/trial.toml").read_text()
    trial = template.format(url=url, repeats=workload.runs // 2, pairs_at_once=workload.at_once // 2)
    (folder / "trial.toml").write_text(trial)
    return folder / "trial.toml"
