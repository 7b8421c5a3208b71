"""`why` through real HTTP and sandboxes. What it paid for is read from the server's own count."""

import json
import re
import tomllib
from dataclasses import replace

import pytest

import harness
from harness.simulator.script import Reply, bash
from support.pages import WrittenPage
from support.trials import FIX, lines, make_task, pairtrial

TESTING = "roles.reviewer.instructions=Test it."
SHAM = "roles.reviewer.instructions=Be kind."


def test_the_cure_is_confirmed_and_nothing_before_the_review_is_bought_again(lab):
    lab.lose(6)
    forecast = harness.forecast_why(lab.source, changes=[TESTING, SHAM, "fix_rounds=3"])
    assert not lab.server.served and [each.altered for each in forecast.experiments] == [6, 6, 0]

    tried = [word for change in (TESTING, SHAM, "fix_rounds=3") for word in ("--try", change)]
    done = pairtrial("why", lab.source, "--out", lab.out, "--json", *tried)
    assert done.returncode == 0, done.stderr
    cure, sham, idle = json.loads(done.stdout)["experiments"]
    assert (cure["arm"], cure["change"], cure["pairs"], cure["verdict"]) == ("team", TESTING, 6, "confirmed")
    assert (cure["resolved_with"], cure["resolved_without"], cure["p"]) == (6, 0, 3 / 64)
    assert (sham["resolved_with"], sham["verdict"], idle["verdict"]) == (0, "unclear", "ruled_out")
    assert lab.calls("team-try1") == {"reviewer": 24, "coder": 12}
    assert lab.calls("team-control1") == {"reviewer": 6}
    assert sham["control_arm"] == "team-control1" and not lab.calls("team-control2")
    assert not lab.calls("team-try3") and not lab.calls("team-control3")

    report = harness.replay_trial(lab.out, execute=True)
    assert sum(each.new_tokens.total for each in report.experiments) == lab.tokens()
    roles = harness.load_report(lab.source).arms["team"].roles
    before_the_review = roles["planner"].tokens.total + roles["coder"].tokens.total
    assert report.experiments[0].inherited_tokens.total == 2 * before_the_review
    assert forecast.experiments[0].inherited_tokens == 2 * before_the_review
    assert not report.comparisons and not report.ranking
    assert "need not make it their cause" in " ".join(harness.render_report(report).split())

    # The mended arm has its verdict from new tasks alone, and the baseline is not bought again.
    mended = lab.out / "mended.toml"
    assert tomllib.loads(mended.read_text())["arms"]["team-mended"]["roles"] == {
        "reviewer": {"instructions": "Test it."}
    }
    lab.server.served.clear()
    make_task(lab.folder / "tasks/new")
    [comparison] = harness.run_trial(mended, lab.folder / "full", reuse=[lab.source]).comparisons
    assert comparison.pairs.tasks == 1 and lab.calls("solo") == {"solo": 2}


def test_only_changes_with_the_same_cuts_share_a_control(lab, capsys):
    lab.lose(2, tables="[limits]\nconcurrency = 1\n")
    changes = [SHAM, "roles.coder.instructions=Be careful.", "roles.reviewer.instructions=Be brief."]
    forecast = harness.forecast_why(lab.source, changes=changes)
    with pytest.raises(harness.Halted):
        lab.why(*changes, max_cost_usd=1e-6)
    assert "failed" not in capsys.readouterr().err  # The calls that the cap held back were never sent.
    results = lab.why()
    assert [each.control_arm for each in results] == ["team-control1", "team-control2", "team-control1"]
    assert forecast.runs == len({call.run for call in lab.server.served}) == 10
    assert [branch.resolved_without for branch in results[2].branches] == [False, False]
    assert sum(each.new_tokens.total for each in results) == lab.tokens()
    assert forecast.experiments[2].tokens * 2 == forecast.experiments[0].tokens > 0
    ids = re.findall(r' id="([^"]+)"', WrittenPage(lab.out).html)
    assert len(ids) == len(set(ids))


def test_a_forecast_says_what_it_leaves_out(lab):
    def silent_reviewer(request):
        return replace(lax_reply(request), usage=False) if request.role == "reviewer" else lax_reply(request)

    lax_reply = lab.server.script
    lab.lose(2, silent_reviewer)
    forecast = harness.forecast_why(lab.source, changes=[TESTING, "fix_rounds=3"])
    assert [each.unknown_calls for each in forecast.experiments] == [2, 0]
    assert re.search("at least .* leaves out 2 calls of unknown usage", str(forecast))


def test_what_any_second_try_wins_back_is_not_credited_to_the_change(lab):
    def unlucky_once(request):
        if request.results or request.role == "reviewer":
            return Reply("Done.\nVERDICT: APPROVE")
        return bash("echo nearly > answer.txt" if request.run.split("/")[1] == "team" else FIX)

    lab.lose(6, unlucky_once)
    [result] = lab.why("roles.coder.instructions=Be careful.")
    assert (result.resolved_with, result.resolved_without, result.verdict) == (6, 6, "unclear")
    assert not lab.calls("team-try1")["planner"] and not (lab.out / "mended.toml").exists()


def test_a_role_s_other_model_or_tools_part_at_its_first_call(lab):
    lab.lose(1)
    model, tools = lab.why("roles.reviewer.model=strong", 'roles.reviewer.tools=["bash"]')
    assert [each.branches[0].parts_at for each in (model, tools)] == ["the reviewer's first call"] * 2
    assert (model.resolved_with, model.resolved_without) == (1, 0)
    assert lab.calls("team-try2") == {"reviewer": 1}
    harness.replay_trial(lab.out, execute=True)


def test_a_change_whose_files_cannot_be_laid_is_refused_before_any_call(lab):
    lab.lose(1)
    with pytest.raises(harness.BadInput, match=r"team-try1\] cannot lay answer.txt/a in task t1"):
        lab.why('files."answer.txt/a"=trial.toml')
    assert not lab.server.served


def long_way(request):
    """Solo fixes at once. A worker needs eight steps, each of which builds on the last one's files."""
    if request.role == "supervisor":
        return Reply("Done.") if request.step else Reply(calls=[("spawn_worker", {"brief": "Fix it."})])
    steps = [FIX] if request.role == "solo" else ["echo >>count"] * 7 + [f"[ $(wc -l <count) = 7 ] && {FIX}"]
    return bash(steps[request.step]) if request.step < len(steps) else Reply("Done.")


@pytest.mark.parametrize(
    ("limit", "higher"),
    [
        ("roles.worker.max_steps = 7", "roles.worker.max_steps=14"),
        ("budget.tokens = 6000", "budget.tokens=90000"),
    ],
)
def test_a_higher_limit_goes_on_in_the_worker_s_fork(lab, limit, higher):
    arms = f'[arms.solo]\npolicy = "solo"\n\n[arms.team]\npolicy = "supervisor"\n{limit}\n'
    assert [run.resolved for run in lab.lose(1, long_way, arms).runs if run.arm == "team"] == [False]
    [result] = lab.why(higher)
    assert (result.resolved_with, result.resolved_without) == (1, 0)
    assert 0 < lab.calls("team-try1")["worker"] < 9 and lab.calls("team-try1")["supervisor"] == 1
    assert result.new_tokens.total == lab.tokens()
    harness.replay_trial(lab.out, execute=True)


def test_it_halts_at_the_cap_and_goes_on_without_buying_a_reply_twice(lab):
    lab.lose(5, tables="[limits]\nconcurrency = 1\n")
    with pytest.raises(harness.Halted, match="--max-cost-usd"):
        lab.why(TESTING, max_cost_usd=0.01)
    [interim] = harness.load_report(lab.out).experiments
    assert interim.verdict == "unclear" and 0.01 <= interim.new_cost_usd.known < 0.015
    [result] = lab.why()
    assert (result.change, result.verdict, result.new_tokens.total) == (TESTING, "confirmed", lab.tokens())
    assert lab.calls("team-try1") == {"reviewer": 20, "coder": 10}
    assert not [line for line in lines(lab.out, event="run_started") if line.get("restart_reason")]
    with pytest.raises(harness.BadInput, match="holds other experiments"):
        lab.why(SHAM)


@pytest.mark.long
def test_a_hopeless_change_is_given_up(lab):
    lab.lose(34, arms='[arms.team]\npolicy = "team"\n', claim="", top='sandbox = "none"')
    result, other = lab.why(SHAM, "roles.reviewer.instructions=Be brief.")
    assert result.stopped_early and result.verdict == other.verdict == "ruled_out"
    assert result.pairs <= lab.calls("team-try1")["reviewer"] < 34
    assert result.pairs <= lab.calls("team-control1")["reviewer"] < 34

    # A control goes on for as long as any change needs it.
    sham, cure = harness.explain_losses(lab.source, lab.folder / "both", changes=[SHAM, TESTING]).experiments
    assert (sham.stopped_early, sham.verdict, cure.verdict) == (True, "ruled_out", "confirmed")
    assert [branch.resolved_without for branch in cure.branches] == [False] * 34


def test_with_no_change_named_it_tries_what_the_runs_suggest(lost_once):
    forecast = harness.forecast_why(lost_once.source)
    keys = [each.change.partition("=")[0] for each in forecast.experiments]
    assert keys == ["roles.reviewer.instructions", "share_task"]
    assert "too few" in str(forecast)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changes": ["share_task"]}, "write KEY=VALUE"),
        ({"changes": ["share_tasks=true"]}, 'Did you mean "share_task"'),
        ({"changes": ["fix_rounds=many"]}, "--try fix_rounds=many: .*fix_rounds"),
        ({"changes": ["roles.reviwer.instructions=x"]}, 'Did you mean "reviewer"'),
        ({"changes": ["policy=solo"]}, "makes another arm"),
        ({"changes": ['model.headers={ key = "secret" }']}, "may be secret"),
        ({"changes": ["model.api_key_command=echo secret"]}, "may be secret"),
        ({"changes": ["roles.coder.model.proxy=http://me:secret@127.0.0.1:1"]}, "may be secret"),
        ({"changes": ["model.base_url=http://127.0.0.1:1/v1?key=secret"]}, "may be secret"),
        ({"changes": ["fix_rounds=2", "fix_rounds = 2"]}, "given twice"),
        ({"changes": [f"fix_rounds={n}" for n in range(9)]}, "at most 8"),
        ({"arm": "tema"}, 'Did you mean "team"'),
        ({"arm": "solo"}, "solo lost no pair"),
        ({"max_cost_usd": 0.0}, "above zero"),
        ({"changes": ["roles.coder.model=unheard-of"], "max_cost_usd": 1.0}, '"unheard-of" has no price'),
    ],
)
def test_bad_input_is_refused_before_any_call_or_file(lost_once, options, message):
    with pytest.raises(harness.BadInput, match=message):
        harness.explain_losses(lost_once.source, lost_once.out, **options)
    assert not lost_once.server.served and not lost_once.out.exists()


def test_runs_chosen_for_losing_never_pass_for_a_trial(lab):
    lab.lose(1)
    lab.why(TESTING)
    with pytest.raises(harness.BadInput, match="chosen for having lost"):
        harness.run_trial(lab.trial, lab.folder / "next", reuse=[lab.out])
    with pytest.raises(harness.BadInput, match="chosen for having lost"):
        harness.load_report(lab.out, baseline="team-control1")
    with pytest.raises(harness.BadInput, match="holds the experiments"):
        harness.explain_losses(lab.out, lab.folder / "next")
    with pytest.raises(harness.BadInput, match="only that command goes on with"):
        harness.run_trial(lab.trial, lab.out)
    with pytest.raises(harness.BadInput, match="holds another trial"):
        harness.explain_losses(lab.source, lab.source)
    assert pairtrial("report", lab.out, "--require", "not-refuted").returncode == 1
