import csv
import json
from collections import Counter

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import harness
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.trials import FIX, make_task, make_trial, pairtrial

FORMULA = "=SUM(1+1)"


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """A ledger with workers, a reply without usage and a task named like a formula, and its server."""
    home = tmp_path_factory.mktemp("exported")
    make_task(home / "tasks" / FORMULA)
    spawn = Reply(calls=[("spawn_worker", {"brief": "a"}), ("spawn_worker", {"brief": "b"})])
    with Simulator(
        by_role(solo=[Reply("Unsure.", usage=False)], supervisor=[spawn], worker=[bash(FIX)])
    ) as server:
        harness.run_trial(
            make_trial(home, server.url, tasks=2, model="price = { input = 3, output = 15 }"), home / "out"
        )
    return home / "out", server


def test_the_runs_table_imports_back_to_the_same_figures(trial, tmp_path):
    runs, _ = harness.export_trial(trial[0], out=tmp_path)
    before = harness.load_report(trial[0]).to_dict()
    after = harness.import_results(runs, tmp_path / "back").to_dict()
    assert before["arms"]["solo"]["tokens"]["total"] is None and after["simulated"]
    for arm in ("solo", "supervisor"):
        for key in ("runs", "resolved", "score", "tokens", "wall_seconds"):
            assert after["arms"][arm][key] == before["arms"][arm][key]
    assert after["arms"]["supervisor"]["cost_usd"]["total"] == pytest.approx(
        before["arms"]["supervisor"]["cost_usd"]["total"]
    )
    old = before["comparisons"][0]
    new = after["comparisons"][0]
    assert (new["pairs"], new["effect"], new["ratios"]["tokens"]) == (
        old["pairs"],
        old["effect"],
        old["ratios"]["tokens"],
    )
    assert {run["task"] for run in after["runs"]} == {FORMULA, "t1", "t2"}


def test_calls_match_the_server_and_no_cell_is_a_formula(trial, tmp_path):
    done = pairtrial("export", trial[0], "--out", tmp_path)
    runs, calls = (list(csv.DictReader(open(path))) for path in done.stdout.splitlines())  # noqa: SIM115
    assert len(calls) == len(trial[1].served)
    assert (
        sum(int(call["tokens"]) for call in calls if call["role"] == "worker")
        == trial[1].tokens_by_role()["worker"]
    )
    assert {call["tokens"] for call in calls if call["role"] == "solo"} == {""}
    assert not [
        cell for row in runs + calls for cell in row.values() if cell.startswith(("=", "+", "-", "@"))
    ]


@pytest.mark.parametrize("format", ["otel", "otel-proto"])
def test_opentelemetrys_own_types_read_the_spans_and_the_sums_are_the_servers(trial, tmp_path, format):
    (path,) = harness.export_trial(trial[0], format, tmp_path)
    if format == "otel":
        requests = [Parse(line, ExportTraceServiceRequest()) for line in path.open()]
        assert (
            len(
                bytes.fromhex(
                    json.loads(next(path.open()))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
                )
            )
            == 16
        )
    else:
        requests = [ExportTraceServiceRequest.FromString(path.read_bytes())]
    spans = {
        s.span_id: s
        for request in requests
        for part in request.resource_spans
        for s in part.scope_spans[0].spans
    }
    tokens = Counter()
    for span in spans.values():
        if parent := spans.get(span.parent_span_id):
            assert (
                parent.start_time_unix_nano
                <= span.start_time_unix_nano
                <= span.end_time_unix_nano
                <= parent.end_time_unix_nano
            )
        if span.name == "invoke_agent worker":
            assert parent.name == "invoke_agent supervisor"
        for attribute in span.attributes:
            if attribute.key in ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"):
                tokens[parent.name.removeprefix("invoke_agent ")] += attribute.value.int_value
    assert tokens == {role: count for role, count in trial[1].tokens_by_role().items() if role != "solo"}
    assert sum(not span.parent_span_id for span in spans.values()) == 6
