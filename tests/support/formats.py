"""Protocols as earlier releases froze them."""

from harness.config.defaults import newer_defaults
from harness.config.protocol import FrozenTrial


def in_format_1(protocol):
    """Take from today's protocol.json what format 1 lacked."""
    del protocol["api_code"], protocol["loop_version"], protocol["claims"][0]["cost_rule"]
    for arm in protocol["arms"].values():
        del arm["source_modules"]
        for table in ("budget", "model"):
            for key in newer_defaults(table, 2):
                del arm[table][key]
    for task in protocol["tasks"]:
        del task["parts"], task["pins"], task["judge"]
    return FrozenTrial.model_validate(protocol | {"format": 1})
