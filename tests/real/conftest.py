"""Real components: a llama.cpp server with a small model, and tasks made from a library's releases."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from support.trials import write

CACHE = Path(__file__).parents[2] / ".cache"
LLAMA_SERVER, MODEL = CACHE / "llama/env/bin/llama-server", CACHE / "llama/GPT-2.gguf"
START_SECONDS = 120


@dataclass(frozen=True)
class Llama:
    root: str

    @property
    def url(self):
        return f"{self.root}/v1"

    def counters(self):
        """The server's own counts so far: prompt tokens that it did not find cached, and tokens written."""
        lines = httpx.get(f"{self.root}/metrics", timeout=60, trust_env=False).text.splitlines()
        values = dict(line.split() for line in lines if not line.startswith("#"))
        return tuple(int(values[f"llamacpp:{name}_total"]) for name in ("prompt_tokens", "tokens_predicted"))

    def is_up(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.root}/health", trust_env=False).is_success
        return False


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    assert LLAMA_SERVER.exists() and MODEL.exists(), "llama.cpp is missing: run scripts/real/llama"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # One thread: several wait on each other, and crawl when the machine is busy.
    options = f"--host 127.0.0.1 --port {port} --parallel 1 --threads 1 --metrics --offline --no-ui"
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [LLAMA_SERVER, "-m", MODEL, *options.split()], stdout=output, stderr=output
        )
    try:
        server, deadline = Llama(f"http://127.0.0.1:{port}"), time.monotonic() + START_SECONDS
        while not server.is_up():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def release_task(tmp_path):
    """Makes a task in tmp_path/tasks: the old release's files, the new one's tests, their difference as gold."""

    def make(name, old, new, *, source, tests, prompt):
        folder, scratch = tmp_path / "tasks" / f"{name}-{new}", tmp_path / f"{name}-{new}"
        before, after = _unpack(name, old, scratch / "a"), _unpack(name, new, scratch / "b")
        shutil.copytree(before, folder / "repo")
        (folder / "hidden").mkdir()
        shutil.move(after / tests, folder / "hidden" / tests)
        diff = ["git", "diff", "--no-index", "--no-prefix", "--no-color", f"a/{source}", f"b/{source}"]
        test = f"python -m pytest -q -o addopts= {tests} --junitxml={{junit}}"
        files = {
            "task.toml": f'test = "{test}"\nrequirements = ["pytest==9.2.0"]\n',
            "prompt.md": prompt,
            "gold.patch": subprocess.run(diff, cwd=scratch, stdout=subprocess.PIPE).stdout,
        }
        return write(folder, files)

    return make


@pytest.fixture
def inflection_task(release_task):
    prompt = 'The plural of "passerby" is "passersby", and `titleize("ana índia")` is "Ana Índia". Fix both.'
    return release_task(
        "inflection", "0.3.1", "0.4.0", source="inflection.py", tests="test_inflection.py", prompt=prompt
    )


def _unpack(name, version, target):
    archive, scratch = CACHE / "releases" / f"{name}-{version}.tar.gz", target.with_suffix(".unpacked")
    assert archive.exists(), f"{archive.name} is missing: run scripts/real/sources"
    shutil.unpack_archive(archive, scratch)
    return (scratch / f"{name}-{version}").rename(target)
