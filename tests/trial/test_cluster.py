"""The parts of a cluster that need no Ray. Trials on real nodes are in tests/real/ray_scenarios.py."""

import pickle
import socket
import subprocess
from contextlib import asynccontextmanager

import anyio
import pytest

from harness import BadInput, run_trial
from harness.config.task import Pins, Task
from harness.trial.cluster import connect
from harness.trial.cluster.channel import Channel, NodeLost
from harness.trial.cluster.payload import TaskPayload, TrialPayload
from harness.trial.load import load_trial
from support.trials import TWO_ARMS, make_task, make_trial, write


@pytest.mark.parametrize("address", ["", "local", "head", ":6379", "head:0", "head:port", "ray://head:10001"])
def test_only_the_address_of_a_running_cluster_is_taken(address, monkeypatch):
    with pytest.raises(BadInput, match=r"address \(--ray\) is .* HOST:PORT"):
        connect.checked_address(address)
    monkeypatch.setenv("RAY_ADDRESS", address or "local")
    with pytest.raises(BadInput, match=r"RAY_ADDRESS is .* HOST:PORT"):
        connect.checked_address("auto")


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(connect, "find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"pip install '\.\[ray\]'"):
        connect.checked_address("127.0.0.1:6379")


def test_an_address_where_nothing_listens_is_refused_before_calibrating(tmp_path, monkeypatch):
    monkeypatch.setattr(connect, "find_spec", lambda _: True)
    with socket.socket() as deaf, pytest.raises(BadInput, match="cannot join the cluster"):
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        run_trial(make_trial(tmp_path, f"http://{address}/v1"), tmp_path / "out", ray=address)
    assert not (tmp_path / "out").exists()


def arrive(task, folder):
    (folder / "node").mkdir()
    sent = pickle.dumps(TaskPayload.pack(task, folder))
    return sent, pickle.loads(sent).unpack(folder / "node")


def test_a_task_arrives_with_its_bytes_modes_and_links_but_nothing_hidden(tmp_path):
    files = {"repo/run.sh": b"\xff\r\n", "hidden/check.sh": "SECRET", "gold.patch": "SECRET"}
    folder = make_task(tmp_path / "task", files | {"task.toml": 'test = "SECRET"\nsetup = "make"\n'})
    (folder / "repo/run.sh").chmod(0o755)
    (folder / "repo/link").symlink_to("../hidden/check.sh")
    sent, task = arrive(
        Task.from_folder(folder).model_copy(update={"details": {"tests": "SECRET"}}), tmp_path
    )
    assert b"SECRET" not in sent and task.setup == "make"
    assert (task.files / "run.sh").read_bytes() == b"\xff\r\n" and (
        task.files / "run.sh"
    ).stat().st_mode & 0o100
    assert str((task.files / "link").readlink()) == "../hidden/check.sh"


def test_a_commit_arrives_without_its_history(tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for text in ("wrong", "SECRET"):
        repo = write(tmp_path / "repo", {"answer.txt": text})
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", text]):
            subprocess.run([*git, *command], cwd=repo, check=True)
    _, task = arrive(Task(id="t", prompt="Fix.", test="true", repo=str(repo), commit="HEAD~"), tmp_path)
    assert task.repo is None and {path.name: path.read_text() for path in task.files.iterdir()} == {
        "answer.txt": "wrong"
    }


def test_a_task_whose_files_are_in_its_image_still_takes_them_from_there(tmp_path):
    context = write(tmp_path / "environment", {"Dockerfile": "FROM scratch\n"})
    original = Task(id="t", prompt="Fix.", test="true", image_context=context)
    _, task = arrive(original, tmp_path)
    assert task.files is None and task.image == original.image
    assert (
        task.image_context / "Dockerfile"
    ).read_text() == "FROM scratch\n" and task.image_context != context


def test_a_trial_takes_along_only_the_variables_that_it_names_and_no_gold(tmp_path, monkeypatch):
    for name in ("KEY", "TEAM", "OTHER"):
        monkeypatch.setenv(name, f"dummy-{name}")
    model = 'api_key_env = "KEY"\nheaders = { X-Team = "${TEAM}" }'
    loaded = load_trial(make_trial(tmp_path, "http://127.0.0.1:9/v1", model=model))
    payload = TrialPayload.pack(loaded, "none", tmp_path / "out")
    assert payload.variables == {"KEY": "dummy-KEY", "TEAM": "dummy-TEAM"}
    assert b"+right" not in pickle.dumps(payload)


def test_a_node_gets_an_arms_file_as_it_was_loaded(tmp_path):
    source = "from harness import Arm\nclass Own(Arm):\n    async def solve(self, run): ...\n"
    write(tmp_path, {"own.py": source})
    arms = f'{TWO_ARMS}[arms.own]\npolicy = "../own.py:Own"\n'
    loaded = load_trial(make_trial(tmp_path / "trial", "http://127.0.0.1:9/v1", arms=arms))
    assert "own" in TrialPayload.pack(loaded, "none", tmp_path).unpack(tmp_path / "node").arms
    write(tmp_path, {"own.py": f"{source}# changed\n"})
    assert b"# changed" not in pickle.dumps(TrialPayload.pack(loaded, "none", tmp_path))


def test_a_task_arrives_with_its_pins(tmp_path):
    pins = Pins(image="ab" * 32, packages={"tiny": "1.0"})
    _, task = arrive(Task(id="t", prompt="Fix.", test="true", pins=pins), tmp_path)
    assert task.pins == pins


@asynccontextmanager
async def channel_to(**handlers):
    async def carry(source, target):
        while True:
            target.incoming(await source.outgoing())

    async with anyio.create_task_group() as group:
        near, far = Channel(group, {}), Channel(group, handlers)
        group.start_soon(carry, near, far)
        group.start_soon(carry, far, near)
        yield near
        group.cancel_scope.cancel()


async def test_an_answer_comes_after_all_that_was_told_as_it_then_was():
    heard, message = [], []

    async def count():
        return len(heard)

    async with channel_to(hear=heard.append, count=count) as channel:
        for number in range(3):
            message.append(number)
            channel.tell("hear", message)
        assert await channel.ask("count") == 3
    assert heard == [[0], [0, 1], [0, 1, 2]]


async def test_errors_and_cancellation_cross_the_channel():
    began, ended = anyio.Event(), anyio.Event()

    async def fail():
        raise OSError(28, "No space left on device")

    async def wait():
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    async with channel_to(fail=fail, wait=wait) as channel:
        with pytest.raises(OSError, match="No space"):
            await channel.ask("fail")
        async with anyio.create_task_group() as group:
            group.start_soon(channel.ask, "wait")
            await began.wait()
            group.cancel_scope.cancel()
        await ended.wait()


async def test_a_closed_channel_fails_waiting_and_later_questions():
    async def close():
        channel.close()

    async with channel_to(close=close) as channel:
        for _ in range(2):
            with pytest.raises(NodeLost):
                await channel.ask("close")
