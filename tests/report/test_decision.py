"""The first screen of a report: what happened, what to do, how sure that is, and the next command."""

import re
import shlex

import pytest
from markdown_it import MarkdownIt

import harness
from harness.report.decision import decide
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.ledgers_by_hand import imported, trial
from support.trials import FIX, make_task, make_trial, pairtrial

METHODS = re.compile(
    r"gaffke|interval|sign.(flip )?test|p [=<]|holm|jackknife|sequence|pooled|alpha|permutation|numpy", re.I
)
WIN, LOSS, BOTH, NEITHER = (False, True), (True, False), (True, True), (False, False)


def two_arms(grades, tokens=(100, 100), tasks=None, claims=({},)):
    def make(folder):
        with trial(folder, tasks or len(grades), claims) as made:
            made.pairs(grades, tokens)

    return make


def stopped_solo(folder):
    with trial(folder, 20) as made:
        for number in range(20):
            made.run(f"t{number}", "solo", False, outcome="step_limit")
            made.run(f"t{number}", "team", True)


def forged(folder):
    with trial(folder, 20) as made:
        for number in range(20):
            made.run(f"t{number}", "solo", False)
            made.run(f"t{number}", "team", True, flags=["an __eq__ that is always true"])


def unequal(folder):
    work = [("t1", "solo"), ("t1", "team"), ("t2", "team")]
    imported(folder, [{"task": task, "arm": arm, "resolved": True, "tokens": 9} for task, arm in work])


def many_arms(arms, claims=(), stopped=None, tasks=60):
    """`arms` gives each one's tasks resolved and its tokens for a run."""

    def make(folder):
        with trial(folder, tasks, claims, arms=list(arms)) as made:
            for number in range(tasks):
                for arm, (resolved, tokens) in arms.items():
                    outcome = "step_limit" if arm == stopped else "delivered"
                    made.run(f"t{number}", arm, number < resolved, tokens + number % 3, outcome=outcome)

    return make


def ranked_on_doubtful_runs(forged):
    """The arm `a` beats the rest, either by flagged passes, or as a limit stopped under half of solo's runs."""

    def make(folder):
        with trial(folder, 60, [], arms=["solo", "a", "b"]) as made:
            for number in range(60):
                outcome = "step_limit" if number < 28 and not forged else "delivered"
                made.run(f"t{number}", "solo", number >= 28, 900, outcome=outcome)
                made.run(f"t{number}", "a", True, 100, flags=["it edits the test runner"] if forged else [])
                made.run(f"t{number}", "b", False, 900)

    return make


SIX = {"solo": (30, 100), "a": (58, 300), "b": (10, 400), "c": (32, 900), "d": (5, 200), "e": (57, 320)}
FIVE_CLAIMS = [{"candidate": arm, "max_cost_ratio": 5} for arm in "abcde"]
NO_LIMIT = {"max_cost_ratio": None}

# Each case has the opening of its first line, of its advice, and a part of its next command.
CASES = {
    "supported": (two_arms([WIN] * 20), "supported", "Use team in place of solo.", "--html"),
    "supported at any price": (
        two_arms([WIN] * 20, (1000, 9000), claims=[NO_LIMIT]),
        "supported",
        "Use team in place of solo, if 8.99× the tokens suits you.",
        "--html",
    ),
    "refuted on cost": (
        two_arms([WIN] * 20 + [BOTH] * 10, (100, 900)),
        "refuted",
        "Keep solo. team costs more than your claim allows. It does better work",
        "--full",
    ),
    "refuted on quality": (two_arms([LOSS] * 20), "refuted", "Keep solo. team is worse.", "--full"),
    "inconclusive": (
        two_arms([WIN] * 4 + [LOSS] + [BOTH] * 5),
        "inconclusive",
        "Do not switch yet, and do not read this as a tie.",
        "--reuse",
    ),
    "one claim of two is refuted": (
        two_arms([WIN] * 30, (100, 900), claims=[NO_LIMIT, {}]),
        "supported",
        "Keep solo.",
        "--full",
    ),
    "nothing resolved": (
        two_arms([NEITHER] * 4),
        "inconclusive: neither arm resolves",
        "Choose neither",
        "run",
    ),
    "no worse, as nothing is resolved": (
        two_arms([NEITHER] * 40, claims=[NO_LIMIT | {"min_effect": -0.2}]),
        "supported",
        "Choose neither",
        "run",
    ),
    "hangs on a limit": (
        stopped_solo,
        "supported: but in doubt, as solo met max_steps",
        "Do not act on this result",
        "run",
    ),
    "hangs on forged passes": (forged, "supported: but in doubt; team", "Do not act on this result", "view"),
    "unfinished": (two_arms([WIN] * 20, tasks=30), "inconclusive", "Decide nothing yet", "run"),
    "no claim": (two_arms([WIN] * 20, claims=()), "exploratory", "Lean towards team", "run"),
    "unequal work": (unequal, "cannot compare", "Do not choose from these totals", "--common-tasks"),
    "six arms": (many_arms(SIX), "exploratory", "Drop c, b, d. Choose among", "--reuse"),
    "six arms and five claims": (many_arms(SIX, FIVE_CLAIMS), "supported", "Met the claim", "--full"),
    "one arm beats all": (
        many_arms({"solo": (60, 100), "a": (20, 300), "b": (10, 400)}),
        "exploratory",
        "Use solo: every other arm is beaten.",
        "--html",
    ),
    "a ranked arm only meets a limit": (
        many_arms({"solo": (0, 900), "a": (50, 300), "b": (10, 400)}, stopped="solo"),
        "exploratory: solo met max_steps in 60 of 60 runs",
        "Do not judge solo yet",
        "run",
    ),
    "a ranking hangs on forged passes": (
        ranked_on_doubtful_runs(True),
        "exploratory",
        "Do not judge a yet",
        "view",
    ),
    "a ranking hangs on a limit": (
        ranked_on_doubtful_runs(False),
        "exploratory",
        "Do not judge solo yet",
        "run",
    ),
    "more arms than fit": (
        many_arms({f"arm{n}": (n % 4, 100 + n) for n in range(26)}, tasks=3),
        "exploratory",
        "No winner is proven.",
        "--reuse",
    ),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    made = {}

    def report_of(case):
        if case not in made:
            folder = tmp_path_factory.mktemp("decision")
            CASES[case][0](folder)
            made[case] = harness.load_report(folder)
        return made[case]

    return report_of


@pytest.mark.parametrize("case", CASES)
def test_the_first_screen_says_what_to_do_and_names_no_method(reports, case):
    _, verdict, action, option = CASES[case]
    text = harness.render_report(reports(case))
    what, sure, following, *_ = decide(reports(case)).advice

    assert text.startswith(verdict) and len(text.splitlines()) <= 40 and not METHODS.search(text)
    assert (what.label, sure.label, following.label) == ("What to do", "How sure", "Next")
    assert what.sentence.startswith(action)
    assert option in shlex.split(following.command) and following.command in text


@pytest.mark.parametrize("case", CASES)
def test_markdown_and_the_full_text_have_the_same_decision_and_no_format_drops_a_warning(reports, case):
    report = reports(case)
    tokens = MarkdownIt().enable("table").parse(harness.render_report(report, "markdown"))
    markdown = "".join(part.content for token in tokens for part in token.children or [token])
    full = harness.render_report(report, full=True)
    brief = harness.render_report(report)
    warnings = re.findall(r"^! .*(?:\n  \S.*)*", full, re.MULTILINE)

    for sentence in [each.sentence for each in decide(report).advice] + [each[2:] for each in warnings]:
        for text in (markdown, full, brief):
            assert " ".join(sentence.split()) in " ".join(text.split())
    assert warnings


def test_a_verdict_on_cost_gives_the_quality_too(reports):
    text = " ".join(harness.render_report(reports("refuted on cost")).split())

    assert "It resolved 30 of 30, and solo 10." in text
    assert "solo 10 of 30 (33%) 3,030 team 30 of 30 (100%) 27,030" in text


def test_how_sure_gives_the_range_that_the_verdict_read_and_defers_to_warnings(reports):
    report = reports("inconclusive")
    gap = report.comparisons[0].effect.across_tasks
    sure = decide(report).advice[1].sentence

    assert f"from {-gap.low * 100:.1f} points worse to {gap.high * 100:.1f} points better than solo" in sure
    assert sure.startswith("95% sure") and sure.endswith("This does not allow for the warnings above.")


def test_an_extension_to_settle_the_cost_is_large_enough_for_a_confidence_sequence(tmp_path):
    two_arms([BOTH, WIN, LOSS, BOTH], (1000, 4000))(tmp_path)

    assert "Add about 6 tasks" in harness.render_report(harness.load_report(tmp_path))


def test_arms_that_resolve_nothing_are_not_sent_for_more_pairs(reports):
    text = harness.render_report(reports("nothing resolved"), full=True)

    assert "settle" not in text and "--reuse" not in text


def test_an_unfinished_trial_shows_both_arms_on_the_same_pairs(tmp_path):
    with trial(tmp_path, 5) as made:
        made.pairs([WIN, BOTH], (100, 100))
        made.run("t2", "solo", True, 5000)

    assert decide(harness.load_report(tmp_path)).results.rows == [
        ["solo", "1 of 2 (50%)", "201"],
        ["team", "2 of 2 (100%)", "201"],
    ]


def test_the_chart_puts_each_ranked_arm_at_its_quality_and_cost(reports):
    text = harness.render_report(reports("six arms"))
    names = dict(re.findall(r"^  (\d)\. (\w+)", text, re.MULTILINE))
    rows = re.findall(r"^ +(\d+)% \|(.*)", text, re.MULTILINE)
    step = int(rows[0][0]) - int(rows[1][0])
    width = len(re.search(r"0(-+\+) 901 tokens", text)[1])

    marks = {
        names[mark[0]]: (int(share), mark.start()) for share, row in rows for mark in re.finditer(r"\d", row)
    }
    assert marks.keys() == SIX.keys()
    for arm, (share, column) in marks.items():
        resolved, tokens = SIX[arm]
        assert share == pytest.approx(100 * resolved / 60, abs=step / 2)
        assert column == pytest.approx(width * tokens / 900, abs=2)


def next_command(text):
    return re.search(r"^ +pairtrial (.*)", text, re.MULTILINE)[1]


def test_the_suggested_commands_work_as_printed_in_a_folder_with_an_awkward_name(tmp_path):
    script = by_role(solo=[Reply("No.")], supervisor=[bash(FIX)])
    with Simulator(script) as server:
        make_trial(tmp_path / "my trial", server.url, tasks=2)
        first = pairtrial("run", "my trial/trial.toml", "--out=-it's $(new)", cwd=tmp_path)
        command = next_command(first.stdout)
        calls = len(server.served)
        make_task(tmp_path / "my trial/tasks/t3")
        second = pairtrial(*shlex.split(command), cwd=tmp_path)

    assert (
        command == """run 'my trial/trial.toml' --out './-it'"'"'s $(new)-2' --reuse './-it'"'"'s $(new)'"""
    )
    assert second.returncode == 0 and "3 of 3" in second.stdout and len(server.served) == calls * 3 // 2
    assert "./-it's $(new)-3" in shlex.split(next_command(second.stdout))
    for verb in ("report", "replay"):
        assert "Methods" in pairtrial(verb, tmp_path / "-it's $(new)", "--full").stdout


def test_a_team_that_lost_is_sent_to_why_and_a_simulated_first_line_says_so(demo):
    text = harness.render_report(harness.load_report(demo))

    assert "(Simulated.)" in text.splitlines()[0] and "If this were not simulated: Keep solo." in text
    assert f"pairtrial why {demo} --out {demo}-why-supervisor --arm supervisor" in text


def test_a_folder_whose_name_cannot_be_printed_is_not_named_and_the_json_holds_no_path(tmp_path):
    two_arms([WIN])(tmp_path / "a\nb")
    report = harness.load_report(tmp_path / "a\nb")

    assert next_command(harness.render_report(report)) == "run TRIAL.toml --out NEW --reuse DIR"
    assert str(tmp_path) not in harness.render_report(report, "json")


def test_many_arms_that_met_one_limit_get_one_warning_with_each_count(tmp_path):
    stopped = {"solo": 12, "a": 9, "b": 10, "c": 11, "d": 13, "e": 14}
    with trial(tmp_path, 20, [], arms=list(stopped)) as made:
        for number in range(20):
            for arm, count in stopped.items():
                outcome = "step_limit" if number < count else "delivered"
                made.run(f"t{number}", arm, number >= count, outcome=outcome)
    text = harness.render_report(harness.load_report(tmp_path))
    words = " ".join(text.split())
    assert words.count("hangs on runs that met max_steps") == 1 and len(text.splitlines()) <= 40
    assert all(f"{count} of {arm}" in words for arm, count in stopped.items())
