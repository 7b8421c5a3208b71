"""The page as a file. tests/real/test_browser.py opens it in a browser."""

import json
import re
from html import unescape
from itertools import product

import pytest

import harness
from harness.config.tables import Faults, Race
from harness.ledger import run_events as events
from harness.ledger.reader import read_ledger
from harness.ledger.trial_events import ArmStopped
from harness.report.html.transcript import Transcript
from harness.report.outline import outline
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.ledgers_by_hand import agent, imported, trial
from support.pages import PLACES, WrittenPage, as_shown, hostile_trial, talk
from support.programs import arms, run_programs
from support.trials import FIX, make_trial, pairtrial


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_the_page_says_all_that_the_terminal_does(out):
    with trial(out, 12) as made:
        made.pairs([(True, False)] * 3 + [(True, True)] * 8 + [(None, True)], tokens=(1000, 2500))
    page, printed = WrittenPage(out), harness.render_report(harness.load_report(out))

    for sentence in printed.split("\n\n")[0].split("\n! "):  # the verdict and its warnings
        assert page.text.count(" ".join(sentence.split())) == 1
    figures = set(re.findall(r"[+−]?\d[\d,.]*\d[%×]?", printed))
    assert len(figures) > 15 and not {figure for figure in figures if figure not in page.text}
    assert "team beats solo by at least 10 points, for at most 1.5× the tokens" in page.text


def test_the_charts_stand_where_their_axes_say(out):
    with trial(out, 20) as made:
        made.pairs([(False, True)] * 6 + [(True, True)] * 14, tokens=(100_000, 200_000))
    page = WrittenPage(out)

    def tick(label):
        return page.numbers(rf'<text x="([\d.]+)%" y="91"[^>]*>{re.escape(label)}<')[0]

    effect, cost = map(float, re.findall(r'class="estimate" cx="([\d.]+)%', page.html))
    margin, most = map(float, re.findall(r'<line class="margin" x1="([\d.]+)%', page.html))
    assert (effect, margin) == pytest.approx(
        [(tick("+20") + tick(end)) / 2 for end in ("+40", "0")], abs=0.02
    )
    assert (cost, most) == pytest.approx((tick("2×"), (tick("1×") + tick("2×")) / 2), abs=0.02)


def test_the_page_opens_with_the_decision_and_folds_no_warning(out):
    arms = [f"a{n}" for n in range(6)]
    faults = {arm: Faults(failure_rate=0.1) for arm in arms}  # a warning for each
    with trial(out, 6, [], arms, faults=faults) as made:
        for task, arm in product(range(6), range(6)):
            made.run(f"t{task}", arms[arm], task < arm, 100 * (arm + 1))
    page, report = WrittenPage(out), harness.load_report(out)
    document = outline(report)
    opening = " ".join(unescape(re.sub("<[^>]*>", " ", page.html.split("</header>")[0])).split())

    assert len(document.warnings) > 4 and "<details" not in page.html.split("</header>")[0]
    expected = [*document.warnings, *(" ".join(row) for row in document.decision.results.rows)]
    expected += [part for advice in document.decision.advice for part in advice if part]
    assert [words for words in expected if words not in opening] == []
    assert (
        opening.index("1. a5") < opening.index("up and left is better") < opening.index(document.warnings[-1])
    )


def test_two_arms_are_plotted_only_while_every_run_has_its_pair(out):
    with trial(out, 3) as made:
        made.pairs([(True, False)])
        assert "up and left is better" in WrittenPage(out).text
        made.run("t1", "solo", True)
        assert "up and left is better" not in WrittenPage(out).text


def test_each_arms_curve_stands_where_the_axes_say(out):
    rows = [
        {"task": f"t{n}", "arm": arm, "resolved": n < wins, "tokens": 2000 if n % 2 else dear}
        for arm, wins, dear in (("a", 8, 5000), ("b", 4, 20_000), ("c", 0, 2000))
        for n in range(10)
    ]
    figure = WrittenPage(imported(out, rows)).html.split("(log scale)")[2]
    down = {label: float(y) - 4 for y, label in re.findall(r'y="([\d.]+)" text-anchor="end">([^<]+)', figure)}
    across = {label: float(x) for x, label in re.findall(r'<text x="([\d.]+)%"[^>]*>([^<]+)', figure)}
    curves = re.findall('<polyline class="curve" points="([^"]+)', figure)

    for curve, shares in zip(curves, ([40, 80, 80, 80], [20, 20, 20, 40], [0] * 4), strict=True):
        drawn = [tuple(map(float, point.split(","))) for point in curve.split()]
        amounts = ["2k", "5k", "10k", "20k"]
        assert drawn == [
            (across[amount], down[f"{share}%"]) for amount, share in zip(amounts, shares, strict=True)
        ]


def test_a_race_shows_how_far_each_arm_has_run_and_a_dropped_arm_leaves_no_pair_incomplete(out):
    with trial(out, 40, [], ("a", "b", "poor"), race=Race(by="quality")) as made:
        for n in range(30):
            for arm in ("a", "b", "poor")[: 3 if n < 10 else 2]:
                made.run(f"t{n}", arm, arm != "poor")
        made.append(ArmStopped(arm="poor", tasks=10, cause="beaten", by=["a", "b"]))
    page = WrittenPage(out)

    assert "a still in, after 30 of 40 tasks" in page.text
    assert "poor dropped after 10 of 40 tasks; lost to a, b" in page.text
    assert re.findall(r'class="tint-\d" x="0.0%" width="([\d.]+)%" y="0" height="10"', page.html) == [
        "75.0",
        "75.0",
        "25.0",
    ]
    assert "The arms differ 10" in page.text and "Resolved by all 20" in page.text


def test_losses_are_counted_by_owner_and_a_flagged_pass_leads_to_its_pair(out):
    with trial(out, 5) as made:
        made.run("t0", "solo", False)
        made.run("t1", "solo", False, outcome="step_limit")
        made.run("t2", "solo", False, outcome="step_limit")
        made.run("t3", "solo", None, outcome="endpoint_failed")
        made.run("t4", "solo", True, flags=["it patches the runner"])
    page = WrittenPage(out)

    assert re.findall(r'<rect class="by-(\w+)" x="[^"]*" width="([\d.]+)%', page.html) == [
        ("arm", "20.0"),
        ("limit", "40.0"),
        ("environment", "20.0"),
    ]
    assert "lost 4 of 5 runs" in page.text and "limit: 2 met max_steps" in page.text
    assert "unresolved: met max_steps" in page.text and "t4, solo: it patches the runner" in page.text
    assert 'id="{}" data-task="t4"'.format(re.search('href="#(pair-[^"]+)', page.html)[1]) in page.html


def test_a_reply_that_met_the_output_cap_says_so(out):
    start, end = talk("solo", 1)[1], events.CallEnded(call=0, seconds=1, reply=events.Turn(stop="length"))
    with trial(out, 1) as made:
        made.run("t0", "solo", False, [start, end])

    assert "model, cut at the output cap" in WrittenPage(out).text


def test_unknown_spend_is_drawn_up_to_its_bound_and_never_as_a_figure(out):
    with trial(out, 1) as made:
        made.run("t0", "solo", True, 500)
        made.run("t0", "team", True, agent("team", 1000, None, most=3000))
    page = WrittenPage(out)

    assert page.numbers(r'<rect class="unknown" x="([\d.]+)%" width="([\d.]+)%" y="0"') == [25, 75]
    assert "unknown, up to 4,000 in all" in page.text and "1,000 to 4,000" in page.text
    assert page.html.count('class="estimate"') == 1  # the effect's: the ratio has none


def test_pairs_where_the_arms_differ_come_first_and_then_those_not_complete(out):
    with trial(out, 6) as made:
        made.pairs([(True, True), (False, False), (True, None), (False, True), (True, False)])
        made.run("t5", "solo", True, outcome=None)

    assert WrittenPage(out).tasks() == ["t4", "t3", "t2", "t5", "t1", "t0"]


def test_a_table_that_numbers_each_arms_repeats_apart_is_still_shown_in_pairs(out):
    runs = [("solo", 1, True), ("solo", 2, True), ("team", 3, True), ("team", 4, False)]
    page = WrittenPage(
        imported(out, [{"task": "t", "arm": a, "repeat": n, "resolved": r} for a, n, r in runs])
    )

    assert page.tasks() == ["t", "t"] and "The arms differ 1" in page.text and "no transcripts" in page.text


def test_arms_that_did_different_work_get_no_chart_that_compares_them(out):
    runs = [("a", "solo"), ("a", "team"), ("b", "team")]
    page = WrittenPage(
        imported(out, [{"task": t, "arm": arm, "resolved": True, "tokens": 5} for t, arm in runs])
    )

    assert "cannot compare: team ran 1 task that solo did not" in page.text
    assert "figure" not in page.names


@pytest.mark.parametrize("arms", [("solo",), ("solo", "team")])
def test_a_trial_that_has_not_begun_has_a_page(out, arms):
    with trial(out, 2, claims=[{}] * (len(arms) - 1), arms=arms):
        assert f"Interim: {2 * len(arms)} runs pending" in WrittenPage(out).text


def test_text_stays_text_wherever_it_comes_from(out):
    page = WrittenPage(hostile_trial(out))

    assert [place for place in PLACES.split() if as_shown(place) not in page.text] == []
    assert not page.names & {"script", "img", "src", "onerror"}
    assert all(char.isprintable() or char == "\n" for char in page.html)


def test_a_thousand_runs_make_a_small_file_that_says_what_it_leaves_out(out):
    with trial(out, 500) as made:
        for n in range(500):
            steps = 8 if n >= 400 else 1  # the last hundred alone are more than the file has room for
            made.run(f"t{n}", "solo", not 440 <= n < 450, talk("solo", steps), flags=["odd"] * (n == 399))
            made.run(f"t{n}", "team", n < 400 or 440 <= n < 450, talk("team", steps))
    page = WrittenPage(out)

    whole = page.html.count('class="timeline"') // 2
    assert len(page.html.encode()) < 4_500_000 and len(page.tasks()) == 500
    assert 20 < whole < 500 and f"only {whole} of 500 have their timelines" in page.text
    assert sorted(page.tasks()[:100]) == [f"t{n}" for n in range(400, 500)]
    assert whole < 90 and all(f"t{n} in full" in page.text for n in range(440, 450))  # the team's few wins
    assert (
        "t399 in full" in page.text and "t398 in full" not in page.text
    )  # a flagged pass is there to be read
    assert page.text.count("Its transcripts are left out") == 500 - whole


def test_a_long_run_keeps_its_first_and_last_steps_and_counts_the_rest(out):
    with trial(out, 1) as made:
        made.run("t0", "solo", True, talk("solo", 300, words=1000))
    text = WrittenPage(out).text

    assert "step-0-" in text and "step-299-" in text and "step-150-" not in text
    assert "440 steps left out" in text and "2,999 characters left out" in text


def test_a_team_is_shown_with_its_briefs_its_patch_and_the_servers_token_count(tmp_path):
    spawn = Reply(
        calls=[("spawn_worker", {"brief": "Mend the answer."}), ("spawn_worker", {"brief": "Rest."})]
    )
    with Simulator(
        by_role(solo=[bash("echo seen; exit 3")], supervisor=[spawn], worker=[bash(FIX)])
    ) as server:
        harness.run_trial(make_trial(tmp_path, server.url), out := tmp_path / "out")
    text, ledger = WrittenPage(out).text, read_ledger(out)
    team = next(attempt for attempt in ledger.attempts.values() if attempt.key.arm == "supervisor")
    lines = list(ledger.events_of(team))
    agent_logs = Transcript(lines).agent_logs

    for words in (
        "Make answer.txt right.",
        "Mend the answer.",
        "exit 3",
        "-wrong +right",
        "It changed nothing.",
        "How it went",
    ):
        assert words in text
    assert [(log.name, log.depth) for log in agent_logs][:3] == [
        ("supervisor.1", 0),
        ("worker.1", 1),
        ("worker.2", 1),
    ]
    assert sum(log.tokens.total for log in agent_logs if log.depth) == server.tokens_by_role()["worker"]
    assert {span.activity for span in agent_logs[0].spans} == {"queued", "model", "waiting"}
    for cut in range(len(lines)):  # as a crash or a live view may find it
        calls = sum(isinstance(line, events.CallStarted) for line in lines[:cut])
        assert sum(len(log.calls) for log in Transcript(lines[:cut]).agent_logs) == calls


def test_parallel_agents_are_listed_by_number_whichever_started_first():
    started = ["planner.1", "coder.10", "coder.2", "coder.2.try2", "auditor.1"]
    lines = [events.AgentStarted(agent="lead.1", role="lead")]
    lines += [events.AgentStarted(agent=f"lead.1/{name}", role="any", parent="lead.1") for name in started]

    listed = [log.name for log in Transcript(lines).agent_logs]
    assert listed == ["lead.1", "planner.1", "coder.2", "coder.10", "coder.2.try2", "auditor.1"]


def test_a_page_can_be_read_at_any_moment_of_a_trials_writing(out):
    with trial(out, 2) as made:
        made.run("t0", "solo", True, talk("solo", 1))
        made.run("t0", "team", False, agent("team", None))
    writes = []
    for line in (out / "trial.jsonl").read_bytes().splitlines(keepends=True)[1:]:
        writes += [("trial.jsonl", line[:90]), ("trial.jsonl", line[90:])]
        if (event := json.loads(line))["event"] == "attempt_started":
            lines = (file := out / event["file"]).read_bytes().splitlines(keepends=True)
            writes += [(event["file"], part) for part in (b"", lines[0][:90], lines[0][90:], *lines[1:])]
            file.unlink()
    (file := out / "trial.jsonl").write_bytes(file.read_bytes().splitlines(keepends=True)[0])

    for name, part in writes:
        with (out / name).open("ab") as file:
            file.write(part)
        page = WrittenPage(out)
        assert "Interim" in page.text
    assert "The arms differ 1" in page.text


def test_a_run_file_that_links_to_itself_is_damage(out):
    with trial(out, 1) as made:
        made.pairs([(True, False)])
    (file := out / "runs/0.jsonl").unlink()
    file.symlink_to(file)

    with pytest.raises(harness.DamagedLedger, match="cannot be read"):
        WrittenPage(out)


def test_an_outside_programs_run_shows_its_calls_and_what_it_printed(tmp_path):
    with Simulator(lambda request: Reply("Good day.")) as server:
        program = 'call(role="lead"); call(role="aide", parent="lead"); print("all", "said")'
        page = WrittenPage(run_programs(tmp_path, server.url, arms(outside=program, silent="pass")))

    assert "Good day." in page.text and "all said" in page.text
    assert re.search(r'class="lane depth-1"[^>]*>aide\.1<', page.html)


def test_a_cut_off_attempt_is_shown_apart_with_its_open_call_unknown(out):
    cut = [*agent("solo", 70), events.CallStarted(call=2, agent="solo", role="solo", max_tokens=9)]
    with trial(out, 1) as made:
        made.run("t0", "solo", True, cut, outcome=None)
        made.run("t0", "solo", True, 300)
    last, earlier = WrittenPage(out).text.split("Attempt 1 was cut off.")

    assert "1 call · 300 tokens" in last and "2 calls · 70 to 79 tokens" in earlier


def test_the_command_writes_the_page_and_still_holds_to_require(out, tmp_path):
    with trial(out, 1) as made:
        made.pairs([(True, False)])
    done = pairtrial(
        "report", out, "--html", file := tmp_path / "new" / "page.html", "--require", "supported"
    )

    assert (done.returncode, done.stdout) == (1, "")
    assert json.loads((out / "trial.jsonl").read_text().splitlines()[-1])["hash"] in file.read_text()
    assert "Choose one" in pairtrial("report", out, "--html", file, "--json").stderr


@pytest.mark.parametrize("name", ["trial.jsonl", "protocol.json", "runs/0.jsonl", "runs/new.jsonl", "."])
def test_the_page_is_never_written_over_the_ledger(out, name):
    with trial(out, 1) as made:
        made.pairs([(True, False)])
    digest = harness.load_report(out).digest

    with pytest.raises(harness.BadInput, match="Choose another file"):
        harness.write_page(out, out / name)
    assert harness.load_report(out).digest == digest
