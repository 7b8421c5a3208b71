"""What one agent knows of its model's context window, and the output cap that fits in it."""

import re

from harness.config.model import Model
from harness.endpoint.conversation import Conversation
from harness.ledger.run_events import Usage

SMALLEST_CAP = 256
_CAP_STEPS = 16
"""A lowered cap is a multiple of this fraction of the window, so that it seldom changes."""
_SLACK_TOKENS = 4
"""A server may stop this far from its window's end."""

_N = r"(\d{1,3}(?:,\d{3}){1,3}|\d{3,9})"
_CAP_NAME = r"max_?(?:completion_|output_|new_)?tokens"


def _patterns(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


_STATED_WINDOW = _patterns(
    rf"context (?:length|window|size)(?: is| of)?(?: only)? \(?{_N}",  # OpenAI, vLLM, SGLang, llama.cpp
    rf"exceed context limit: \d+ \+ \d+ \S+ {_N}",  # Anthropic, whose ">" may be escaped
    rf"tokens \S+ {_N} maximum",  # Anthropic
    rf"(?:maximum model length of|max_model_len\W{{1,3}}(?:max_total_tokens=)?) ?{_N}",  # vLLM
    rf"n_ctx\W{{1,4}}{_N}",  # llama.cpp
    rf"tokens allowed \(?{_N}",  # Gemini
    rf"configured limit of {_N}",  # OpenAI
    rf"`inputs` tokens \+ `max_new_tokens` must be \S+ {_N}",  # Text Generation Inference
)
_STATED_CAP = _patterns(
    rf"supports at most {_N} (?:completion|output) tokens",  # OpenAI
    rf"{_N}, which is the maximum allowed number of output tokens",  # Anthropic
    rf"range of {_CAP_NAME} (?:is|should be) \[\d+, ?{_N}\]",  # DeepSeek, Alibaba
    rf"{_CAP_NAME}.{{0,80}}?(?:less than or equal to|expected a value \S+|at most|model limit of) `?{_N}",
)
_ABOUT_THE_CAP = re.compile(
    rf"{_CAP_NAME}.{{0,40}}(?:too large|too high|above|exceeds the model)", re.IGNORECASE
)
_ABOUT_THE_INPUT = re.compile("context|input|prompt", re.IGNORECASE)


class Window:
    """Starts from the frozen settings, and learns from each refusal and each cut reply.

    Each agent has its own, so that what one run learns never helps another.

    Attributes:
        tokens: The most that input and output may have together, or None if that is unknown.
    """

    def __init__(self, model: Model) -> None:
        self.tokens = model.context_tokens
        self._frozen_cap = model.max_output_tokens
        self._largest_cap = model.max_output_tokens
        self._fits_cap = model.fit_output_cap
        self._last_early_cut: Usage | None = None

    @property
    def full_at(self) -> int | None:
        """The input at which the window counts as full, because too little is left for a reply."""
        if self.tokens is None:
            return None
        for_reply = min(self._largest_cap, self.tokens // (4 if self._fits_cap else 2))
        return self.tokens - max(for_reply, self.tokens // 10)

    def output_cap(self, input_tokens: int) -> int:
        """Return the largest cap that fits after an input of about this size."""
        if not self._fits_cap:
            return self._frozen_cap
        if self.tokens is None:
            return self._largest_cap
        room = _room_after(input_tokens, self.tokens)
        if room >= self._largest_cap:
            return self._largest_cap
        step = max(1, min(self.tokens // _CAP_STEPS, self._largest_cap // 4))
        return min(self._largest_cap, max(SMALLEST_CAP, room - room % step))

    def crowds_out_a_reply(self, input_tokens: int) -> bool:
        """Return whether an input takes most of the window, and leaves less room than the cap allows."""
        if self.tokens is None:
            return False
        return 2 * input_tokens > self.tokens and _room_after(input_tokens, self.tokens) < self._largest_cap

    def learn_from_cut(self, usage: Usage, cap: int) -> None:
        """Take in a reply that was cut. Servers such as llama.cpp's end one where their window does.

        One cut below the cap proves nothing, since others lower a cap in silence. Two replies of different
        lengths that end at the same total do.
        """
        if usage.output >= cap:
            return
        last, self._last_early_cut = self._last_early_cut, usage
        if last and abs(last.tokens - usage.tokens) <= _SLACK_TOKENS < last.output - usage.output:
            self._narrow_to(usage.tokens)

    def learn(self, refusal: str, refused: Conversation, usage: Usage | None) -> None:
        """Take in that the endpoint refused a conversation as too long, with this message and usage."""
        cap = refused.max_output_tokens
        window = _first_number(_STATED_WINDOW, refusal)
        largest_cap = _first_number(_STATED_CAP, refusal)
        if window is None and usage and usage.output:  # The window ended in the middle of the reply.
            window = usage.tokens
        if largest_cap and largest_cap < cap:
            self._largest_cap = largest_cap
        elif window:
            window = self._narrow_to(window)
            if refused.likely_input_tokens + cap <= window:  # It seemed to fit, so the estimate was low.
                refused.expect_at_least(window - cap * 3 // 4)
        elif _ABOUT_THE_CAP.search(refusal) and not _ABOUT_THE_INPUT.search(refusal):
            self._largest_cap = min(cap, max(SMALLEST_CAP, cap // 2))
        else:
            # The message does not say whether the cap counts, so the guess closes in from above.
            self._narrow_to(refused.likely_input_tokens + cap * 3 // 4)

    def _narrow_to(self, tokens: int) -> int:
        """Take the window to be at most this large, and return its size."""
        self.tokens = min(tokens, self.tokens or tokens)
        return self.tokens


def _room_after(input_tokens: int, window: int) -> int:
    """Return what an input leaves of a window, less a margin for an error in its estimate."""
    return window - window // 64 - input_tokens


def _first_number(patterns: list[re.Pattern[str]], text: str) -> int | None:
    found = next(filter(None, (pattern.search(text) for pattern in patterns)), None)
    return int(found[1].replace(",", "")) if found else None
