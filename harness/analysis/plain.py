"""A report as plain JSON values."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from harness.ledger.tally import Tally
from harness.stats.interval import Interval


def plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Tally):
        return {"known": value.known, "missing": value.missing, "total": value.total}
    if isinstance(value, Interval):
        return {"low": plain(value.low), "high": plain(value.high)}
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value]
