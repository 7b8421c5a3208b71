import csv
import json
from collections import Counter

import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import harness
from harness.config.model import Model
from harness.config.protocol import FrozenArm
from harness.config.tables import Role
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support import ledgers_by_hand as by_hand
from support.trials import FIX, lines, make_task, make_trial, pairtrial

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


def test_the_totals_have_one_row_for_each_run_so_that_every_column_can_be_summed(trial, tmp_path):
    done = pairtrial("export", trial[0], "--format", "csv-totals", "--out", tmp_path)
    rows = list(csv.DictReader((tmp_path / "totals.csv").read_text().splitlines()))
    team = [row for row in rows if row["arm"] == "supervisor"]
    served = trial[1].tokens_by_role()

    assert done.returncode == 0 and (len(rows), len(team)) == (6, 3)
    assert sum(int(row["tokens"]) for row in team) == served["supervisor"] + served["worker"]
    assert sum(float(row["wall_seconds"]) for row in rows) == pytest.approx(
        sum(line["wall_seconds"] for line in lines(trial[0], event="run_ended"))
    )
    assert {row["tokens"] for row in rows if row["arm"] == "solo"} == {""}


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ({"provider": "azure"}, "azure.ai.openai"),
        ({"provider": "gemini"}, "gcp.gemini"),
        ({"provider": "vllm"}, "vllm"),
        ({"api": "anthropic"}, "anthropic"),
    ],
)
def test_every_chat_span_names_the_provider_of_its_own_roles_model(tmp_path, model, name):
    roles = {"worker": Role(model=Model(name="w", **model))}
    arms = {"team": FrozenArm(policy="team", model=Model(name="m"), roles=roles)}
    with by_hand.trial(tmp_path / "out", 1, claims=(), arms=arms) as made:
        made.run("t0", "team", True, by_hand.agent("lead", 9) + by_hand.agent("worker", 9, first_call=2))
    (path,) = harness.export_trial(tmp_path / "out", "otel")

    spans = json.loads(path.read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    chats = [span["attributes"] for span in spans if span["name"].startswith("chat")]
    named = [each["value"] for chat in chats for each in chat if each["key"] == "gen_ai.provider.name"]
    assert named == [{"stringValue": "openai"}, {"stringValue": name}]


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
