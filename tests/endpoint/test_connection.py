"""Keys, headers, proxies and certificates, and the relay. All servers are on loopback."""

import asyncio
import json
import ssl
import subprocess
from pathlib import Path

import pytest

from harness import BadInput
from harness.config.model import Model
from harness.endpoint.connection import Connection
from support.canned import chat, converse, delta, exchange_with, sent_with, streamed, whole

KEY, TOKEN = "sk-dummy/0123456789abcdef", "dummy-token-0123456789"
KEYED = {"api_key_env": "TEST_KEY"}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("TEST_KEY", f"{KEY}\n")
    monkeypatch.setenv("TEST_TOKEN", TOKEN)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("settings", "header", "value"),
    [
        ({}, "authorization", f"Bearer {KEY}"),
        ({"api": "anthropic"}, "x-api-key", KEY),
        ({"provider": "azure"}, "api-key", KEY),
    ],
)
async def test_the_key_goes_in_one_header(settings, header, value):
    sent = await sent_with(**KEYED, **settings)
    assert {name: text for name, text in sent.headers.items() if KEY in text} == {header: value}


async def test_headers_come_from_the_environment_and_a_query_is_kept():
    headers = {"Authorization": "Bearer ${TEST_TOKEN}", "X-Team": "a"}
    sent = await sent_with(url="http://127.0.0.1:{port}/openai/?api-version=1", headers=headers, **KEYED)
    assert sent.target == "/openai/chat/completions?api-version=1"
    assert (sent.headers["authorization"], sent.headers["x-team"]) == (f"Bearer {TOKEN}", "a")


class Tap(list):
    def __init__(self, heard=None):
        self.heard = heard or asyncio.Event()

    def start(self, status, headers):
        self.head = status, headers

    def chunk(self, data):
        self.append(data)
        self.heard.set()


ECHO = f"{KEY} {TOKEN}"


@pytest.mark.parametrize(
    "reply",
    [
        whole({"error": ECHO}, 401),
        whole(json.dumps({"error": "x" * 470 + ECHO}).replace("/", "\\/").encode(), 400),
        whole(chat({"content": ECHO})),
        streamed({"error": {"message": ECHO}}),
        streamed(delta("stop", content=ECHO), "[DONE]"),
    ],
)
async def test_a_secret_that_the_endpoint_echoes_goes_no_further(reply):
    tap = Tap()
    exchange = await exchange_with(reply, relay=tap, headers={"X-Other": "${TEST_TOKEN}"}, **KEYED)
    assert "dummy" not in repr((exchange, tap)) and "[key]" in repr(exchange)


async def test_a_stream_is_relayed_as_it_comes():
    heard = asyncio.Event()
    reply = streamed(delta(content="H"), heard, delta("stop", content="i."), "[DONE]")
    exchange = await exchange_with(reply, relay=(tap := Tap(heard)))
    assert b"".join(tap) == b"".join(part for part in reply.parts if part is not heard)
    assert (tap.head, exchange.turn.text) == ((200, reply.headers), "Hi.")


@pytest.mark.parametrize("status", [200, 429])
async def test_an_unstreamed_error_is_kept_and_not_relayed(status):
    exchange = await exchange_with(whole({"error": "busy"}, status), relay=(tap := Tap()))
    assert (tap, exchange.relayed, json.loads(exchange.error_body)) == ([], False, {"error": "busy"})


async def test_a_named_proxy_carries_the_call():
    (exchange,), (sent,) = await converse(whole(chat()), proxy="http://me:${TEST_TOKEN}@127.0.0.1:{port}")
    assert exchange.turn and sent.target.startswith("http://127.0.0.1:")
    assert sent.headers["proxy-authorization"].startswith("Basic ")


@pytest.mark.parametrize(
    ("settings", "proxy"),
    [
        ({"base_url": "https://model.test/v1"}, "http://secure.test:1"),
        ({"base_url": "http://model.test/v1"}, "http://any.test:2"),
        ({"base_url": "http://model.test/v1", "proxy": ""}, None),
        ({"base_url": "http://gpu.inner.test:8000/v1"}, None),
        *[({"base_url": f"http://{host}:8080"}, None) for host in ("localhost", "127.0.0.2", "[::1]")],
    ],
)
def test_the_environments_proxy_is_chosen_but_for_no_proxy_and_loopback(settings, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://secure.test:1")
    monkeypatch.setenv("all_proxy", "any.test:2")
    monkeypatch.setenv("NO_PROXY", "other.test, .inner.test")
    chosen = Connection(Model(name="m", **settings), None, Path("trial.toml")).proxy
    assert (chosen and str(chosen.url)) == proxy


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"headers": {"X-A": "${TEST_UNSET}"}}, "export TEST_UNSET="),
        ({"headers": {"X-A": "one\ntwo"}}, "HTTP cannot carry"),
        ({"proxy": "socks5://127.0.0.1:1"}, "not an HTTP proxy"),
        ({"ca_file": "absent.pem"}, "absent.pem cannot be read"),
    ],
)
def test_a_bad_route_is_refused_with_its_cure(settings, told):
    with pytest.raises(BadInput, match=told):
        Connection(Model(name="m", base_url="http://127.0.0.1/v1", **settings), None, Path("trial.toml"))


async def test_a_private_authority_is_trusted_only_when_named(tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{make} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    settings = {"url": "https://127.0.0.1:{port}/v1", "tls": tls, "folder": tmp_path}
    assert (await exchange_with(whole(chat()), ca_file="ca.pem", **settings)).turn.text == "Hi."
    failure = (await exchange_with(whole(chat()), **settings)).failure
    assert (failure.remedy, "ca_file" in failure.message) == ("halt", True)
