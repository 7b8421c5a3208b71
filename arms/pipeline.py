"""The steps that team, split and specialists share: plan, build and review."""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from harness import Agent, Arm, Brief, Delegation, Run, Work

_HEADING = re.compile(r"^(?:#+ *)?\** *(?:part|sub-?task) +#?\d+\b(?!\.\d)(?P<title>.*)$", re.I | re.M)
_CHANGES = r"changes?\b|request|reject|needs?\b|not\b|fail"
_APPROVAL = r"approve|accept|lgtm|pass"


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

    async def plan(self, run: Run, most: int) -> tuple[Agent, str, list[Part]]:
        """The planner, its whole plan, and from one to `most` parts."""
        planner = run.agent("planner", read_only=True, instructions=run.prompt("planner", arm=self))
        answer = (await planner.ask(run.prompt("plan", most=most))).text.strip()
        plan = answer or run.task.prompt
        parts = read_plan(plan, most)
        run.decide(
            "plan", str(len(parts)), by=planner, reason="" if answer else "no plan: the task stands in"
        )
        return planner, plan, parts

    def brief(self, run: Run, role: str, text: str) -> Brief:
        text = run.prompt("brief", text=text, share_task=self.share_task)
        return Brief(text, role, instructions=run.prompt(role, arm=self))

    async def build(
        self,
        run: Run,
        planner: Agent,
        briefs: list[Brief],
        check: Callable[[Work], Awaitable[str | None]] | None = None,
    ) -> list[Work]:
        """Carry out briefs side by side. A change that conflicts is redone on top of the others."""
        works = await run.delegate(briefs, self, parent=planner, check=check) if briefs else []
        for index, work in enumerate(works):
            if work.conflicts:
                run.decide("conflict", "redo", reason=", ".join(work.conflicts))
                again = Brief(run.prompt("conflict", work=work), work.brief.role, work.brief.instructions)
                [works[index]] = await run.delegate([again], self, parent=planner, check=check)
        return works

    def reviewer(self, run: Run, planner: Agent) -> Agent:
        return planner.spawn("reviewer", read_only=True, instructions=run.prompt("reviewer", arm=self))

    async def review(self, run: Run, reviewer: Agent, plan: str) -> str | None:
        """What the reviewer wants changed, or None if it approves. No clear verdict is no approval."""
        asked = run.prompt("brief", text=plan, share_task=self.share_task)
        findings = (
            await reviewer.ask(run.prompt("review", asked=asked, diff=await run.workspace.diff()))
        ).text
        verdict = read_verdict(findings) or read_verdict(
            (await reviewer.ask(run.prompt("verdict_again"))).text
        )
        run.decide("review", verdict or "changes", by=reviewer, reason=findings if verdict else "no verdict")
        return None if verdict == "approve" else findings


def read_plan(plan: str, most: int) -> list[Part]:
    """Parts by their headings, or from a JSON list, or else the whole as one. No word of the plan is lost."""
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
        parts[most - 1 :] = [Part(parts[most - 1].title, "\n".join(part.text for part in parts[most - 1 :]))]
    return [Part(part.title, (shared + part.text).strip()) for part in parts]


def _json_parts(plan: str) -> list[Part]:
    try:
        value = json.loads(re.sub(r"\A```\w*|```\Z", "", plan.strip()))
    except (ValueError, RecursionError):
        return []
    if isinstance(value, dict) and len(value) == 1:
        [value] = value.values()
    return [
        Part(str(item.get("role", "")), "\n".join(f"{key}: {text}" for key, text in item.items()))
        if isinstance(item, dict)
        else Part("", str(item))
        for item in (value if isinstance(value, list) else ())
    ]


def read_verdict(review: str) -> Literal["approve", "changes"] | None:
    """The last verdict that opens a line, or else the last in prose, or else a last or first line that is one."""
    words = f"(?:({_CHANGES})|{_APPROVAL})"
    verdict = rf"\bverdict\b(?:\W|_|is\b)*{words}"
    stated = [
        *re.finditer(verdict, review, re.I),
        *re.finditer(rf"^[ #*>`-]*(?:final )?{verdict}", review, re.I | re.M),
    ]
    lines = review.strip().splitlines()
    alone = rf"\W*(?:I )?(?:((?:{_CHANGES})\w*(?: \w+)?)|(?:{_APPROVAL})\w*)\W*"
    bare = [re.fullmatch(alone, line, re.I) for line in lines[:1] + lines[-1:]]
    if not (found := stated or list(filter(None, bare))):
        return None
    return "changes" if found[-1][1] else "approve"
