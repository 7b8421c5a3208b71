"""Print docs/api.md, the API reference, from the public names' signatures and docstrings.

usage: make api
"""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import harness
import harness.testing

INTRODUCTION = """\
# API reference

`make api` writes this page from the docstrings. `help(harness.NAME)` adds the types, arguments, fields and errors.
[Using Pairtrial from Python](python.md) has an example."""

# The names stand in the order of `harness._HOMES`, and each of these begins a section.
SECTIONS = {
    "freeze_trial": "Functions",
    "Provenance": "Results",
    "Arm": "Writing [an arm](own-arm.md)",
    "TaskSource": "Writing [a task source](tasks.md) or [a judge](judge.md)",
    "Api": "Writing [a model API](endpoints.md)",
    "PairtrialError": "Errors",
    "Reply": "`harness.testing`",
}

# The classes that a user's code constructs with fixed arguments.
CONSTRUCTED = {"Tool", "Brief", "Findings", "ToolSpec", "Turn", "ToolCall", "Usage", "Reply", "Simulator"}


def page() -> str:
    public = {name: getattr(harness, name) for name in harness._HOMES}
    public |= {name: getattr(harness.testing, name) for name in harness.testing.__all__}
    paragraphs = [INTRODUCTION]
    for name, value in public.items():
        if name in SECTIONS:
            paragraphs.append(f"## {SECTIONS[name]}")
        paragraphs.append(f"**`{heading(name, value)}`** {summary(value)}")
        if inspect.isclass(value) and (lines := list(members(value))):
            paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def heading(name: str, value: Any) -> str:
    if inspect.isclass(value):
        return signature(name, value) if name in CONSTRUCTED else name
    result = inspect.formatannotation(inspect.signature(value).return_annotation)
    without_modules = re.sub(r"(\w+\.)+", "", result)
    return f"{signature(name, value)} -> {without_modules}"


def members(owner: type) -> Iterator[str]:
    """Yield a line for each method and property that the class itself defines and documents."""
    for name in vars(owner):
        member = getattr(owner, name, None)
        if name.startswith(("_", "model_")):  # Pydantic adds the latter.
            continue
        if isinstance(member, property) and member.__doc__:
            yield f"- `{name}` {summary(member)}"
        elif inspect.isroutine(member) and member.__doc__:
            yield f"- `{signature(name, member)}` {summary(member)}"


def signature(name: str, function: Any) -> str:
    """Return the call with its parameters' names and plain defaults. Their types would double the page."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, str | int | float | tuple | None):
            default = ...
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    call = name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")
    return f"await {call}" if inspect.iscoroutinefunction(function) else call


def summary(value: Any) -> str:
    """Return the first sentence of a docstring."""
    if not value.__doc__:
        raise SystemExit(f"{value.__name__} is public, so give it a docstring.")
    first_paragraph = " ".join(value.__doc__.split("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", first_paragraph)[0]


if __name__ == "__main__":
    print(page())
