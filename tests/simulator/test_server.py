"""The simulated endpoint as an HTTP client sees it."""

import time

import httpx
import pytest

from harness.simulator.script import Reply
from harness.simulator.server import Simulator


def ask(server, text="Hi.", **options):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return httpx.post(f"{server.url}/chat/completions", json=body, trust_env=False, **options)


def test_a_script_reads_headers_in_any_case_and_a_body_of_any_size():
    def script(request):
        return Reply(f"{request.headers['X-TEAM']} {dict(request.headers)['x-team']} {len(request.asked[0])}")

    with Simulator(script) as server:
        response = ask(server, "x" * 3_000_000, headers={"X-Team": "a"})

    assert response.json()["choices"][0]["message"]["content"] == "a a 3000000"


def test_a_script_that_raises_gives_status_400():
    with Simulator(lambda request: 1 / 0) as server:
        response = ask(server)

    assert response.status_code == 400 and "ZeroDivisionError" in response.text
    assert server.served == []


@pytest.mark.parametrize(("seconds", "counted"), [(0.7, 1), (600, 0)])
def test_stopping_waits_briefly_for_a_call_whose_client_has_left(seconds, counted):
    began = time.monotonic()
    with Simulator(lambda request: Reply(seconds=seconds)) as server, pytest.raises(httpx.ReadTimeout):
        ask(server, timeout=httpx.Timeout(30, read=0.2))

    assert len(server.served) == counted
    assert time.monotonic() - began < 30


def test_the_port_is_free_again_after_the_block():
    with Simulator(lambda request: Reply()) as first:
        ask(first)
    with Simulator(lambda request: Reply(), port=httpx.URL(first.url).port) as second:
        assert second.url == first.url and ask(second).status_code == 200
