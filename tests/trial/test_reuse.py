"""Whole trials that take runs from earlier ones, against a server that counts the calls."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import CLAIM, FIX, TWO_ARMS, make_trial, pairtrial

LEDGERS = Path(__file__).parents[2] / "ledgers"
SOLO = '[arms.solo]\npolicy = "solo"\n'
THIRD = '[arms.third]\npolicy = "solo"\nmodel.temperature = 0.5\n'
PRICE = "price = { input = 1000.0, output = 1000.0 }"
SCRIPT = by_role(solo=[bash(FIX)])


@pytest.fixture(scope="module")
def module_server():
    with Simulator(SCRIPT) as server:
        yield server


@pytest.fixture(scope="module")
def first(module_server, tmp_path_factory):
    """A finished trial of two arms on two tasks, which no test may change."""
    folder = tmp_path_factory.mktemp("first")
    harness.run_trial(make_trial(folder, module_server.url, tasks=2, model=PRICE), folder / "out")
    return folder / "out"


@pytest.fixture
def server(module_server, first):
    module_server.script = SCRIPT
    module_server.served.clear()
    return module_server


def called(server):
    return {call.run for call in server.served}


def order(out):
    return [task["id"] for task in json.loads((out / "protocol.json").read_text())["tasks"]]


def said(report):
    return " ".join(harness.render_report(report, full=True).split())


def test_a_third_arm_makes_no_call_for_the_first_two(tmp_path, server, first):
    trial = make_trial(tmp_path, server.url, tasks=2, model=PRICE, arms=TWO_ARMS + THIRD)
    left = harness.dry_run(trial, reuse=[first])
    assert (left.runs, left.arms["third"].runs, left.reused) == (2, 2, {"solo": 2, "supervisor": 2})

    report = harness.run_trial(trial, tmp_path / "out", reuse=[first])
    assert called(server) == {"t1/third/1", "t2/third/1"}
    assert {(run["arm"], run["reused"]) for run in report.to_dict()["runs"]} == {
        ("solo", True),
        ("supervisor", True),
        ("third", False),
    }
    served = sum(call.input + call.output for call in server.served)
    assert report.reuse.spent_tokens.total == served
    assert report.reuse.spent_usd.total == pytest.approx(served / 1000)
    assert report.arms["solo"].tokens == harness.load_report(first).arms["solo"].tokens
    old, new = report.comparisons
    assert old.ratios["wall_seconds"].value and new.ratios["wall_seconds"].value is None
    assert "wall time withheld" in said(report) and "runs of solo, here or in another trial, shares" in said(
        report
    )


def test_ten_more_tasks_make_calls_for_those_ten_only(tmp_path, server, first):
    trial = make_trial(tmp_path, server.url, tasks=12, model=PRICE)
    report = harness.run_trial(trial, tmp_path / "out", reuse=[first])
    assert called(server) == {f"t{n}/{arm}/1" for n in range(3, 13) for arm in ("solo", "supervisor")}
    assert order(tmp_path / "out")[:2] == order(first)
    (comparison,) = report.comparisons
    assert (comparison.effect.method, comparison.pairs.tasks, comparison.verdict) == (
        "sequence",
        12,
        "refuted",
    )


def test_a_trial_of_reused_runs_stands_alone_under_other_names(tmp_path, server, first):
    source = shutil.copytree(first, tmp_path / "source")
    arms = TWO_ARMS.replace("arms.solo", "arms.one").replace("arms.supervisor", "arms.team")
    claim = CLAIM.replace("solo", "one").replace("supervisor", "team")
    trial = make_trial(tmp_path, server.url, tasks=2, model=PRICE, arms=arms, claim=claim, top='name = "new"')
    digest = harness.run_trial(trial, out := tmp_path / "out", reuse=source).digest
    shutil.rmtree(source)

    assert harness.run_trial(trial, out, reuse=[source]).digest == digest
    report = harness.replay_trial(out, expect=digest, execute=True)
    assert (report.arms["one"].resolved, report.arms["team"].resolved) == (2, 0)
    assert report.comparisons[0].extension.seen_tasks == []
    assert harness.judge_trial(out, again=True).conditions.flips == []
    assert not server.served


def test_a_banked_baseline_is_reported_and_fills_one_of_two_identical_arms(tmp_path, server):
    bank = make_trial(tmp_path, server.url, arms=SOLO, claim="")
    report = harness.run_trial(bank, tmp_path / "bank")
    harness.write_page(tmp_path / "bank", page := tmp_path / "page.html")
    for text in (said(report), harness.render_report(report, "markdown", full=True), page.read_text()):
        assert "One arm gives no verdict" in text and "1 of 1" in text

    server.served.clear()
    trial = make_trial(tmp_path, server.url, arms=SOLO.replace("arms.solo", "arms.again") + SOLO, claim="")
    harness.run_trial(trial, tmp_path / "out", reuse=[tmp_path / "bank"])
    assert called(server) == {"t1/again/1"}


def test_a_changed_claim_is_exploratory_in_every_format_and_fails_a_gate(tmp_path, server, first):
    trial = make_trial(tmp_path, server.url, tasks=2, model=PRICE, claim=CLAIM.replace("0.1", "-0.99"))
    done = pairtrial("run", trial, "--out", tmp_path / "out", "--reuse", first, "--require", "supported")
    assert done.returncode == 1 and done.stdout.startswith("exploratory: ") and not server.served
    assert "Every run is taken, so none is new" in done.stderr
    assert "exploratory on 2 tasks: it was added or changed after their runs were seen" in done.stderr
    harness.write_page(tmp_path / "out", page := tmp_path / "page.html")
    assert "frozen after its results were seen" in page.read_text()


def test_the_refusal_of_a_changed_trial_offers_reuse(tmp_path, server, first):
    trial = make_trial(tmp_path, server.url, tasks=3, model=PRICE)
    with pytest.raises(harness.BadInput, match=f"task t3 was added(?s:.*)--reuse {first}"):
        harness.dry_run(trial, first)


def test_a_frozen_trial_takes_no_further_source(tmp_path, server, first):
    harness.freeze_trial(trial := make_trial(tmp_path, server.url, model=PRICE), tmp_path / "out")
    with pytest.raises(harness.BadInput, match="only at the freeze"):
        harness.run_trial(trial, tmp_path / "out", reuse=[first])


def test_the_spending_cap_leaves_out_what_another_trial_paid(tmp_path, server, first):
    paid = sum(arm.cost_usd.total for arm in harness.load_report(first).arms.values())
    limits = f"[limits]\ntotal_cost_usd = {0.9 * paid}\n"
    trial = make_trial(tmp_path, server.url, tasks=3, model=PRICE, tables=limits)
    assert harness.run_trial(trial, tmp_path / "out", reuse=[first]).reuse.spent_usd.total < 0.9 * paid


def test_a_freeze_that_is_cut_off_while_copying_leaves_no_trial_and_can_be_repeated(
    tmp_path, server, first, monkeypatch
):
    copy_file = shutil.copyfile

    def dies_at_the_third(original, target, **options):
        if Path(target).name.startswith("00003."):
            Path(target).write_bytes(b'{"hash":"0')
            raise OSError(5, "Input/output error")
        return copy_file(original, target, **options)

    trial = make_trial(tmp_path, server.url, tasks=2, model=PRICE)
    with monkeypatch.context() as patch, pytest.raises(harness.Halted):
        patch.setattr(shutil, "copyfile", dies_at_the_third)
        harness.run_trial(trial, tmp_path / "out", reuse=[first])
    assert len(list(tmp_path.glob("out/runs/*"))) == 3 and not (tmp_path / "out/trial.jsonl").exists()

    # Even a trial that takes other runs finds no trace of the first try.
    trial = make_trial(tmp_path, server.url, tasks=2, model=PRICE, arms=SOLO, claim="")
    assert harness.run_trial(trial, tmp_path / "out", reuse=[first]).reuse.runs == 2
    assert len(list(tmp_path.glob("out/runs/*"))) == 2 and not server.served


def test_a_damaged_source_is_refused_before_anything_is_frozen(tmp_path, server, first):
    source = shutil.copytree(first, tmp_path / "source")
    run = sorted(source.glob("runs/*"))[-1]
    run.write_bytes(run.read_bytes().replace(b"answer.txt", b"answer.TXT"))
    with pytest.raises(harness.DamagedLedger, match=f"--reuse {source}: runs/{run.name}: line"):
        harness.run_trial(make_trial(tmp_path, server.url), tmp_path / "out", reuse=[source])
    assert not (tmp_path / "out/protocol.json").exists() and not server.served


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (LEDGERS / "swe-arena", "imported results"),
        (Path(__file__).parents[1] / "e2e/released/every-arm/ledger", "ledger format 1"),
        (LEDGERS, "holds no trial"),
        (LEDGERS / "README.md", "holds no trial"),
    ],
)
def test_a_source_whose_runs_cannot_be_matched_is_refused_with_the_reason(tmp_path, source, reason):
    with pytest.raises(harness.BadInput, match=reason):
        harness.dry_run(make_trial(tmp_path, "http://127.0.0.1:9/v1"), reuse=[source])


def test_a_run_that_the_endpoint_failed_is_taken_as_it_is_and_a_retry_goes_on_from_its_record(
    tmp_path, server, capsys
):
    server.script = lambda request: (
        Reply("No.", status=400) if request.run.startswith("t1/") and request.step else SCRIPT(request)
    )
    trial = make_trial(
        tmp_path, server.url, tasks=2, arms=SOLO, claim="", tables="[limits]\nmax_attempts = 1\n"
    )
    assert harness.run_trial(trial, tmp_path / "a").runs[0].outcome == "endpoint_failed"

    server.script = SCRIPT
    server.served.clear()
    report = harness.run_trial(trial, tmp_path / "b", reuse=[tmp_path / "a"])
    assert [(run.resolved, run.reused) for run in report.runs] == [(None, True), (True, True)]
    assert "1 ended as endpoint_failed" in capsys.readouterr().err and not server.served

    report = harness.run_trial(trial, tmp_path / "b", reuse=[tmp_path / "a"], retry=True)
    (last_step,) = server.served
    assert report.reuse.spent_tokens.total == last_step.input + last_step.output

    # Both sources hold that run. It is taken once, with the attempt that finished it.
    report = harness.run_trial(trial, tmp_path / "c", reuse=[tmp_path / "a", tmp_path / "b"])
    assert [run.resolved for run in report.runs] == [True, True] and report.reuse.spent_tokens.total == 0
    assert harness.replay_trial(tmp_path / "c", execute=True).arms == harness.load_report(tmp_path / "b").arms
