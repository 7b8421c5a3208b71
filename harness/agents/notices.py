"""What the loop itself tells an agent: to go on, to use its tools, and that a limit is near."""

from collections.abc import Collection
from typing import Literal

from harness.agents.backend import LOW_SHARE, AgentSession, RunState, Shortage
from harness.ledger.flaws import Flaw
from harness.ledger.run_events import Acted, AgentStarted, NoticeKind, Notified

_EDITING_TOOLS = frozenset({"bash", "edit_file", "write_file"})
_FEW_STEPS = 2
_WARNINGS: tuple[Literal["low_steps"] | Shortage, ...] = ("low_steps", "low_time", "low_tokens")


class Notices:
    """Decides which notices one agent is due, and records each. A notice's kind names its prompt."""

    def __init__(
        self, state: RunState, agent: AgentStarted, session: AgentSession, builtin_tools: Collection[str]
    ) -> None:
        self._state = state
        self._agent = agent
        self._session = session
        self._model = state.plan.model(agent.role)
        can_edit = not agent.read_only and not _EDITING_TOOLS.isdisjoint(builtin_tools)
        self._may_remind = can_edit and self._model.remind_to_edit
        self._warned: set[NoticeKind] = set()

    def ask_to_go_on(self, flaw: Flaw, has_text: bool) -> None:
        """Tell the agent why its last reply, which had no tool call, was not taken as its answer."""
        text = self._record(flaw, cap=self._last_cap(), has_text=has_text, tools=self._agent.tools)
        self._session.add_message(text, is_notice=True)

    def cut_call_error(self) -> str:
        """Return the result of a tool call that the output cap cut off."""
        return self._state.plan.prompt("agent.cut_call", cap=self._last_cap())

    def _last_cap(self) -> int:
        return self._session.lowered_cap() or self._model.max_output_tokens

    async def remind(self, used_tools: bool) -> bool:
        """Remind an editing agent that has done nothing, once in its life. Return whether it was reminded."""
        if not self._may_remind:
            return False
        changed = await self.files_changed()
        if changed is None or (changed and used_tools):
            return False
        self._may_remind = False
        self._session.add_message(self._record("reminder", used_tools=used_tools), is_notice=True)
        return True

    async def files_changed(self) -> bool | None:
        """Return whether the agent's workspace has changed, or None if it went with the agent's delegation."""
        backend = self._state.backend
        check = Acted(action="changed", workspace=self._agent.workspace, arguments=[self._agent.agent])
        try:
            done = await backend.act(check)
        except ValueError:
            return None
        await backend.stopper.check()
        return bool(done.paths)

    def warnings(self, steps_left: int, max_steps: int) -> list[str]:
        """Return a warning for each limit that has come near since the last step."""
        if not (self._model.warn_of_limits and steps_left):
            return []
        texts = []
        for kind in _WARNINGS:
            if kind in self._warned:
                continue
            if kind == "low_steps":
                left = steps_left if steps_left <= max(max_steps * LOW_SHARE, _FEW_STEPS) else None
            else:
                left = self._session.left_if_low(kind)
            if left is not None:
                self._warned.add(kind)
                texts.append(self._record(kind, left=left))
        return texts

    def _record(self, kind: NoticeKind, left: int | None = None, **values: object) -> str:
        text = self._state.plan.prompt(f"agent.{kind}", left=left, **values)
        self._state.backend.record(Notified(agent=self._agent.agent, kind=kind, text=text, left=left))
        return text
