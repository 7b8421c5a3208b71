"""Converts the report's dataclasses to JSON values."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import msgspec
from pydantic import BaseModel

from harness.ledger.tally import Tally
from harness.stats.interval import Interval

_AS_THEY_ARE = (str, int, type(None))


def to_json_value(value: Any) -> Any:
    """Convert a value recursively. JSON has no infinity or NaN, so those become None."""
    if isinstance(value, _AS_THEY_ARE):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Tally):
        return {"known": value.known, "missing": value.missing, "total": value.total}
    if isinstance(value, Interval):
        return {"low": to_json_value(value.low), "high": to_json_value(value.high)}
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    kind: type = type(value)
    if names := _field_names(kind):
        return {name: to_json_value(getattr(value, name)) for name in names}
    if isinstance(value, msgspec.Struct):
        return to_json_value(msgspec.structs.asdict(value))
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return [to_json_value(item) for item in value]


@cache
def _field_names(kind: type) -> list[str]:
    """Return the names of a dataclass's fields. Any other type has none."""
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []
