"""What an agent learns of its window from each provider's words, and from the price list."""

import json
from pathlib import Path

import pytest

from harness.config.model import Model
from harness.endpoint.apis.registry import api_for
from harness.endpoint.conversation import Conversation
from harness.endpoint.pricing.prices import with_frozen_window
from harness.endpoint.window import Window

MODEL = Model(name="m", max_output_tokens=32_000, fit_output_cap=True, compaction=True)


def after(refusal):
    conversation = Conversation(api_for(MODEL, Path()), "", [], "")
    window = Window(MODEL)
    window.learn(f"HTTP 400: {json.dumps({'error': {'message': refusal}})}", conversation, None)
    return window


@pytest.mark.parametrize(
    "refusal",
    [
        "This model's maximum context length is 32768 tokens. However, you requested 33492 tokens",
        "'max_tokens' or 'max_completion_tokens' is too large: 32000. This model's maximum context length is "
        "32768 tokens and your request has 17108 input tokens (32000 > 32768 - 17108).",
        "max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=32768.",
        "input length and `max_tokens` exceed context limit: 17108 + 32000 > 32768, decrease input length",
        "prompt is too long: 40000 tokens > 32768 maximum",
        "The input (40000 tokens) is longer than the model's context length (32768 tokens).",
        "The input token count (40000) exceeds the maximum number of tokens allowed (32768).",
        "request (40000 tokens) exceeds the available context size (32768 tokens), try increasing it",
        "Input tokens exceed the configured limit of 32,768 tokens.",
    ],
)
def test_a_stated_window_is_learnt(refusal):
    window = after(refusal)
    assert window.tokens == 32_768
    assert 12_000 < window.output_cap(17_108) < 32_768 - 17_108


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens, whereas you provided",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for claude",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "Range of max_tokens should be [1, 8192]",
        "`max_completion_tokens` must be less than or equal to `8192`, which is less than the `context_window`",
    ],
)
def test_a_models_own_largest_cap_is_learnt_and_says_nothing_of_the_window(refusal):
    window = after(refusal)
    assert (window.output_cap(100), window.tokens) == (8192, None)


def test_a_cap_that_is_refused_without_a_figure_is_halved():
    window = after("max_tokens is too large")
    assert (window.output_cap(100), window.tokens) == (16_000, None)


def test_the_listed_window_is_frozen_unless_the_trial_gives_one_or_has_frozen_another():
    listed = Model(name="gpt-4o", base_url="https://api.openai.com/v1", compaction=True)
    assert with_frozen_window(listed).context_tokens == 128_000
    assert with_frozen_window(listed, frozen=listed).context_tokens is None
    assert with_frozen_window(listed.model_copy(update={"context_tokens": 9})).context_tokens == 9
    assert with_frozen_window(listed.model_copy(update={"compaction": False})).context_tokens is None
