"""Rendering prompt templates."""

import functools
from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    pass


_TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, autoescape=False)


def render(template: str, **values: object) -> str:
    return compile_template(template).render(values).strip()


@functools.cache
def compile_template(template: str) -> jinja2.Template:
    return _TEMPLATES.from_string(template)
