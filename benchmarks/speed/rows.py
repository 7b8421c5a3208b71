"""The workloads, what is measured on each, and the targets."""

import json
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace

from big_ledger import multiply
from contenders import BARE, HERE, INSPECT, PAIRTRIAL, PAIRTRIAL_COMMAND, Bench, Result, peer_program
from measuring import Used
from server import Workload
from table import COLUMNS, Line, against, against_best_peer

SHORT = Workload(runs=20, steps=25, at_once=8)
LONG = Workload(runs=20, steps=200, at_once=8, output_bytes=2000)
STREAMED = Workload(runs=8, steps=10, at_once=8, events=300)
CROWD = Workload(runs=256, steps=10, at_once=256, reply_seconds=1.0)
LEDGER_RUNS, LEDGER_CALLS = 10_000, 50
SHORT_ROUNDS = 9
REPORT_ROUNDS = 5
"""These two are quick and so noisy. The other workloads are run once."""


def short_runs(bench: Bench) -> list[Line]:
    return _cpu_lines(bench, SHORT, at_most=1 / 10, rounds=SHORT_ROUNDS)


def long_runs(bench: Bench) -> list[Line]:
    def ledger_bytes_per_step(steps: int) -> float:
        out = bench.run(PAIRTRIAL, workload := replace(LONG, runs=2, steps=steps)).folder / "out"
        return sum(path.stat().st_size for path in out.glob("runs/*")) / workload.calls

    few, many = ledger_bytes_per_step(SHORT.steps), ledger_bytes_per_step(LONG.steps)
    measure = f"{LONG.steps} steps: ledger bytes per step"
    flat = Line(measure, {PAIRTRIAL: many}, many / few, f"that at {SHORT.steps} steps", at_most=1.05)
    return [*_cpu_lines(bench, LONG, at_most=1 / 8), flat]


def streamed_runs(bench: Bench) -> list[Line]:
    # So few steps keep the peers' runs short, and say nothing of how start-up weighs in a trial.
    lines = _cpu_lines(bench, STREAMED, at_most=1 / 5)
    return [
        replace(line, measure=f"streamed, {line.measure}") for line in lines if "start-up" not in line.measure
    ]


def _cpu_lines(bench: Bench, workload: Workload, at_most: float, rounds: int = 1) -> list[Line]:
    one_step: dict[str, list[Used]] = {name: [] for name in COLUMNS}
    whole: dict[str, list[Used]] = {name: [] for name in COLUMNS}
    for _ in range(rounds):  # The contenders take turns, since a machine's speed drifts.
        for name in COLUMNS:
            one_step[name].append(bench.run(name, replace(workload, steps=1)).used)
            whole[name].append(bench.run(name, workload).used)
    lines = []
    for kind, field, target in (("own", "cpu_seconds", at_most), ("with children", "all_cpu_seconds", None)):
        with_start, without = dict.fromkeys(COLUMNS), dict.fromkeys(COLUMNS)
        for name in COLUMNS:
            total = _median(whole[name], field)
            if total is not None:
                steps = _since_first_call(whole[name], field) - _since_first_call(one_step[name], field)
                with_start[name] = 1000 * total / workload.calls
                without[name] = 1000 * steps / (workload.calls - workload.runs)
        measure = f"{workload.runs} runs of {workload.steps} steps: CPU ms per step, {kind}"
        lines.append(against_best_peer(measure, without, target))
        lines.append(against_best_peer(f"{measure}, start-up included", with_start, target))
    return lines


def _since_first_call(uses: list[Used], field: str) -> float:
    """What comes before is the same for any number of steps, and its noise would swamp their cost."""
    return statistics.median(getattr(used, field) - getattr(used.before_mark, field) for used in uses)


def crowd(bench: Bench) -> list[Line]:
    results = {name: bench.run(name, CROWD) for name in COLUMNS}

    def each(figure: Callable[[Result], float | None]) -> dict[str, float | None]:
        return {name: figure(result) for name, result in results.items()}

    agents, spans = f"{CROWD.runs} agents", each(lambda result: result.count.first_to_last_seconds)
    return [
        against(BARE, f"{agents}: first call to last, s", spans, at_most=1.5),
        against(BARE, f"{agents}: most calls in flight", each(lambda result: result.count.most_at_once)),
        against_best_peer(f"{agents}: peak memory, MB", each(lambda result: result.used.peak_mb), at_most=1),
        against_best_peer(f"{agents}: memory with children, MB", each(lambda result: result.tree_mb)),
    ]


def help_text(bench: Bench) -> list[Line]:
    commands = {PAIRTRIAL: PAIRTRIAL_COMMAND, INSPECT: peer_program(INSPECT, "inspect")}
    rounds = [{name: bench.time(path, "--help") for name, path in commands.items()} for _ in range(5)]
    seconds = {name: _median([each[name] for each in rounds], "wall_seconds") for name in commands}
    return [against(INSPECT, "`--help`, s", seconds, at_most=1 / 10)]


def reporting(bench: Bench) -> list[Line]:
    real = bench.run(PAIRTRIAL, Workload(runs=2, steps=LEDGER_CALLS, at_once=2)).folder / "out"

    def report_on(runs: int) -> dict[str, list[Used]]:
        print(f"reporting on {runs:,} runs", file=sys.stderr)
        tokens, home = multiply(real, ledger := bench.new_folder(), runs), bench.new_folder()
        os.sync()  # Otherwise the first round would run while the ledger is still being written out.
        uses: dict[str, list[Used]] = {PAIRTRIAL: [], BARE: []}
        for _ in range(REPORT_ROUNDS):
            uses[PAIRTRIAL].append(bench.time(PAIRTRIAL_COMMAND, "report", ledger, "--json", folder=home))
            uses[BARE].append(bench.time(sys.executable, HERE / "drivers/parse_and_hash.py", ledger))
        arms = json.loads((home / "output.txt").read_text())["arms"].values()
        if (sum(arm["runs"] for arm in arms), sum(arm["tokens"]["total"] for arm in arms)) != (runs, tokens):
            sys.exit(f"the report does not have the {runs} runs and {tokens} tokens that were written")
        return uses

    tenth, whole = report_on(LEDGER_RUNS // 10), report_on(LEDGER_RUNS)
    seconds = {name: _median(uses, "wall_seconds") for name, uses in whole.items()}
    cpu_seconds = {name: _median(uses, "cpu_seconds") for name, uses in whole.items()}
    peak_mb = _median(whole[PAIRTRIAL], "peak_mb")
    growth = seconds[PAIRTRIAL] / _median(tenth[PAIRTRIAL], "wall_seconds")
    report = f"report on {LEDGER_RUNS:,} runs"
    return [
        against(BARE, f"{report}, s", seconds, at_most=3),
        against(BARE, f"{report}, CPU s", cpu_seconds),
        Line(f"{report}: peak memory, MB", {PAIRTRIAL: peak_mb}, peak_mb / 500, "500 MB", at_most=1),
        Line(f"{report}: growth", {}, growth, f"the time for {LEDGER_RUNS // 10:,}", at_most=12),
    ]


def _median(uses: list[Used], field: str) -> float | None:
    values = [getattr(used, field) for used in uses]
    return None if None in values else statistics.median(values)


ROWS = {
    "short": short_runs,
    "long": long_runs,
    "streamed": streamed_runs,
    "crowd": crowd,
    "help": help_text,
    "report": reporting,
}
