"""What the endpoint layer itself says to a model."""

import functools
import tomllib
from importlib.resources import files
from string import Template


@functools.cache
def _templates() -> dict[str, str]:
    return tomllib.loads(files("harness.endpoint").joinpath("prompts.toml").read_text("utf-8"))


def render_prompt(name: str, **values: str) -> str:
    return Template(_templates()[name]).substitute(values)
