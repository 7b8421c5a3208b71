"""Making an API write its requests with a lower output cap than the model's frozen one."""

from harness.endpoint.apis.anthropic import MIN_THINKING_BUDGET
from harness.endpoint.apis.base import Api, Json, count
from harness.endpoint.apis.text_tools import TextTools

_THINKING_BUDGETS = (("thinking", "budget_tokens"), ("reasoning", "max_tokens"))  # Anthropic, OpenRouter


def with_output_cap(api: Api, tokens: int) -> Api:
    """Return a new API of the same class with this cap. A user's class may put the cap in any field."""
    if isinstance(api, TextTools):
        return TextTools(with_output_cap(api.inner, tokens))
    body = _with_thinking_below(api.model.body, tokens)
    return type(api)(api.model.model_copy(update={"max_output_tokens": tokens, "body": body}))


def _with_thinking_below(body: Json, cap: int) -> Json:
    """Lower a thinking budget that reaches the cap, since the provider would refuse the request."""
    for table, field in _THINKING_BUDGETS:
        budget = count(body, table, field)
        if budget is None or budget < cap:
            continue
        if cap > MIN_THINKING_BUDGET:
            body = body | {table: body[table] | {field: max(MIN_THINKING_BUDGET, cap * 3 // 4)}}
        else:
            body = {name: value for name, value in body.items() if name != table}
    return body
