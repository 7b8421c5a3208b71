"""Writes OpenTelemetry GenAI spans, with one trace for each run.

Agents nest under their parents, and calls and tools under their agent. Only `chat` spans carry usage,
so summing over all spans counts each token once.
"""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness.config.protocol import FrozenArm
from harness.config.tables import model_of_role
from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.ledger.records import all_records
from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted, RunEnded, RunEvent, ToolUsed
from harness.ledger.trial_events import AttemptStarted

Json = dict[str, Any]

_INTERNAL = 1
_CLIENT = 3
_STATUS_ERROR = 2
_RUN = ""
_PROVIDER_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}
"""The providers for which the conventions have a name other than ours."""
_API_MAKERS = {"openai-chat": "openai", "openai-responses": "openai", "anthropic": "anthropic"}
_USAGE = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read.input_tokens",
    "cache_write": "cache_write.input_tokens",
    "reasoning": "reasoning.output_tokens",
}


@dataclass
class _Span:
    operation: str
    subject: str
    parent: str | None
    start: float
    end: float
    attributes: Json
    error: str | None = None


def write_spans(ledger: Ledger, simulated: bool, folder: Path) -> list[Path]:
    """Write OTLP JSON with one export request on each line, as the collector's file receiver reads it."""
    path = folder / "spans.jsonl"
    with path.open("w") as file:
        file.writelines(json.dumps(request) + "\n" for request in _requests(ledger, simulated))
    return [path]


def write_binary_spans(ledger: Ledger, simulated: bool, folder: Path) -> list[Path]:
    """Write one OTLP export request in protobuf, as /v1/traces takes it."""
    # These are imported here because they belong to the optional "otel" extra.
    try:
        from google.protobuf.json_format import ParseDict
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise BadInput('otel-proto needs the "otel" extra: pip install opentelemetry-proto') from None
    path = folder / "spans.pb"
    with path.open("wb") as file:
        for request in _requests(ledger, simulated):
            for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
                # OTLP JSON writes ids in hex, but protobuf's JSON parser expects base64.
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
            # Concatenated protobuf messages parse as one merged message.
            file.write(ParseDict(request, ExportTraceServiceRequest()).SerializeToString())
    return [path]


def _requests(ledger: Ledger, simulated: bool) -> Iterator[Json]:
    grades = ledger.grades()
    resource = {
        "service.name": "pairtrial",
        "pairtrial.trial": ledger.protocol.name,
        "pairtrial.simulated": simulated,
    }
    starts = {started.file: started for started in ledger.all(AttemptStarted)}
    for record in all_records(ledger):
        started = starts[record.attempts[0].file]
        attempt = record.last
        spans = _spans(started, [*record.events, *record.lost], ledger.protocol.arms[started.arm])
        grade = grades.get(attempt.key)
        if attempt.finished and grade and grade.resolved is not None:
            spans[_RUN].attributes |= {
                "gen_ai.evaluation.name": "hidden tests",
                "gen_ai.evaluation.score.value": grade.score,
                "gen_ai.evaluation.score.label": "resolved" if grade.resolved else "unresolved",
            }
        trace = sha256(f"{started.t}/{started.file}".encode()).hexdigest()[:32]
        encoded = [_encode(key, span, trace, started.t) for key, span in spans.items()]
        scope = {"scope": {"name": "pairtrial"}, "spans": encoded}
        yield {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


def _spans(run: AttemptStarted, events: list[RunEvent], arm: FrozenArm) -> dict[str, _Span]:
    """Build one run's spans. A run or a call is marked as interrupted until its end is seen."""
    about = {f"pairtrial.{key}": value for key, value in run.key._asdict().items()}
    about["gen_ai.workflow.name"] = run.arm
    spans = {
        _RUN: _Span(
            "invoke_workflow", run.arm, parent=None, start=0, end=0, attributes=about, error="interrupted"
        )
    }
    models: dict[str, str | None] = {}
    for number, event in enumerate(events):
        key = _RUN
        match event:
            case AgentStarted():
                key = event.agent
                models[event.agent] = event.model
                named = {"gen_ai.agent.name": event.role, "gen_ai.agent.id": event.agent}
                spans[key] = _Span("invoke_agent", event.role, event.parent or _RUN, event.t, event.t, named)
            case CallStarted():
                key = f"call {event.call}"
                model = models.get(event.agent)
                asked = {
                    "gen_ai.provider.name": _provider(arm, event.role),
                    "gen_ai.request.model": model,
                    "pairtrial.role": event.role,
                    "pairtrial.usage.known": False,
                }
                spans[key] = _Span("chat", model or "", event.agent, event.t, event.t, asked, "interrupted")
            case CallEnded():
                key = f"call {event.call}"
                if key not in spans:
                    continue
                usage = {
                    f"gen_ai.usage.{name}": getattr(event.usage, part, None) for part, name in _USAGE.items()
                }
                spans[key].attributes |= usage | {
                    "gen_ai.response.model": event.served_model,
                    "pairtrial.usage.known": event.usage is not None,
                    "pairtrial.cost_usd": event.cost_usd,
                }
                spans[key].error = event.error and str(event.status or "connection")
            case ToolUsed():
                key = f"tool {number}"
                used = {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call_id}
                spans[key] = _Span(
                    "execute_tool", event.tool, event.agent, event.t - event.seconds, event.t, used
                )
            case RunEnded():
                spans[_RUN].attributes["pairtrial.outcome"] = event.outcome
                spans[_RUN].error = None
        if key in spans:
            spans[key].end = event.t
    _nest(spans)
    return spans


def _provider(arm: FrozenArm, role: str) -> str:
    """Name the provider of a role's model. As in the providers' own clients, an unknown one is named by its API."""
    model = model_of_role(arm.model, arm.roles, role)
    if model is None:
        return "unknown"
    if model.provider == "generic":
        return _API_MAKERS.get(model.api, "unknown")
    return _PROVIDER_NAMES.get(model.provider, model.provider)


def _nest(spans: dict[str, _Span]) -> None:
    """Extend each span to cover its children. Children follow their parents, so one reverse pass is enough."""
    for span in reversed(spans.values()):
        if span.parent is not None:
            span.parent = span.parent if span.parent in spans else _RUN
            spans[span.parent].end = max(spans[span.parent].end, span.end)


def _encode(key: str, span: _Span, trace: str, origin: float) -> Json:
    def span_id(key: str) -> str:
        return sha256(f"{trace}/{key}".encode()).hexdigest()[:16]

    attributes = {"gen_ai.operation.name": span.operation, **span.attributes, "error.type": span.error}
    encoded: Json = {"traceId": trace, "spanId": span_id(key)}
    if span.parent is not None:
        encoded["parentSpanId"] = span_id(span.parent)
    encoded |= {
        "name": f"{span.operation} {span.subject}".strip(),
        "kind": _CLIENT if span.operation == "chat" else _INTERNAL,
        "startTimeUnixNano": str(round((origin + span.start) * 1e6) * 1000),
        "endTimeUnixNano": str(round((origin + span.end) * 1e6) * 1000),
        "attributes": _attributes(attributes),
    }
    if span.error:
        encoded["status"] = {"code": _STATUS_ERROR}
    return encoded


def _attributes(values: Json) -> list[Json]:
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [
        {"key": key, "value": {kinds[type(value)]: str(value) if type(value) is int else value}}
        for key, value in values.items()
        if value is not None
    ]
