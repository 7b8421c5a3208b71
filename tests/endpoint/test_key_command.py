"""Tokens that expire: real commands, and a server on loopback that refuses the old ones."""

import asyncio
from contextlib import aclosing

import pytest

import harness
from harness.config.model import Model
from harness.config.trial_file import read_trial_file
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from harness.trial.endpoints import endpoint_for
from support.canned import chat, converse, exchange_with, sent_with, serving, whole
from support.trials import FIX, TWO_ARMS, grades, lines, make_trial

COUNTING = "echo >> runs; echo dummy-token-number-$(grep -c ^ runs)"
ONCE = "test -e runs && { echo Please sign in >&2; exit 1; }; " + COUNTING
OK, EXPIRED = whole(chat()), whole({"error": "expired"}, 401)


def numbers(received):
    return [int(request.headers["authorization"].rpartition("-")[2]) for request in received]


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ({}, {"authorization": "Bearer dummy"}),
        ({"provider": "azure"}, {"authorization": "Bearer dummy"}),
        ({"api": "anthropic"}, {"authorization": "Bearer dummy"}),
        ({"quirks": {"key_header": "x-key"}}, {"x-key": "dummy"}),
    ],
)
async def test_a_token_goes_as_a_bearer_unless_a_header_is_named(settings, header):
    sent = await sent_with(api_key_command="echo dummy", **settings)
    assert {name: text for name, text in sent.headers.items() if "dummy" in text} == header


async def test_concurrent_calls_share_one_run_of_the_command_and_one_renewal(tmp_path):
    async with serving(*[EXPIRED] * 5, OK) as (port, received):
        model = Model(name="m", base_url=f"http://127.0.0.1:{port}", api_key_command=COUNTING)
        async with aclosing(endpoint_for(model, tmp_path / "trial.toml")) as endpoint:
            refused = await asyncio.gather(*(endpoint.send(b"{}", {}) for _ in range(5)))
            await asyncio.gather(*(endpoint.send(b"{}", {}) for _ in range(5)))
    assert numbers(received) == [1] * 5 + [2] * 5
    assert {exchange.failure.remedy for exchange in refused} == {"retry"}


@pytest.mark.parametrize(("command", "sent"), [(COUNTING, [1, 2, 3]), (ONCE, [1, 1, 1])])
async def test_an_old_token_is_renewed_and_serves_on_if_that_fails(tmp_path, command, sent):
    settings = {"api_key_command": command, "api_key_refresh_seconds": 1e-9}
    assert numbers((await converse(OK, OK, OK, folder=tmp_path, **settings))[1]) == sent


@pytest.mark.parametrize(
    ("command", "replies", "remedies", "said"),
    [
        (COUNTING, [EXPIRED, OK, EXPIRED, EXPIRED], ["retry", "retry", "halt"], "refuses a new token"),
        ("echo dummy", [EXPIRED], ["halt"], "gave the refused token again"),
        (ONCE, [EXPIRED], ["halt"], "exited with 1: Please sign in"),
    ],
)
async def test_the_trial_halts_only_when_a_new_token_does_not_help(
    tmp_path, command, replies, remedies, said
):
    exchanges, _ = await converse(*replies, folder=tmp_path, api_key_command=command)
    assert [exchange.failure.remedy for exchange in exchanges if exchange.failure] == remedies
    assert said in exchanges[-1].failure.message


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("true", "printed nothing"),
        ("echo Your token: dummy", "printed more than a token"),
        ("echo dummy; echo got dummy and dummy-0123456789-0123456789 >&2; exit 3", "3: got [key] and [key]"),
    ],
)
async def test_a_command_that_gives_no_token_is_explained_without_its_output(command, said):
    failure = (await exchange_with(OK, api_key_command=command)).failure
    assert failure.remedy == "halt" and said in failure.message and "dummy" not in failure.message


async def test_a_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr("harness.endpoint.key_command.COMMAND_SECONDS", 0.01)
    assert "did not end" in (await exchange_with(OK, api_key_command="sleep 600 | cat")).failure.message


def test_a_failing_command_is_refused_before_the_freeze_and_named_by_doctor(tmp_path):
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", model='api_key_command = "exit 7"')
    with pytest.raises(harness.BadInput, match=r"\[model\] api_key_command exited with 7\. Run it by hand"):
        harness.run_trial(trial, tmp_path / "o")
    assert not (tmp_path / "o").exists()
    assert [check.name for check in harness.diagnose_trial(trial).checks if check.status == "failed"] == [
        "key"
    ]


def test_a_trial_outlives_its_token_and_stores_neither_it_nor_the_command(tmp_path):
    def script(request):
        token = request.headers["authorization"]
        if request.step and token.endswith("-2"):  # The first went to the check before the freeze.
            return Reply(f"{token} has expired", status=401)
        return by_role(solo=[bash(FIX), f"Done with {token}."])(request)

    arms = '[arms.a]\npolicy = "solo"\n[arms.b]\npolicy = "solo"\nmodel.temperature = 1.0\n'
    with Simulator(script) as server:
        model = f"api_key_command = '{COUNTING}'"
        parts = {"arms": arms, "claim": "", "model": model, "tables": "[limits]\nmax_attempts = 1"}
        harness.run_trial(make_trial(tmp_path, server.url, **parts), out := tmp_path / "o")
    assert [grade["resolved"] for grade in grades(out).values()] == [True, True]
    assert 401 in [line["status"] for line in lines(out, event="call_ended")]
    assert (tmp_path / "runs").read_text() == "\n" * 3
    assert not any(b"dummy" in path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ('model.base_url = "http://127.0.0.1:9/v2"', ("echo dummy", None)),
        ('model.base_url = "http://127.0.0.1:10/v1"', (None, None)),
        ('model.api_key_env = "OWN"', (None, "OWN")),
        ('model.api_key_env = ""', (None, None)),
    ],
)
def test_the_command_follows_no_other_origin_and_gives_way_to_an_arms_own_key(tmp_path, own, expected):
    model = 'api_key_command = "echo dummy"'
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", model=model, arms=TWO_ARMS + own)
    found = read_trial_file(trial).arms["supervisor"].model
    assert (found.api_key_command, found.api_key_env) == expected


def test_two_sources_of_the_key_are_refused_without_showing_the_command(tmp_path):
    model = 'api_key_command = "echo dummy"\napi_key_env = "KEY"'
    with pytest.raises(harness.BadInput, match="remove one of the two") as raised:
        read_trial_file(make_trial(tmp_path, "http://127.0.0.1:9/v1", model=model))
    assert "dummy" not in str(raised.value)
