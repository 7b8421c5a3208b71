"""Rendering Jinja templates of plain text, such as prompts. A name that has no value is an error."""

import functools

import jinja2

_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, autoescape=False)


def render(template: str, /, **values: object) -> str:
    """Return the rendered text, without white space at either end."""
    return compile_template(template).render(values).strip()


@functools.cache
def compile_template(template: str) -> jinja2.Template:
    """Return the compiled template, or raise `jinja2.TemplateSyntaxError`."""
    return _ENVIRONMENT.from_string(template)
