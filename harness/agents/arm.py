"""The seam for arms, and the prompts that are frozen with them."""

import asyncio
import copy
import functools
import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
import jinja2

from harness.config.reader import Settings, read_toml
from harness.errors import BadInput
from harness.plugins import source_file

if TYPE_CHECKING:
    from harness.agents.run import Run

_TEMPLATES = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, autoescape=False)


class Arm(Settings, ABC):
    """A way to solve a task. Its annotated attributes are its settings under [arms.NAME].

    Settings cannot be assigned to, so keep a run's state in local variables. Prompt templates
    may stand beside the arm's file, `my_arm.py`, in `my_arm.prompts.toml`: see `Run.prompt`.
    """

    role_names: ClassVar[tuple[str, ...] | None] = None
    """If given, a trial file's [arms.NAME.roles] are checked against these."""

    @abstractmethod
    async def solve(self, run: "Run") -> None:
        """Leave the best attempt at `run.task` in `run.workspace`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not any(map(inspect.iscoroutinefunction, (cls.solve, inspect.unwrap(cls.solve)))):
            raise TypeError(
                f"{cls.__name__}.solve must be `async def solve(self, run)`, and await its agents"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"self.{name} cannot be set: keep a run's state in local variables")
        super().__setattr__(name, value)


async def call_solve(arm: Arm, run: "Run") -> None:
    """Solve on a copy of the settings, so that no run learns from another through a list or a dict."""
    settings = {name: copy.deepcopy(getattr(arm, name)) for name in type(arm).model_fields}
    try:
        await arm.model_copy(update=settings).solve(run)
    except asyncio.CancelledError as error:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # Let out, it would pass for a cut-off attempt, and the pair would be run and paid for without end.
        raise RuntimeError("solve awaited a task that had been cancelled") from error


def source_files(arm: type[Arm]) -> list[Path]:
    """The files that define an arm and the arms that it extends, base first."""
    kinds = [kind for kind in reversed(arm.__mro__) if issubclass(kind, Arm) and kind is not Arm]
    return list(dict.fromkeys(map(source_file, kinds)))


def prompts_file(source: Path) -> Path:
    return source.with_suffix(".prompts.toml")


def prompts_of(arm: type[Arm]) -> dict[str, str]:
    """Every template that an arm's runs can use. The agent loop's own begin with "agent."."""
    prompts = {
        f"agent.{name}": text for name, text in read_toml(Path(__file__).with_name("prompts.toml")).items()
    }
    for file in filter(Path.exists, map(prompts_file, source_files(arm))):
        for name, text in read_toml(file).items():
            try:
                _compile(text)
            except (jinja2.TemplateSyntaxError, TypeError) as error:
                raise BadInput(f'{file}: "{name}" should be a Jinja template: {error}') from None
            prompts[name] = text
    return prompts


def render(template: str, **values: object) -> str:
    return _compile(template).render(values).strip()


@functools.cache
def _compile(template: str) -> jinja2.Template:
    return _TEMPLATES.from_string(template)
