"""Credentials stay with the origin that they were written for, and an arm's own origin is listed."""

import pytest

import harness
from harness.config.trial_file import read_trial_file
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from harness.trial.load import load_trial
from support.trials import make_trial

SECRETS = 'api_key_env = "FIRST_KEY"\nheaders = { X-Team = "first-team" }\n'


def arms_with(own):
    return f'[arms.solo]\npolicy = "solo"\n[arms.supervisor]\npolicy = "solo"\n{own}\n'


@pytest.fixture
def servers(monkeypatch):
    """Two servers, each of which keeps the credentials of every request in `seen`."""
    monkeypatch.setenv("FIRST_KEY", "first-key")
    monkeypatch.setenv("SECOND_KEY", "second-key")

    def listening():
        def script(request):
            server.seen.add((request.headers.get("authorization"), request.headers.get("x-team")))
            return server.reply

        server = Simulator(script)
        server.seen, server.reply = set(), Reply("Done.")
        return server

    with listening() as first, listening() as second:
        yield first, second


@pytest.mark.parametrize(
    ("restated", "expected"), [("", None), ('model.api_key_env = "SECOND_KEY"', "Bearer second-key")]
)
def test_a_second_server_gets_only_what_is_restated_and_is_listed(tmp_path, servers, restated, expected):
    first, second = servers
    arms = arms_with(f'model.base_url = "{second.url}"\n{restated}')
    report = harness.run_trial(make_trial(tmp_path, first.url, model=SECRETS, arms=arms), tmp_path / "out")
    assert (first.seen, second.seen) == ({("Bearer first-key", "first-team")}, {(expected, None)})
    (difference,) = report.comparisons[0].differences
    assert (difference.setting, difference.candidate) == ("base_url_origin", second.url.removesuffix("/v1"))


def test_a_second_server_that_wants_the_key_is_said_not_to_have_been_sent_it(tmp_path, servers):
    first, second = servers
    second.reply = Reply(status=401)
    trial = make_trial(tmp_path, first.url, model=SECRETS, arms=arms_with(f'model.base_url = "{second.url}"'))
    with pytest.raises(harness.Halted, match="No key was sent: set api_key_env"):
        harness.run_trial(trial, tmp_path / "out")


def test_a_redirect_is_not_followed(tmp_path, servers):
    first, second = servers
    first.reply = Reply(status=307, headers={"Location": f"{second.url}/chat/completions"})
    with pytest.raises(harness.Halted):
        harness.run_trial(make_trial(tmp_path, first.url, model=SECRETS), tmp_path / "out")
    assert first.seen and not second.seen


@pytest.mark.parametrize("table", ["model", "roles.solo.model"])
@pytest.mark.parametrize(
    ("url", "follows"),
    [
        ("https://A.example:443/other", True),
        ("http://a.example/v1", False),
        ("https://a.example:8443/v1", False),
        ("https://a.example@b.example/v1", False),
    ],
)
def test_an_origin_is_a_scheme_a_host_and_a_port(tmp_path, table, url, follows):
    shared = f'{SECRETS}proxy = "http://me:password@proxy.example:3128"'
    trial = make_trial(
        tmp_path, "https://a.example/v1", model=shared, arms=arms_with(f'{table}.base_url = "{url}"')
    )
    model = read_trial_file(trial).arms["supervisor"].models[-1]
    assert [bool(model.api_key_env), bool(model.headers), bool(model.proxy)] == [follows] * 3


def test_an_empty_name_unsets_the_key(tmp_path):
    trial = make_trial(tmp_path, "https://a.example", model=SECRETS, arms=arms_with('model.api_key_env = ""'))
    assert [arm.model.api_key_env for arm in read_trial_file(trial).arms.values()] == ["FIRST_KEY", None]


def test_an_arms_endpoint_may_move_but_not_join_or_leave_anothers(tmp_path):
    def trial(own):
        return make_trial(tmp_path, "http://127.0.0.1:1/v1", arms=arms_with(own))

    harness.freeze_trial(trial('model.base_url = "http://127.0.0.1:2/v1"'), tmp_path / "out")
    assert harness.dry_run(trial('model.base_url = "http://127.0.0.1:3/v1"'), tmp_path / "out").runs == 2
    with pytest.raises(harness.BadInput, match="had two servers, and now share one"):
        harness.dry_run(trial(""), tmp_path / "out")


def test_provider_and_price_follow_each_arms_own_url_also_on_resuming(tmp_path):
    arms = arms_with('model.base_url = "http://127.0.0.1:2/v1"')
    trial = make_trial(tmp_path, "https://api.mistral.ai/v1", arms=arms)
    trial.write_text(trial.read_text().replace("scripted", "mistral-large"))
    harness.freeze_trial(trial, out := tmp_path / "out")  # Freezing calls no model.
    assert [arm.model.price is None for arm in load_trial(trial, out).file.arms.values()] == [False, True]
    trial.write_text(trial.read_text().replace("api.mistral.ai", "api.openai.com"))
    assert [arm.model.provider for arm in read_trial_file(trial).arms.values()] == ["openai", "generic"]
