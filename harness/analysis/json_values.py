"""Converts the report's dataclasses to JSON values."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
from pydantic import BaseModel

from harness.ledger.tally import Tally
from harness.stats.interval import Interval


def to_json_value(value: Any) -> Any:
    """Convert a value recursively. JSON has no infinity or NaN, so those become None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Tally):
        return {"known": value.known, "missing": value.missing, "total": value.total}
    if isinstance(value, Interval):
        return {"low": to_json_value(value.low), "high": to_json_value(value.high)}
    if isinstance(value, msgspec.Struct):
        return to_json_value(msgspec.structs.asdict(value))
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {field.name: to_json_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    return [to_json_value(item) for item in value]
