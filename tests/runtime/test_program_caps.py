"""Whose output cap a program's call carries, and what bounds a call that has none."""

from harness.config.trial_file import read_trial_file
from harness.simulator.script import Reply
from harness.simulator.server import Simulator
from support.programs import arms, run_programs, texts
from support.trials import make_trial

PROGRAM = """
    call("/v1/responses")
    call("/v1/chat/completions")
    call("/v1/messages", max_tokens=500_000)
    call("/v1/messages")
"""


def test_a_program_keeps_its_own_cap_or_none_unless_the_trial_file_sets_one(tmp_path):
    caps = {"own": [], "held": []}

    def script(request):
        sent = [value for key, value in request.body.items() if key.startswith("max_")]
        caps[request.run.split("/")[1]].append(sent)
        return Reply("Hi.")

    with Simulator(script) as server:
        both = arms(own=PROGRAM, held=PROGRAM) + "model.max_output_tokens = 77\n"
        out = run_programs(tmp_path, server.url, both)
    usual = read_trial_file(tmp_path / "trial.toml").model.max_output_tokens
    assert caps == {"own": [[], [], [500_000], [usual]], "held": [[77]] * 4}
    bounds = texts(out, "own", "call_started", "max_tokens")
    assert all(
        0 < bound - cap < 999 for bound, cap in zip(bounds, [272_000, 272_000, 500_000, usual], strict=True)
    )


def test_a_reply_beyond_the_supposed_limit_widens_the_bound(tmp_path):
    with Simulator(lambda request: Reply("word " * 50)) as server:
        both = arms(a="call(); call()", b="pass")
        out = run_programs(tmp_path, server.url, both, model="quirks.longest_reply_tokens = 5")
    first, second = texts(out, "a", "call_started", "max_tokens")
    assert second - first > 10**6


def test_a_trial_of_the_first_format_keeps_its_cap_on_programs_its_prices_and_its_reader(tmp_path):
    model = read_trial_file(make_trial(tmp_path, "http://127.0.0.1:9/v1"), 1).model
    assert (model.cap_programs, model.stated_cost, model.text_reader) == (True, False, 1)
