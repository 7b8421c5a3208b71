"""The base class of arms, and the loading of an arm's prompt templates."""

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import jinja2

from harness.agents.run import Run
from harness.config.base import Settings
from harness.config.reader import read_toml
from harness.errors import BadInput
from harness.plugins import prompts_file, source_file
from harness.templates import compile_template


class Arm(Settings, ABC):
    """A way to solve a task. Its annotated attributes are its settings under [arms.NAME].

    Settings cannot be assigned to, so keep a run's state in local variables. Prompt templates
    for `my_arm.py` go in `my_arm.prompts.toml` beside it: see `Run.prompt`.

    Raises:
        TypeError: A subclass defines `solve` without `async`.
        AttributeError: Code assigns to an attribute whose name does not start with an underscore.
    """

    role_names: ClassVar[tuple[str, ...] | None] = None
    """If given, a trial file's [arms.NAME.roles] are checked against these."""

    @abstractmethod
    async def solve(self, run: Run) -> None:
        """Work on `run.task`, and leave the best attempt in `run.workspace`.

        The workspace is graded however this method ends. An uncaught `AgentStopped` gives the run its
        outcome, and any other exception ends the run as "crashed".

        Args:
            run: The task, its workspace, and the methods that start agents.
        """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        undecorated = inspect.unwrap(cls.solve)
        if not (inspect.iscoroutinefunction(cls.solve) or inspect.iscoroutinefunction(undecorated)):
            raise TypeError(
                f"{cls.__name__}.solve must be `async def solve(self, run)`, and await its agents"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"self.{name} cannot be set: keep a run's state in local variables")
        super().__setattr__(name, value)


def settings_when_absent(arm: type[Arm]) -> dict[str, Any]:
    """Return the value that each setting takes in a trial that was frozen before the arm had that setting.

    A field declares it, as in `Field(default=True, json_schema_extra={"when_absent": False})`.
    """
    extras = {key: setting.json_schema_extra for key, setting in arm.model_fields.items()}
    return {
        key: extra["when_absent"]
        for key, extra in extras.items()
        if isinstance(extra, dict) and "when_absent" in extra
    }


def source_files(arm: type[Arm]) -> list[Path]:
    """Return the files that define an arm and the arms that it extends, base class first."""
    kinds = [kind for kind in reversed(arm.__mro__) if issubclass(kind, Arm) and kind is not Arm]
    return list(dict.fromkeys(map(source_file, kinds)))


def prompts_of(arm: type[Arm]) -> dict[str, str]:
    """Return every template that an arm can use, by name. The names of the loop's own start with "agent."."""
    loop_prompts = read_toml(Path(__file__).with_name("prompts.toml"))
    prompts = {f"agent.{name}": text for name, text in loop_prompts.items()}
    for source in source_files(arm):
        file = prompts_file(source)
        if not file.exists():
            continue
        for name, text in read_toml(file).items():
            try:
                compile_template(text)
            except (jinja2.TemplateSyntaxError, TypeError) as error:
                raise BadInput(f'{file}: "{name}" should be a Jinja template: {error}') from None
            prompts[name] = text
    return prompts
