"""The speed benchmark still drives Pairtrial, and believes only the server's count. Nothing here is timed."""

from pathlib import Path

import pytest

import harness


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/speed")
    import big_ledger
    import contenders

    with contenders.open_bench() as bench:
        yield bench, contenders.Workload(runs=2, steps=3, at_once=2), big_ledger.multiply


def test_a_real_run_is_measured_and_multiplied_into_a_ledger_that_verifies(speed, tmp_path):
    bench, workload, multiply = speed
    result = bench.run("Pairtrial", workload)
    assert result.count.by_step == [2, 2, 2] and result.used.cpu_seconds > 0
    assert 0 < result.used.before_mark.wall_seconds < result.used.wall_seconds

    tokens = multiply(result.folder / "out", tmp_path, runs=6)
    arms = harness.load_report(tmp_path).to_dict()["arms"].values()
    assert [arm["runs"] for arm in arms] == [3, 3] and sum(arm["tokens"]["total"] for arm in arms) == tokens


def test_a_contender_that_does_not_run_its_commands_is_refused(speed, monkeypatch, tmp_path):
    bench, workload, _ = speed
    bench.run("bare loop", workload)

    python, driver, *arguments = bench.prepare("bare loop", workload, tmp_path)
    lazy = driver.read_text().replace("output.decode()", "'made up'")
    real_prepare = bench.prepare
    monkeypatch.setattr(
        bench, "prepare", lambda *given: real_prepare(*given) and [python, "-c", lazy, *arguments]
    )
    with pytest.raises(SystemExit, match=r"6 calls, good by step \[2, 0, 0\]"):
        bench.run("bare loop", workload)


@pytest.mark.parametrize(
    ("ours", "inspect", "passed"),
    [(1, 20, True), (3, 20, False), (-3, 20, False), (0, 20, False), (1, -20, False), (None, 20, False)],
)
def test_a_cost_that_noise_has_made_zero_or_negative_meets_no_target(monkeypatch, ours, inspect, passed):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/speed")
    import table

    figures = dict(zip(table.COLUMNS, [ours, inspect, 30, 2], strict=True))
    assert table.against_best_peer("CPU", figures, at_most=0.1).passed is passed
