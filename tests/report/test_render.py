import json
import os
import pty
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len

import harness
from harness.report.markdown import escape
from harness.text import printable
from support.ledgers_by_hand import imported, trial
from support.trials import PAIRTRIAL, pairtrial

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = [
    "\x1b[2J\x1b]0;title\x07\x9b31m\r\u202e",
    "<img src=x> [a](http://localhost) **b** `c` | d\n# e &amp; _f_",
    "[bold red]x[/] {0}",
    "很长的名字" * 30,
    "x" * 300,
]


def named(folder, name):
    """A ledger in which `name` is an arm, a role, a task, an outcome and a review."""
    row = {"task": name, "resolved": True, "tokens": 10**12, "cost_usd": 1e6, "reported_tokens": None}
    row |= {"outcome": name, "review_verdict": name, "wall_seconds": 1e7}
    parts = [{"arm": "solo"}, {"arm": name}, {"arm": name, "role": f"{name} worker", "tokens": None}]
    return harness.load_report(imported(folder, [row | part for part in parts]))


@pytest.mark.parametrize("name", AWKWARD)
def test_any_name_stays_text_within_100_columns_in_the_terminal(tmp_path, name):
    lines = harness.render_report(named(tmp_path, name)).split("\n")

    assert all(line.isprintable() and cell_len(line) <= 100 for line in lines)


@pytest.mark.parametrize("name", AWKWARD)
def test_any_name_leaves_the_markdown_with_the_structure_of_a_plain_one(tmp_path, name):
    def structure(name, folder):
        tokens = MARKDOWN.parse(harness.render_report(named(tmp_path / folder, name), "markdown"))
        inner = [part for token in tokens for part in token.children or [token]]
        return [(part.type, part.content if "html" in part.type else "") for part in inner]

    assert structure(name, "awkward") == structure("team", "plain")


@settings(max_examples=400, derandomize=True, database=None, deadline=None)
@given(st.text("ab1 \\`*_[]()<>|&#~$!@:/.-+=;\n", min_size=1, max_size=12).filter(str.strip))
@example("1. a")
@example("django__django _a_ __b__")
def test_escaped_markdown_reads_back_as_the_same_text(text):
    opening, inline, _ = MARKDOWN.parse(escape(text))

    assert (opening.type, {part.type for part in inline.children}) == ("paragraph_open", {"text"})
    assert "".join(part.content for part in inline.children).replace("\u200b", "") == printable(text).strip()


def test_markdown_makes_no_link_or_mention_of_its_own_accord():
    escaped = escape("@someone https://example.com www.example.com :tada:")

    assert not any(trigger in escaped for trigger in ("@s", "s://", "www.", " :t"))


def test_every_sum_in_the_json_is_a_tally(tmp_path):
    def sums(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("tokens", "wall_seconds", "cost_usd"):
                yield item
            elif isinstance(item, dict | list) and key != "ratios":
                yield from sums(item)

    found = list(sums(json.loads(harness.render_report(named(tmp_path, "team"), "json"))))
    assert len(found) > 10
    assert all(list(one) == ["known", "missing", "total"] for one in found)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trials")
    for name, grades in (("won", (False, True)), ("lost", (True, False))):
        with trial(folder / name, 20) as ledger:
            ledger.pairs([grades] * 20)
    return folder


def test_require_supported_is_a_gate_that_still_prints_the_report(trials):
    won = pairtrial("report", trials / "won", "--require", "supported", "--markdown")
    lost = pairtrial("report", trials / "lost", "--require", "supported", "--json")
    unclaimed = pairtrial("report", trials / "lost", "--require", "supported", "--baseline", "team")

    assert (won.returncode, lost.returncode, unclaimed.returncode) == (0, 1, 1)
    assert won.stdout.startswith("**supported: team beats solo")
    assert json.loads(lost.stdout)["comparisons"][0]["verdict"] == "refuted"
    assert lost.stderr.startswith("--require supported is not met. refuted:")


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["--baseline", "sollo"], 'Did you mean "solo"?'),
        (["--baseline", "solo", "--candidate", "solo"], "Name two different arms"),
        (["--json", "--markdown"], "Choose one"),
    ],
)
def test_wrong_options_are_refused_with_the_cure(trials, options, cure):
    result = pairtrial("report", trials / "won", *options)

    assert (result.returncode, result.stdout) == (2, "")
    assert cure in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(trials, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    with subprocess.Popen([PAIRTRIAL, "report", trials / "won"], stdout=theirs, env=environment):
        first = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)

    assert first.startswith(b"\x1b[1;32msupported" if coloured else b"supported")


def test_a_pipe_gets_no_colour_and_only_characters_that_it_can_take(trials):
    result = pairtrial("report", trials / "lost", env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert (result.returncode, "\x1b" in result.stdout) == (0, False)
    assert "-100.0 points" in result.stdout and "1.5x" in result.stdout
