"""The page shows text, output and patches as they were written."""

import json
import re
import subprocess
from html import unescape

import pytest

from harness.config.protocol import FrozenArm
from harness.config.tables import Role
from harness.ledger import run_events as events
from harness.report.html.as_written import coloured
from support.ledgers_by_hand import agent, trial
from support.pages import WrittenPage
from support.trials import write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def text_of(markup):
    return unescape(re.sub("<[^>]*>", "", markup))


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[31mFAILED\x1b[0m a<b", '<span class="ansi red ">FAILED</span> a&lt;b'),
        ("\x1b[01;32m\x1b[Kok\x1b[m\x1b[K.", '<span class="ansi green bold">ok</span>.'),  # grep
        ("\x1b[1mA\x1b(B\x1b[mB", '<span class="ansi  bold">A</span>B'),  # tput
        ("\x1b[91mA\x1b[39mB", '<span class="ansi red ">A</span>B'),
        ("\x1b[38;5;31mA\x1b[48;2;1;32;0mB\x1b[38:5:1mC", "ABC"),  # their numbers are no codes
        ("a\x1b[2Jb\x1b]0;title\x07", "a\\x1b[2Jb\\x1b]0;title\\x07"),
    ],
)
def test_colours_are_shown_and_other_control_codes_are_spelt_out(output, shown):
    assert coloured(output) == shown


def test_emoji_joiners_and_marks_stay_wherever_text_is_shown(out):
    words = "🧑\u200d💻 🩷 می\u200cخواهم שלום\u200f! 1\u00a0€"
    call = events.ToolCall(id="1", name="bash", arguments=json.dumps({"command": f"argument {words}"}))
    lines = [
        events.Asked(agent="solo", text=f"asked {words}"),
        events.CallStarted(call=1, agent="solo", role="solo", max_tokens=9),
        events.CallEnded(call=1, seconds=1, reply=events.Turn(text=f"reply {words}", tool_calls=[call])),
        events.ToolUsed(agent="solo", call_id="1", tool="bash", output=f"output {words}", seconds=1),
    ]
    ending = events.RunEnded(outcome="delivered", wall_seconds=1, patch=f"+patch {words}\f\r\n".encode())
    with trial(out, 1) as made:
        made.run("t0", "solo", False, lines, ending=ending, failed=["t"], messages={"t": f"message {words}"})
    text = text_of(WrittenPage(out).html)

    for place in ("asked", "reply", "argument", "output", "message"):
        assert f"{place} {words}" in text
    assert f"+patch {words}\\x0c␍\n" in text


def test_a_patch_is_shown_as_git_would_show_it_to_a_person(out, tmp_path):
    def git(*arguments):
        return subprocess.run(
            ["git", *arguments], cwd=tmp_path / "repo", check=True, capture_output=True
        ).stdout

    write(tmp_path / "repo", {"query.sql": "-- a/comment\n"})
    git("init")
    git("add", ".")
    files = {
        "query.sql": '++ b/"\\320\\277"\n',
        "Makefile": "all:\n\techo  done \n",
        "привет мир.txt": "да\n",
        'q"\\320ü.txt': "\n",
    }
    write(tmp_path / "repo", files)
    git("add", "--intent-to-add", ".")
    quoted, plain = (git("-c", f"core.quotePath={on}", "diff", "--no-color") for on in ("true", "false"))
    with trial(out, 1) as made:
        made.run(
            "t0", "solo", True, ending=events.RunEnded(outcome="delivered", wall_seconds=1, patch=quoted)
        )
    shown = re.search(r'<details class="patch".*?<pre>(.*?)</pre>', WrittenPage(out).html, re.DOTALL)[1]

    assert quoted != plain and text_of(shown) == plain.decode()
    assert [text_of(line) for line in re.findall(r'class="removed">(.*)', shown)] == ["--- a/comment"]


def test_a_failed_tests_message_is_shown_whole_and_on_its_own_lines(out):
    message = "collected 9 items\n" + "." * 700 + "\n\x1b[31mE   assert 1 == 2\x1b[0m"
    with trial(out, 1) as made:
        made.run("t0", "solo", False, failed=["exit code"], messages={"exit code": message})

    assert re.sub(r"\x1b\[\d+m", "", message) in text_of(WrittenPage(out).html)


def test_each_of_two_claims_on_the_same_arms_has_its_own_section(out):
    with trial(out, 30, claims=[{"min_effect": 0.1}, {"min_effect": -0.2, "max_cost_ratio": 3}]) as made:
        made.pairs([(True, True)] * 30)
    sections = re.findall(r'<section id="contrast-.*?</section>', WrittenPage(out).html, re.DOTALL)

    assert [re.findall(">claimed: ([^<]*)<", section) for section in sections] == [
        ["+10 or more", "1.5× or less"],
        ["−20 or more", "3× or less"],
    ]


@pytest.mark.parametrize("opening", [5, 5000])
def test_the_places_where_two_prompts_differ_are_marked(out, opening):
    def arm(first, second):
        text = f"{'Work with care. ' * opening}{first} run the tests. {'Be brief. ' * 50}Stop {second}."
        return FrozenArm(policy="solo", roles={"solo": Role(instructions=text)})

    with trial(out, 1, arms={"solo": arm("Always", "early"), "team": arm("Never", "late")}) as made:
        made.run("t0", "solo", True, agent("solo", 1))
    page = WrittenPage(out)

    assert re.findall("<mark>(.*?)</mark>", page.html) == ["Always", "early", "Never", "late"]
    assert "Where roles.solo.instructions differs" in page.text and page.text.count("Work with care") < 40
