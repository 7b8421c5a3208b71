"""The seam for arms, and the prompts that are frozen with them."""

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import jinja2

from harness.config.base import Settings
from harness.config.reader import read_toml
from harness.errors import BadInput
from harness.plugins import source_file
from harness.templates import compile_template

if TYPE_CHECKING:
    from harness.agents.run import Run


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
                compile_template(text)
            except (jinja2.TemplateSyntaxError, TypeError) as error:
                raise BadInput(f'{file}: "{name}" should be a Jinja template: {error}') from None
            prompts[name] = text
    return prompts
