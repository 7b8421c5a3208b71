"""`pairtrial view`, over real HTTP on loopback."""

import fcntl
import re
import socket
import threading
from contextlib import ExitStack, closing
from datetime import datetime
from urllib.parse import urlsplit

import httpx
import pytest

import harness
from harness.ledger.chain import ChainWriter
from harness.ledger.run_events import CallStarted
from harness.ledger.trial_events import AttemptStarted
from harness.ledger.writer import LOCK_FILE, is_being_written, lock_folder
from support.ledgers_by_hand import trial
from support.pages import talk, viewing


def client_of(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    out = tmp_path_factory.mktemp("view") / "out"
    (out.parent / "secret.txt").write_text("not the trial's")
    with trial(out, 1) as made:
        made.run("t0", "solo", True, talk("solo", 300, words=1000))
    with viewing(out) as address, client_of(address) as client:
        yield client


def test_a_transcript_comes_on_demand_and_whole(served):
    page = served.get("/")
    pair = served.get(re.search(r'data-from="([^"]+)"', page.text)[1]).text

    assert "step-0-" not in page.text and "default-src 'none'" in page.headers["content-security-policy"]
    assert "step-150-" in pair and "left out" not in pair


@pytest.mark.parametrize(
    "host", ["example.test", "127.0.0.1.example.test", "localhost.test:80", "a@localhost", ""]
)
def test_a_request_addressed_to_another_host_is_refused(served, host):
    reply = served.get("/", headers={"Host": host})

    assert reply.status_code == 400 and "solo" not in reply.text


@pytest.mark.parametrize("host", ["localhost", "localhost:9000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_is_answered_on_any_port_so_that_a_tunnel_works(served, host):
    assert served.get("/", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "path",
    [
        "/%2e%2e/secret.txt",
        "/pairs/..%2f..%2fsecret.txt",
        "/pairs/runs%2f0.jsonl",
        "/protocol.json",
        "/pairs/x",
    ],
)
def test_no_address_names_a_file(served, path):
    assert served.get(path).status_code == 404


@pytest.mark.parametrize(
    ("path", "host"), [("/", "localhost"), ("/absent", "localhost"), ("/", "example.test")]
)
def test_every_answer_carries_the_security_headers(served, path, host):
    headers = served.get(path, headers={"Host": host}).headers

    assert headers["content-security-policy"].endswith("frame-ancestors 'none'")
    assert headers["cross-origin-resource-policy"] == "same-origin"
    assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_a_malformed_request_is_refused_without_a_traceback(served):
    """`viewing` fails at the end if the server wrote anything to standard error."""
    with socket.create_connection(("127.0.0.1", served.base_url.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
        assert b" 400 " in connection.recv(100)


def test_it_follows_the_trial_reports_damage_and_follows_no_link_out_of_it(tmp_path):
    with trial(out := tmp_path / "out", 2) as made, viewing(out) as address:
        assert urlsplit(address).hostname == "127.0.0.1"

        def get(path="", **params):
            return httpx.get(address + path, params=params, trust_env=False, timeout=60)

        version = get().headers["x-version"]
        assert get(since=version).status_code == 204
        made.pairs([(True, False)])
        page = get(since=version).text
        assert "The arms differ" in page
        pair = re.search(r'data-from="([^"]+)"', page)[1]

        whole = (file := out / "runs/0.jsonl").read_bytes()
        file.write_bytes(whole.replace(b'"input":90', b'"input":19'))
        assert get().status_code == 409 and "does not match its hash" in get().text
        file.write_bytes(whole)
        assert get().status_code == 200

        file.symlink_to(file.rename(tmp_path / "elsewhere.jsonl"))
        made.pairs([(True, True)], start=1)
        for refused in (get(pair), get()):
            assert refused.status_code == 409 and "is a link out of the trial" in refused.text


def test_a_run_that_is_still_going_is_shown_as_far_as_it_has_come(tmp_path):
    with trial(out := tmp_path / "out", 1) as made, closing(ChainWriter(out / "runs/live.jsonl")) as chain:
        made.append(AttemptStarted(task="t0", arm="solo", repeat=1, attempt=1, file="runs/live.jsonl"))
        with lock_folder(out), viewing(out) as address, client_of(address) as client:
            pair, versions = re.search(r'data-from="([^"]+)"', client.get("/").text)[1], set()
            expected = ["agent-log", "waiting for the model", "no result yet", "word word"]
            for line, words in zip(talk("solo", 1), expected, strict=True):
                assert words not in client.get(pair).text
                chain.append(line)
                versions.add(client.get("/").headers["x-version"])
                shown = client.get(pair).text
                assert words in shown and "is still going." in shown and 'class="fault"' not in shown
    assert len(versions) == len(expected)


def test_it_waits_through_calibration_and_says_whenever_the_trial_is_not_running(tmp_path):
    out = tmp_path / "out"
    with ExitStack() as stack:
        writer = stack.enter_context(ExitStack())
        writer.enter_context(lock_folder(out))
        client = stack.enter_context(client_of(stack.enter_context(viewing(out))))
        assert "being calibrated" in client.get("/").text and client.get("/pairs/x").status_code == 404
        writer.close()
        assert "stopped before it was frozen" in client.get("/").text

        with lock_folder(out), trial(out, 1) as made, closing(ChainWriter(out / "runs/live.jsonl")) as chain:
            made.append(
                start := AttemptStarted(task="t0", arm="solo", repeat=1, attempt=1, file="runs/live.jsonl")
            )
            chain.append(CallStarted(t=7200, call=1, agent="solo", role="solo", max_tokens=9))
            alive = client.get("/")
        assert ">Running<" in alive.text and "not running" not in alive.text

        dead = client.get("/", params={"since": alive.headers["x-version"]}).text
        pair = client.get(re.search(r'data-from="([^"]+)"', dead)[1]).text
        assert f"last activity was at {datetime.fromtimestamp(start.t + 7200):%H:%M:%S}" in dead
        assert "not running" in dead and "pairtrial run" in dead and ">Running<" not in dead
        assert "no reply is recorded" in pair and "This attempt was cut off." in pair


def test_looking_for_a_writer_writes_nothing_and_never_keeps_one_out(tmp_path):
    assert not is_being_written(tmp_path) and not any(tmp_path.iterdir())
    with (tmp_path / LOCK_FILE).open("w") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)  # a look that is slow to end
        threading.Timer(0.05, fcntl.flock, (probe, fcntl.LOCK_UN)).start()
        with lock_folder(tmp_path):
            assert is_being_written(tmp_path)
    assert not is_being_written(tmp_path)


def test_a_port_in_use_and_a_folder_without_a_trial_are_refused_with_the_cure(tmp_path):
    with trial(out := tmp_path / "out", 1), socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            with pytest.raises(harness.BadInput, match=rf"Port {port} cannot .* Choose another \(--port\)"):
                harness.view_trial(out, port=port)
    with pytest.raises(harness.BadInput, match="holds no trial"):
        harness.view_trial(tmp_path)
