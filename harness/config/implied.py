"""The settings that follow from a key being written in a model's table, as opposed to being left at its default."""

from typing import Any

from harness.config.defaults import Table

_KEY_SOURCES = ("api_key_env", "api_key_command")


def with_implied_settings(model: object, ledger_format: int) -> object:
    """Return a model's table as it was written, plus what it implies. A value of another type is passed through.

    This comes before inheritance, so that what an arm or a role implies replaces what [model] says.
    """
    if not isinstance(model, dict):
        return model
    implied: Table = {}
    if any(source in model for source in _KEY_SOURCES):
        implied |= dict.fromkeys(_KEY_SOURCES, "")
    if "max_output_tokens" in model:
        implied["cap_programs"] = True
    if ledger_format >= 2 and isinstance(model.get("quirks"), dict):
        model = model | {"quirks": _with_implied_quirks(model["quirks"])}
    return implied | model


def _with_implied_quirks(quirks: dict[str, Any]) -> Table:
    # Format 1 froze `cache_control = false` for Messages and cached all the same, so only a written one counts.
    return {"cache_control_in_messages": False} | quirks if quirks.get("cache_control") is False else quirks
