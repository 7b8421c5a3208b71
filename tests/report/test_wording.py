"""Figures and quotations that a reader could take for something else."""

import json

import pytest

import harness
from harness.config.protocol import FrozenArm, differences
from harness.config.tables import Role
from harness.text import printable
from support.ledgers_by_hand import agent, imported, printed, trial

AS_WRITTEN = [
    "\U0001f9d1\u200d\U0001f4bb",  # a technologist, made with a joiner
    "\U0001fa77",  # a pink heart, which Python 3.11 does not know
    "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",  # the flag of Wales
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",  # Persian, with a non-joiner
    "\u05e9\u05dc\u05d5\u05dd!\u200f",  # Hebrew, with a right-to-left mark
    "1\u00a0000",
]


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize("name", AS_WRITTEN)
def test_emoji_and_every_script_are_shown_as_written(tmp_path, name, format):
    rows = [{"task": "t", "arm": arm, "resolved": True, "tokens": 5} for arm in ("solo", name)]
    text = harness.render_report(harness.load_report(imported(tmp_path, rows)), format, full=True)

    assert name in text and "\\u" not in text.lower()


@pytest.mark.parametrize("name", [*AS_WRITTEN, 'a "b": [c], {d} \\ud800'])
def test_the_json_is_laid_out_as_the_standard_library_does_it(tmp_path, name):
    rows = [{"task": "t", "arm": arm, "resolved": True, "tokens": 5} for arm in ("solo", name)]
    report = harness.load_report(imported(tmp_path, rows))

    assert harness.render_report(report, "json") == json.dumps(report.to_dict(), indent=2)


@pytest.mark.parametrize("character", "\0\a\x1b\x7f\x9b\u202a\u202d\u202e\u2066\u2069\udc80")
def test_a_character_that_a_terminal_would_obey_is_spelt_out(character):
    shown = printable(f"a{character}b")

    assert (
        shown.isascii()
        and shown.isprintable()
        and shown.encode().decode("unicode_escape") == f"a{character}b"
    )


def test_unknown_usage_is_a_lower_limit_with_its_bound_and_never_looks_like_a_sum(tmp_path):
    team = agent("lead", 1000) + agent(
        "lead/worker.1", 6768, None, None, parent="lead", first_call=2, most=9000
    )
    with trial(tmp_path, 1) as made:
        made.run("t0", "solo", True, 8000)
        made.run("t0", "team", True, team)
    text = printed(tmp_path)

    assert "team used at least 7,768 tokens; 2 calls unknown, so at most 25,768." in text
    assert "worker used at least 6,768 tokens; 2 calls unknown, so at most 24,768." in text
    assert "team 1 of 1 (100%) 7,768 to 25,768" in text
    assert "solo 8,000 8,000 10.0 s team unknown unknown 10.0 s" in text


def test_spend_per_test_passed_is_not_shown_as_it_can_favour_the_dearer_arm(tmp_path):
    with trial(tmp_path, 2) as made:
        for task, tests, winner in (("t0", 1, "solo"), ("t1", 50, "team")):
            for arm, tokens in (("solo", 100), ("team", 200)):
                made.run(task, arm, arm == winner, tokens, tests_passed=tests * (arm == winner))

    assert "per test" not in printed(tmp_path) and "solo 100 200 10.0 s team 200 400" in printed(tmp_path)


@pytest.mark.parametrize(
    ("test", "message", "shown"),
    [
        ("tests/test_a.py::test_sum", "assert 3 == 4\n +  where 3 = add(1, 2)", "assert 3 == 4"),
        ("exit code", "building\n" * 99 + "\x1b[31mFAIL\x1b[0m: no such table", "FAIL: no such table"),
    ],
)
def test_a_failed_test_is_named_with_its_message(tmp_path, test, message, shown):
    with trial(tmp_path, 1) as made:
        made.run("t0", "solo", True)
        made.run("t0", "team", False, failed=[test], messages={test: message})

    assert shown in printed(tmp_path)
    assert shown in harness.load_report(tmp_path).runs[1].loss.reason


OPENING = "Work with care, and read the code before you change it. " * 3


@pytest.mark.parametrize(
    "arm_with",
    [
        lambda text: FrozenArm(policy="solo", roles={"solo": Role(instructions=text)}),
        lambda text: FrozenArm(policy="solo", prompts={"system": text}),
        lambda text: FrozenArm(policy="solo", settings={"command": ["agent", text]}),
    ],
)
def test_texts_with_the_same_opening_are_quoted_where_they_differ(tmp_path, arm_with):
    arms = {"solo": arm_with(f"{OPENING}Run the tests."), "team": arm_with(f"{OPENING}Skip the tests.")}
    with trial(tmp_path, 1, arms=arms) as made:
        made.pairs([(True, True)])
    contrast = '"…fore you change it. Run the tests." → "…fore you change it. Skip the tests."'

    assert contrast in printed(tmp_path)
    (refusal,) = differences(arms["solo"].model_dump(), arms["team"].model_dump())
    assert contrast in refusal
