"""The output cap of a program's request, and the bound that stands in for it if there is none."""

from harness.config.model import OUTPUT_CAP_FIELDS
from harness.config.providers import WIDEST_CONTEXT_TOKENS
from harness.endpoint.apis.anthropic import Anthropic
from harness.endpoint.apis.base import Api, Json, count


def constrain_program(api: Api, body: Json, cache_key: str, longest_seen: int) -> int:
    """Hold a program's request to the frozen model, in place, and return the most output that it can cause.

    `longest_seen` is the output of the run's longest reply, which may disprove the model's supposed limit.
    """
    model = api.model
    own = min(filter(None, (count(body, name) for name in OUTPUT_CAP_FIELDS)), default=None)
    if model.cap_programs or (own is None and isinstance(api, Anthropic)):  # Messages requires a cap.
        return api.constrain(body, cache_key)
    longest = model.quirks.longest_reply_tokens
    if longest_seen > longest:
        longest = max(longest_seen, WIDEST_CONTEXT_TOKENS)
    bound = own or longest
    type(api)(model.model_copy(update={"max_output_tokens": bound})).constrain(body, cache_key)
    if own is None:
        del body[api.output_cap_field]
    return bound
