"""The facts and hints that single runs show, and the changes that they suggest."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import harness
from harness.analysis.mechanism.changes import TESTING_REVIEWER, why_command
from harness.config.protocol import FrozenArm, FrozenTask
from harness.config.tables import Budget, Role
from harness.ledger import run_events as events
from support.ledgers_by_hand import agent, printed, trial
from support.pages import MARKUP

NATURAL = Path(__file__).with_name("natural")
DROPPED = {
    ("feature-layered-settings", "supervisor"): "in any letter case",
    ("feature-log-reports", "supervisor"): "ties in alphabetical order",
    ("feature-shop-checkout", "supervisor"): "never more than the subtotal",
    ("feature-shop-checkout", "team"): "Codes match in any letter case",
}
SETTINGS = {"share_task": False, "fix_rounds": 1, "max_workers": 3}
PROMPT = "Add `fine(loan)`. It must be at most the price."


@pytest.fixture(scope="module")
def natural():
    return harness.load_report(NATURAL)


def test_natural_briefs_have_their_dropped_clauses_quoted_and_faithful_ones_none(natural):
    clauses = {(run.task, run.arm): run.mechanism.dropped_clauses for run in natural.runs}

    assert {run: found for run, found in clauses.items() if found} == {
        run: [clause] for run, clause in DROPPED.items()
    }
    assert all(run.mechanism.claimed_success for run in natural.runs)


def test_the_lax_reviewers_are_named_and_the_diligent_one_is_not(natural):
    facts = {pair.task: pair.facts for pair in natural.mechanism.lost_pairs if pair.arm == "team"}

    assert facts == {
        "feature-job-queue": ["approved_without_running"],
        "feature-log-reports": ["approved_without_running"],
        "feature-shop-checkout": [],
    }
    assert "lax_review" not in [finding.cause for finding in natural.mechanism.findings]
    assert natural.mechanism.changes == {
        "supervisor": ["share_task=true"],
        "team": [f'roles.reviewer.instructions="{TESTING_REVIEWER}"', "share_task=true"],
    }


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_facts_come_before_hints_and_each_command_stands_whole_on_its_line(natural, format):
    text = harness.render_report(natural, format, full=True)

    labels = re.findall(r"^(?:  |- \*\*)(fact|hint)\b", text, re.M)
    assert labels == sorted(labels) and set(labels) == {"fact", "hint"}
    commands = [shlex.split(line) for line in text.splitlines() if "--try" in line]
    assert [(words[6], words[8]) for words in commands] == [
        ("team", natural.mechanism.changes["team"][0]),
        ("supervisor", "share_task=true"),
        ("team", "share_task=true"),
    ]


def test_the_page_marks_the_dropped_clauses_beside_the_briefs_and_the_failed_tests(tmp_path):
    harness.write_page(NATURAL, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()

    assert sorted(re.findall("<mark>(.*?)</mark>", page)) == sorted(DROPPED.values())
    assert (page.count('<div class="lost '), page.count("<h4>Brief to "), page.count("only this arm")) == (
        6,
        6,
        7,
    )


def used(name, *steps):
    """Each step is a shell command, or a tool's name, arguments and output. Every call has the same ID."""
    lines = []
    for step in steps:
        tool, arguments, output = ("bash", {"command": step}, "") if isinstance(step, str) else step
        call = events.ToolCall(id="0", name=tool, arguments=json.dumps(arguments))
        lines += [
            events.CallStarted(call=0, agent=name, role=name.partition(".")[0], max_tokens=9),
            events.CallEnded(call=0, seconds=0, reply=events.Turn(tool_calls=[call])),
            events.ToolUsed(agent=name, call_id="0", tool=tool, output=output, seconds=0),
        ]
    return lines


def report_of(folder, lines, arm=None, outcome="delivered", rival=(True, []), failed=()):
    """The report of one pair, in which team's run has `lines` and gets half of the tests right."""
    call = 0
    for moment, line in enumerate(lines):
        line.t = moment
        call += isinstance(line, events.CallStarted)
        if isinstance(line, events.CallStarted | events.CallEnded):
            line.call = call
    arms = {"solo": FrozenArm(policy="solo"), "team": arm or team_arm()}
    ending = events.RunEnded(outcome=outcome, wall_seconds=1, changed=["a.py"])
    task = FrozenTask(id="t", prompt=PROMPT, visible_test="./go.sh")
    with trial(folder, [task], arms=arms, claims=[{"metric": "score"}]) as written:
        written.run("t", "solo", rival[0], failed=rival[1], score=1.0 if rival[0] else 0.9)
        written.run("t", "team", False, lines, ending=ending, failed=list(failed), score=0.5)
    return harness.load_report(folder)


def team_arm(**changes):
    return FrozenArm(**{"policy": "team", "settings": SETTINGS, "budget": Budget()} | changes)


EDIT = ("edit_file", {"path": "a.py"}, "Edited.")


@pytest.mark.parametrize(
    ("steps", "tested"),
    [
        ([EDIT, "python -m pytest -q"], True),
        ([EDIT, "./go.sh"], True),
        (["cat > a.py <<'E'\nx = 1\nE\nnpm test"], True),
        (["pytest", "echo 1 > $TMPDIR/a.py", "grep '>' a.py", "cat > notes <<E\necho > a.py\nE"], True),
        (["pytest", ("edit_file", {"path": "a.py"}, "Error: no such text")], True),
        (["pytest", EDIT], False),
        (["pytest && sed -i s/1/2/ ./a.py"], False),
        (["pytest", "cat >> a.py <<'E'\nimport pytest\nE"], False),
        ([EDIT, "cat tests/test_a.py; git diff tests"], False),
        (["python make_the_change.py"], False),
        ([EDIT, ("own_tool", {}, "")], None),
    ],
)
def test_a_test_command_counts_only_after_the_last_edit(tmp_path, steps, tested):
    report = report_of(tmp_path, agent("coder.1") + used("coder.1", *steps))

    assert report.runs[1].mechanism.tested_after_last_edit is tested
    assert ("untested_edit" in report.mechanism.lost_pairs[0].facts) == (tested is False)


def test_a_fact_that_holds_for_the_winner_too_is_shown_to(tmp_path):
    ending = events.RunEnded(outcome="delivered", wall_seconds=1, changed=["a.py"])
    with trial(tmp_path, [FrozenTask(id="t", prompt=PROMPT)]) as written:
        for arm in ("solo", "team"):
            written.run("t", arm, arm == "solo", agent("coder.1") + used("coder.1", EDIT), ending=ending)

    [fact] = harness.load_report(tmp_path).mechanism.observations
    assert fact.sentence.endswith("no test command ran after the last edit, against 1 of 1 for solo.")


def test_a_list_of_failed_tests_that_was_cut_short_is_not_counted(tmp_path):
    report = report_of(tmp_path, agent("lead.1"), failed=[f"test_{number}" for number in range(50)])

    assert "t: test_0, test_1, and others\n" in harness.render_report(report, full=True)


def reviewed(*steps, brief=PROMPT):
    """Each step is "ask", "merge", a verdict, or something that the reviewer does."""
    lines = [*agent("lead.1"), *agent("coder.1"), events.Asked(agent="coder.1", text=brief)]
    lines.append(events.AgentStarted(agent="reviewer.1", role="reviewer", read_only=True))
    for step in steps:
        if step == "ask":
            lines.append(events.Asked(agent="reviewer.1", text="Well?"))
        elif step == "merge":
            lines.append(events.Acted(action="merge", workspace="main"))
        elif step in ("approve", "changes"):
            lines.append(events.Decided(kind="review", choice=step, agent="reviewer.1"))
        else:
            lines += used("reviewer.1", step)
    return lines


@pytest.mark.parametrize(
    ("steps", "lax"),
    [
        (["ask", "approve"], True),
        (["ask", ("view_file", {"path": "a.py"}, ""), "approve"], True),
        (["ask", "pytest", "changes", "merge", "ask", "approve"], True),
        (["ask", "pytest", "approve"], False),
        (["ask", "pytest", "ask", "approve"], False),
        (["ask", ("own_tool", {}, ""), "approve"], False),
        (["ask", "changes"], False),
    ],
)
def test_an_approval_is_idle_if_the_reviewer_ran_nothing_on_the_work_as_it_stood(tmp_path, steps, lax):
    assert report_of(tmp_path, reviewed(*steps)).runs[1].mechanism.approved_without_running is lax


def supervised(*files):
    return [
        *agent("lead.1"),
        events.AgentStarted(agent="w.1", role="w", parent="lead.1", workspace="w.1"),
        events.Delegated(delegation="d", state="running", agent="w.1"),
        events.Acted(action="changed", workspace="w.1", paths=list(files)),
        events.Acted(action="merge", workspace="main", arguments=["w.1"]),
    ]


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (agent("lead.1"), ["it spawned no worker"]),
        (supervised(), ["its lead did all the editing"]),
        (supervised("a.py"), []),
    ],
)
def test_a_team_that_did_not_act_as_one_is_warned_of_at_the_top(tmp_path, lines, warning):
    report_of(tmp_path, lines)

    top = printed(tmp_path).partition("team against solo")[0]
    assert re.findall("mostly did not act as a team: (.*?) in 1 of its 1 run", top) == warning


@pytest.mark.parametrize(
    ("rival", "only_here"),
    [
        ((True, []), ["a", "b"]),
        ((False, ["a"]), ["b"]),
        ((False, []), []),
        ((False, list(map(str, range(50)))), []),
    ],
)
def test_a_test_failed_only_here_if_the_other_run_is_known_to_have_passed_it(tmp_path, rival, only_here):
    [pair] = report_of(tmp_path, agent("lead.1"), rival=rival, failed="ab").mechanism.lost_pairs

    assert pair.tests_failed_only_here == only_here


LOSSY = "Add `fine(loan)`."
CAPPED = [*agent("coder.1"), events.AgentFailed(agent="coder.1", outcome="step_limit")]


@pytest.mark.parametrize(
    ("lines", "arm", "outcome", "changes"),
    [
        (reviewed("pytest", "approve", brief=LOSSY), {}, "delivered", ["share_task=true"]),
        (reviewed(brief=LOSSY), {"settings": {"share_task": True}}, "delivered", []),
        (reviewed(brief=LOSSY), {"settings": {}}, "delivered", []),
        (reviewed("changes"), {}, "delivered", ["fix_rounds=3", "share_task=true"]),
        (reviewed("changes"), {"settings": {}}, "delivered", []),
        (
            reviewed("approve"),
            {"roles": {"reviewer": Role(instructions=TESTING_REVIEWER)}},
            "delivered",
            ["share_task=true"],
        ),
        (
            reviewed("approve"),
            {"roles": {"reviewer": Role(tools=[])}},
            "delivered",
            ['roles.reviewer.tools=["bash"]', "share_task=true"],
        ),
        (CAPPED, {}, "delivered", ["budget.max_steps=500"]),
        (CAPPED, {"roles": {"coder": Role(max_steps=7)}}, "delivered", ["roles.coder.max_steps=14"]),
        (agent("lead.1"), {}, "timed_out", ["budget.wall_seconds=3600"]),
        (agent("lead.1", 90), {"budget": Budget(tokens=99)}, "budget_exhausted", ["budget.tokens=198"]),
        (
            agent("lead.1", 9, usd=0.2),
            {"budget": Budget(cost_usd=0.25)},
            "budget_exhausted",
            ["budget.cost_usd=0.5"],
        ),
        (agent("lead.1"), {}, "context_overflow", []),
    ],
)
def test_a_change_is_suggested_if_the_arm_has_the_setting_and_a_lost_run_points_to_it(
    tmp_path, lines, arm, outcome, changes
):
    assert report_of(tmp_path, lines, team_arm(**arm), outcome).mechanism.changes == {"team": changes}


def test_a_reviewers_own_instructions_survive_toml_and_the_shell(tmp_path):
    own = f"{MARKUP} $(id) \\ \x7f\u202e\n\N{GRINNING FACE}"
    arm = team_arm(roles={"reviewer": Role(instructions=own)})

    found = report_of(tmp_path, reviewed("approve"), arm).mechanism.observations[0]

    assert found.command.isprintable() and shlex.split(found.command)[-2:] == ["--try", found.change]
    assert tomllib.loads(found.change)["roles"]["reviewer"]["instructions"] == f"{own}\n{TESTING_REVIEWER}"
    assert shlex.split(why_command("-a b", "k=1"))[5:] == ["--arm=-a b", "--try", "k=1"]
