"""OpenTelemetry GenAI spans: a trace per run, agents under their parents, calls and tools under their agent.

Usage stands on `chat` spans only, so that summing over all spans counts each token once.
"""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from harness.errors import BadInput
from harness.ledger.reader import Ledger
from harness.ledger.run_events import AgentStarted, CallEnded, CallStarted, RunEnded, RunEvent, ToolUsed
from harness.ledger.trial_events import AttemptStarted

Json = dict[str, Any]

_INTERNAL, _CLIENT, _STATUS_ERROR = 1, 3, 2
_RUN = ""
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
    """OTLP JSON, one export request to a line, as the collector's file receiver reads it."""
    with (path := folder / "spans.jsonl").open("w") as file:
        file.writelines(json.dumps(request) + "\n" for request in _requests(ledger, simulated))
    return [path]


def write_binary_spans(ledger: Ledger, simulated: bool, folder: Path) -> list[Path]:
    """One OTLP export request in protobuf, as /v1/traces takes it."""
    try:
        from google.protobuf.json_format import ParseDict
        from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
    except ImportError:
        raise BadInput('otel-proto needs the "otel" extra: pip install opentelemetry-proto') from None
    with (path := folder / "spans.pb").open("wb") as file:
        for request in _requests(ledger, simulated):
            for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:  # hex in OTLP, else base64
                    span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
            file.write(
                ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
            )  # these concatenate
    return [path]


def _requests(ledger: Ledger, simulated: bool) -> Iterator[Json]:
    grades = ledger.grades()
    resource = {
        "service.name": "pairtrial",
        "pairtrial.trial": ledger.protocol.name,
        "pairtrial.simulated": simulated,
    }
    for started in ledger.all(AttemptStarted):
        attempt = ledger.attempts[started.file]
        spans = _spans(started, list(ledger.events_of(attempt)))
        if attempt.finished and (grade := grades.get(attempt.key)) and grade.resolved is not None:
            spans[_RUN].attributes |= {
                "gen_ai.evaluation.name": "hidden tests",
                "gen_ai.evaluation.score.value": grade.score,
                "gen_ai.evaluation.score.label": "resolved" if grade.resolved else "unresolved",
            }
        trace = sha256(f"{started.t}/{started.file}".encode()).hexdigest()[:32]
        encoded = [_encode(key, span, trace, started.t) for key, span in spans.items()]
        scope = {"scope": {"name": "pairtrial"}, "spans": encoded}
        yield {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


def _spans(run: AttemptStarted, events: list[RunEvent]) -> dict[str, _Span]:
    about = {f"pairtrial.{key}": value for key, value in run.key._asdict().items()}
    spans = {
        _RUN: _Span(
            "invoke_workflow", run.arm, None, 0, 0, about | {"gen_ai.workflow.name": run.arm}, "interrupted"
        )
    }
    models: dict[str, str | None] = {}
    for number, event in enumerate(events):
        key = _RUN
        match event:
            case AgentStarted():
                key, models[event.agent] = event.agent, event.model
                named = {"gen_ai.agent.name": event.role, "gen_ai.agent.id": event.agent}
                spans[key] = _Span("invoke_agent", event.role, event.parent or _RUN, event.t, event.t, named)
            case CallStarted():
                key, model = f"call {event.call}", models.get(event.agent)
                asked = {
                    "gen_ai.request.model": model,
                    "pairtrial.role": event.role,
                    "pairtrial.usage.known": False,
                }
                spans[key] = _Span("chat", model or "", event.agent, event.t, event.t, asked, "interrupted")
            case CallEnded() if (key := f"call {event.call}") in spans:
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
                key, used = (
                    f"tool {number}",
                    {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call_id},
                )
                spans[key] = _Span(
                    "execute_tool", event.tool, event.agent, event.t - event.seconds, event.t, used
                )
            case RunEnded():
                spans[_RUN].attributes["pairtrial.outcome"], spans[_RUN].error = event.outcome, None
        if key in spans:
            spans[key].end = event.t
    _nest(spans)
    return spans


def _nest(spans: dict[str, _Span]) -> None:
    """A span lasts as long as anything under it. Children come after their parents, so one pass does it."""
    for span in reversed(spans.values()):
        if span.parent is not None:
            span.parent = span.parent if span.parent in spans else _RUN
            spans[span.parent].end = max(spans[span.parent].end, span.end)


def _encode(key: str, span: _Span, trace: str, origin: float) -> Json:
    def span_id(key: str) -> str:
        return sha256(f"{trace}/{key}".encode()).hexdigest()[:16]

    attributes = {"gen_ai.operation.name": span.operation, **span.attributes, "error.type": span.error}
    return {
        "traceId": trace,
        "spanId": span_id(key),
        **({} if span.parent is None else {"parentSpanId": span_id(span.parent)}),
        "name": f"{span.operation} {span.subject}".strip(),
        "kind": _CLIENT if span.operation == "chat" else _INTERNAL,
        "startTimeUnixNano": str(round((origin + span.start) * 1e6) * 1000),
        "endTimeUnixNano": str(round((origin + span.end) * 1e6) * 1000),
        "attributes": _attributes(attributes),
        **({"status": {"code": _STATUS_ERROR}} if span.error else {}),
    }


def _attributes(values: Json) -> list[Json]:
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [
        {"key": key, "value": {kinds[type(value)]: str(value) if type(value) is int else value}}
        for key, value in values.items()
        if value is not None
    ]
