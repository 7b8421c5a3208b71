"""Keeping one agent's requests inside its model's context window, by a lower output cap and by compaction."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from harness.agents.run_plan import RunPlan
from harness.config.model import Model
from harness.endpoint.client import Endpoint, Exchange
from harness.endpoint.compaction import LEAST_FOR_SUMMARY, Selection, rebuild, select
from harness.endpoint.conversation import BYTES_PER_TOKEN, Conversation
from harness.endpoint.excerpts import shortened, written_out
from harness.endpoint.window import Window
from harness.ledger.flaws import without_thinking
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import AgentStarted, Compacted, RunEvent
from harness.runtime.request import Request, cache_key, label_headers

MAX_COMPACTIONS_PER_STEP = 4
MAX_SUMMARIES = 2
"""The paid tries at one summary. After them, excerpts of the history stand in for it."""
MAX_REFUSED_SUMMARIES = 6
_BYTES_PER_WORD = 12
"""This is about twice the usual, so that a summary which runs over still fits."""


@dataclass(frozen=True)
class _Summary:
    """What stands for the dropped part of a history. `Compacted.source` explains the sources."""

    text: str
    source: Literal["model", "excerpts", "unchanged"]


class AgentContext:
    """Sends one agent's conversation to its model, and makes room when the window needs it."""

    def __init__(
        self,
        conversation: Conversation,
        agent: AgentStarted,
        endpoint: Endpoint,
        plan: RunPlan,
        call: Callable[[Request], Awaitable[Exchange]],
        record: Callable[[RunEvent], None],
    ) -> None:
        self._conversation = conversation
        self._agent = agent
        self._endpoint = endpoint
        self._plan = plan
        self._call = call
        self._record = record
        self._headers = label_headers(plan.key, agent)
        self._window = Window(endpoint.model)
        self._summary = ""
        self._last_reply_was_lost = False
        """Whether it was cut and left nothing to go on from, so that it must be written again whole."""

    async def call(self) -> Exchange:
        """Return the next reply or failure. An overflow is returned only if nothing more can be given up.

        The loop ends because each further request has a lower cap, or follows one of a few compactions.
        """
        conversation = self._conversation
        compactions = 0
        refusal: Exchange | None = None
        while True:
            last_cap = conversation.max_output_tokens
            self._fit_cap(conversation)
            # A refusal stands unless the cap could be lowered.
            stuck = refusal if conversation.max_output_tokens >= last_cap else None
            if selection := self._selection(compactions, forced=stuck is not None):
                await self._compact(selection, "overflow" if refusal else "nearly_full")
                compactions += 1
                self._fit_cap(conversation)
            elif stuck:
                return stuck
            exchange = await self._send(conversation)
            if not _overflowed(exchange):
                self._note_reply(exchange)
                return exchange
            refusal = exchange

    def _note_reply(self, exchange: Exchange) -> None:
        turn = exchange.turn
        self._last_reply_was_lost = False
        if turn and turn.stop == "length":
            self._last_reply_was_lost = bool(turn.tool_calls) or not without_thinking(turn.text).strip()
            if exchange.usage:
                self._window.learn_from_cut(exchange.usage, self._conversation.max_output_tokens)

    def _fit_cap(self, conversation: Conversation, aside: str = "") -> None:
        input_tokens = conversation.likely_input_tokens + len(aside) // BYTES_PER_TOKEN
        conversation.set_output_cap(self._window.output_cap(input_tokens))

    async def _send(
        self, conversation: Conversation, aside: str = "", *, compaction: bool = False
    ) -> Exchange:
        content = conversation.request(aside)
        request = Request(
            agent=self._agent,
            endpoint=self._endpoint,
            content=content,
            headers=self._headers | {"X-Pairtrial-Purpose": "compaction"} if compaction else self._headers,
            max_input_tokens=conversation.max_input_tokens + len(content) - conversation.size,
            max_output_tokens=conversation.max_output_tokens,
            compaction=compaction,
        )
        exchange = await self._call(request)
        if exchange.failure and _overflowed(exchange):
            self._window.learn(exchange.failure.message, conversation, exchange.usage)
        return exchange

    def _selection(self, compactions: int, *, forced: bool) -> Selection | None:
        """Return what a compaction would keep, or None if none is due or it would free too little."""
        conversation = self._conversation
        full_at = self._window.full_at
        if not self._endpoint.model.compaction or full_at is None or compactions >= MAX_COMPACTIONS_PER_STEP:
            return None
        input_tokens = conversation.likely_input_tokens
        needs_room = self._last_reply_was_lost and self._window.crowds_out_a_reply(input_tokens)
        if not (forced or needs_room or input_tokens >= full_at):
            return None
        size = conversation.size - conversation.fixed_size
        # The room halves each time that a compacted history is refused too.
        room = min(size, self._bytes_for(full_at) - conversation.fixed_size) // 2**compactions
        selection = select(conversation, room)
        if selection.summary_size < LEAST_FOR_SUMMARY:  # The agent would forget its work and start again.
            return None
        # Without this, a task that nearly fills the window would cost a summary at every step.
        worthwhile = size if forced else size * 4 // 5
        return selection if selection.size < worthwhile else None

    def _bytes_for(self, tokens: int) -> int:
        """Return the bytes that this many tokens hold, in text like this conversation's."""
        conversation = self._conversation
        return int(tokens * min(4, conversation.size / max(1, conversation.likely_input_tokens)))

    async def _compact(self, selection: Selection, cause: Literal["nearly_full", "overflow"]) -> None:
        conversation = self._conversation
        self._last_reply_was_lost = False
        tokens_before = conversation.likely_input_tokens
        summary = await self._summarise(selection, overflowed=cause == "overflow")
        self._summary = shortened(summary.text, selection.summary_size)
        opening = self._plan.prompt(
            "agent.compacted",
            earlier=[message.text for message in selection.earlier],
            summary=self._summary,
            unanswered=[message.text for message in selection.unanswered],
            steps_follow=bool(selection.latest),
        )
        rebuild(conversation, selection, opening, self._plan.prompt("agent.after_compaction"))
        steps = selection.steps
        self._record(
            Compacted(
                agent=self._agent.agent,
                cause=cause,
                window_tokens=self._window.tokens,
                tokens_before=tokens_before,
                tokens_after=conversation.likely_input_tokens,
                summary=self._summary,
                source=summary.source,
                kept_messages=selection.kept_messages,
                dropped_messages=selection.dropped_messages,
                kept_steps=len(steps),
                dropped_steps=selection.dropped_steps,
                shortened_results=sum(step.shortened_results for step in steps),
                dropped_reasoning=any(step.lost_reasoning for step in steps),
            )
        )

    async def _summarise(self, selection: Selection, *, overflowed: bool) -> _Summary:
        """Ask the model for a summary. If it gives no whole one, use excerpts, so that the work is not lost."""
        if not (selection.dropped_steps or selection.dropped_messages):
            return _Summary(self._summary, "unchanged")
        request = self._plan.prompt(
            "agent.summarise", words=max(20, selection.summary_size // _BYTES_PER_WORD)
        )
        in_place = not overflowed and self._can_ask_in_place(request, selection)
        most_bytes = self._conversation.size
        unfinished = ""
        paid = refused = 0
        while paid < MAX_SUMMARIES and refused < MAX_REFUSED_SUMMARIES:
            if in_place:
                conversation = self._conversation
                aside = request
            else:
                conversation = self._written_out(request, selection, most_bytes)
                aside = ""
            self._fit_cap(conversation, aside)
            exchange = await self._send(conversation, aside, compaction=True)
            in_place = False
            if _overflowed(exchange):
                refused += 1
                most_bytes = conversation.size * 2 // 3
                continue
            paid += 1
            turn = exchange.turn
            if turn is None or exchange.failure or turn.tool_calls or turn.stop == "refused":
                continue
            text = turn.text.rpartition("</think>")[2].strip()
            if text and turn.stop == "done":
                return _Summary(text, "model")
            unfinished = text or unfinished
        notes = shortened("\n\n".join(filter(None, (self._summary, unfinished))), selection.summary_size // 2)
        excerpts = written_out(selection.older, selection.summary_size - len(notes) - 2)
        return _Summary(f"{notes}\n\n{excerpts}".strip(), "excerpts")

    def _can_ask_in_place(self, request: str, selection: Selection) -> bool:
        """Return whether the request can follow the history itself, which the provider has in its cache."""
        assert self._window.tokens is not None
        needed = (len(request) + selection.summary_size // 2) // BYTES_PER_TOKEN
        fits = self._conversation.likely_input_tokens + needed < self._window.tokens
        return fits and _takes_a_message_after_results(self._endpoint.model)

    def _written_out(self, request: str, selection: Selection, most_bytes: int) -> Conversation:
        """Return a new conversation without tools, whose one message holds as much of the history as fits."""
        assert self._window.full_at is not None
        system = self._plan.prompt("agent.summariser")
        conversation = Conversation(self._endpoint.api, system, (), cache_key(self._plan.key))
        room = min(most_bytes, self._bytes_for(self._window.full_at)) - conversation.size - len(request)
        history = written_out(selection.older, room - len(self._summary))
        conversation.add_user(
            self._plan.prompt("agent.history", summary=self._summary, history=history, request=request)
        )
        return conversation


def _overflowed(exchange: Exchange) -> bool:
    return exchange.failure is not None and exchange.failure.outcome == Outcome.CONTEXT_OVERFLOW


def _takes_a_message_after_results(model: Model) -> bool:
    """Mistral, and the chat templates of some open models, refuse a user message that follows tool results."""
    if model.provider == "openrouter":
        return model.name.startswith(("anthropic/", "openai/", "google/gemini", "deepseek/"))
    hosted = model.provider in ("openai", "azure", "anthropic", "gemini", "deepseek")
    return hosted or model.api in ("anthropic", "openai-responses")
