"""The prompts that the endpoint layer itself sends: the probe, and tool calling in plain text."""

import functools
import tomllib
from importlib.resources import files
from string import Template


@functools.cache
def _templates() -> dict[str, str]:
    return tomllib.loads(files("harness.endpoint").joinpath("prompts.toml").read_text("utf-8"))


def render_prompt(name: str, **values: str) -> str:
    """Return a template from prompts.toml with its $variables filled in."""
    return Template(_templates()[name]).substitute(values)
