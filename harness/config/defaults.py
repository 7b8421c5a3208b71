"""The defaults that have changed since the first ledger format.

A setting's own default is always the behaviour of format 1, which is what a ledger without that setting had.
A trial file gets the newer defaults below, unless its trial was frozen in an earlier format.
docs/trial-file.md lists each.
"""

Table = dict[str, object]

DEFAULTS_SINCE_FORMAT: dict[int, dict[str, Table]] = {
    2: {
        "budget": {
            "stall_seconds": 600.0,
            "disk_mb": 10_240,
        },
        "claim": {
            "cost_rule": "capped",
        },
        "early claim": {
            "looks": "planned",
        },
        "model": {
            "cap_programs": False,
            "stated_cost": True,
            "text_reader": 2,
            "max_output_tokens": 32_000,
            "fit_output_cap": True,
            "compaction": True,
            "ask_to_go_on": True,
            "remind_to_edit": True,
            "warn_of_limits": True,
            "tools_version": 2,
        },
    },
}


def newer_defaults(table: str, ledger_format: int) -> Table:
    """Return the defaults that a trial frozen in `ledger_format` has for one kind of table."""
    defaults: Table = {}
    for since, tables in DEFAULTS_SINCE_FORMAT.items():
        if ledger_format >= since:
            defaults |= tables.get(table, {})
    return defaults
