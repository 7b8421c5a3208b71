"""The steps that team, split and specialists share: plan, build and review."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import Field, model_validator

from harness import Agent, Arm, Brief, Delegation, Run, Work

from .verdicts import StrictVerdicts, read_verdict

_HEADING = re.compile(r"^(?:#+ *)?\** *(?:part|sub-?task) +#?\d+\b(?!\.\d)(?P<title>.*)$", re.I | re.M)


@dataclass(frozen=True)
class Part:
    """One part of a plan."""

    title: str
    text: str


class Pipeline(Arm, Delegation):
    """An arm in which a planner that cannot edit briefs the others."""

    delivery: Literal["merge_each"] = "merge_each"
    share_task: bool = False
    """Everyone gets the original task as well as the planner's words."""
    reviewer_sees_task: bool = Field(default=True, json_schema_extra={"when_absent": False})
    """A reviewer gets the task even if the others do not. Writing `share_task = false` turns this default off."""
    strict_verdicts: StrictVerdicts = True
    """A reviewer whose approval is hedged, conditional or negated is asked again."""
    partial_merges: bool = Field(default=True, json_schema_extra={"when_absent": False})
    """A conflict holds back only the files that conflict, and only those are redone."""

    @model_validator(mode="before")
    @classmethod
    def _keep_the_task_from_everyone(cls, settings: Any) -> Any:
        """A `share_task` that is written out decides for the reviewer too, unless that has its own setting."""
        if isinstance(settings, dict) and "share_task" in settings:
            return {"reviewer_sees_task": settings["share_task"], **settings}
        return settings

    async def plan(self, run: Run, most: int) -> tuple[Agent, str, list[Part]]:
        """Ask a new planner for a plan. Return the planner, its whole plan, and from one to `most` parts."""
        planner = run.agent("planner", read_only=True, instructions=run.prompt("planner", arm=self))
        answer = await planner.ask(run.prompt("plan", most=most))
        written = answer.text.strip() if answer.is_whole else ""
        plan = written or run.task.prompt
        parts = read_plan(plan, most)
        reason = "" if written else "no plan: the task stands in"
        run.decide("plan", str(len(parts)), by=planner, reason=reason)
        return planner, plan, parts

    def brief(self, run: Run, role: str, text: str) -> Brief:
        """Return the brief that gives `text` to a worker in `role`, with that role's instructions."""
        return Brief(self._with_task(run, role, text), role, instructions=run.prompt(role, arm=self))

    def _with_task(self, run: Run, role: str, text: str) -> str:
        """Return the planner's words, with the task if `role` may see it."""
        share_task = self.share_task or (role == "reviewer" and self.reviewer_sees_task)
        return run.prompt("brief", text=text, share_task=share_task)

    async def build(
        self,
        run: Run,
        planner: Agent,
        briefs: list[Brief],
        check: Callable[[Work], Awaitable[str | None]] | None = None,
    ) -> list[Work]:
        """Carry out briefs in parallel, and return their work. A conflicting change is redone after the rest."""
        if not briefs:
            return []
        delegate = partial(run.delegate, rules=self, parent=planner, check=check, by_file=self.partial_merges)
        works = await delegate(briefs)
        for index, work in enumerate(works):
            if work.conflicts:
                run.decide("conflict", "redo", reason=", ".join(work.conflicts))
                again = Brief(run.prompt("conflict", work=work), work.brief.role, work.brief.instructions)
                [works[index]] = await delegate([again])
        return works

    def reviewer(self, run: Run, planner: Agent) -> Agent:
        """Return a new read-only reviewer, as a sub-agent of the planner."""
        return planner.spawn("reviewer", read_only=True, instructions=run.prompt("reviewer", arm=self))

    async def review(self, run: Run, reviewer: Agent, plan: str) -> str | None:
        """Return what the reviewer wants changed, or None if it approves. An unclear verdict is not approval."""
        asked = self._with_task(run, "reviewer", plan)
        diff = await run.workspace.diff()
        answer = await reviewer.ask(run.prompt("review", asked=asked, diff=diff))
        findings = answer.text
        verdict = read_verdict(findings, self.strict_verdicts)
        if verdict is None:
            answer = await reviewer.ask(run.prompt("verdict_again"))
            verdict = read_verdict(answer.text, self.strict_verdicts)
        run.decide("review", verdict or "changes", by=reviewer, reason=findings if verdict else "no verdict")
        return None if verdict == "approve" else findings


def read_plan(plan: str, most: int) -> list[Part]:
    """Split a plan into at most `most` parts, by its headings or as a JSON list. Otherwise it is one part.

    No text is lost: every part gets the text before the first heading, and surplus parts join the last.
    """
    headings = list(_HEADING.finditer(plan))
    # A plan may list its parts in plain lines first, and then give each under a real heading.
    headings = [found for found in headings if found[0].startswith("#")] or headings
    starts = [found.start() for found in headings]
    shared = plan[: starts[0]] if starts else ""
    parts = [
        Part(found["title"], plan[found.start() : end])
        for found, end in zip(headings, [*starts[1:], len(plan)], strict=False)
    ]
    parts = parts or _json_parts(plan) or [Part("", plan)]
    if len(parts) > most:
        surplus = parts[most - 1 :]
        parts[most - 1 :] = [Part(surplus[0].title, "\n".join(part.text for part in surplus))]
    return [Part(part.title, (shared + part.text).strip()) for part in parts]


def _json_parts(plan: str) -> list[Part]:
    try:
        value = json.loads(re.sub(r"\A```\w*|```\Z", "", plan.strip()))
    except (ValueError, RecursionError):
        return []
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    if not isinstance(value, list):
        return []
    return [_json_part(item) for item in value]


def _json_part(item: object) -> Part:
    if not isinstance(item, dict):
        return Part("", str(item))
    text = "\n".join(f"{key}: {value}" for key, value in item.items())
    return Part(str(item.get("role", "")), text)
