"""Checking that a trial file would run on this machine, at the cost of one tiny call for each model."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from harness.concurrency import block_on
from harness.config.model import Model
from harness.config.providers import usual_api
from harness.endpoint.apis.base import is_object
from harness.endpoint.apis.text_calls import read_reply
from harness.endpoint.client import Endpoint, Exchange
from harness.endpoint.output_cap import with_output_cap
from harness.endpoint.pricing.prices import cost_usd
from harness.endpoint.probe import probe, tiny_output_cap
from harness.endpoint.window import Window
from harness.errors import BadInput
from harness.ledger.outcomes import Outcome
from harness.ledger.tally import Tally
from harness.sandbox.base import SandboxFault
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.text import printable_lines, some
from harness.trial.endpoints import endpoint_for
from harness.trial.load import LoadedTrial, load_trial


@dataclass(frozen=True)
class Check:
    """The result of one check. `cure` says how to fix a failure or act on a note."""

    name: str
    status: Literal["ok", "note", "failed"]
    detail: str
    cure: str = ""

    def __str__(self) -> str:
        mark = "FAILED" if self.status == "failed" else self.status
        label = f"{mark:<7}{self.name:<14}"
        line = label + printable_lines(self.detail)
        if self.cure:
            line += f"\n{'':<21}{self.cure}"
        return line


@dataclass
class Diagnosis:
    """The result of `diagnose_trial`. Printing it gives the output of `pairtrial doctor`.

    Attributes:
        checks: Each check's name, status ("ok", "note" or "failed"), detail and cure.
        calls: The number of model calls that the checks made.
        tokens: The tokens that those calls used.
        cost_usd: What those calls cost, in US dollars.
    """

    checks: list[Check] = field(default_factory=list)
    calls: int = 0
    tokens: Tally = field(default_factory=Tally)
    cost_usd: Tally = field(default_factory=Tally)

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return all(check.status != "failed" for check in self.checks)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.checks), f"spent: {self._spent()}"])

    def _spent(self) -> str:
        if not self.calls:
            return "nothing"
        tokens = f"{self.tokens.known:,} tokens"
        if self.tokens.missing:
            tokens = f"at least {tokens}"
        dollars = "cost unknown" if self.cost_usd.total is None else f"${self.cost_usd.total:.6f}"
        return f"{some(self.calls, 'call')}, {tokens}, {dollars}"


def diagnose_trial(trial_file: str | Path) -> Diagnosis:
    """Check the sandbox, and each distinct model's key, endpoint, tool calling and usage with one tiny call.

    Args:
        trial_file: The trial's TOML file.

    Returns:
        The checks and what they spent. A failed check is reported here, and does not raise.

    Raises:
        BadInput: The trial file, or a task or plug-in that it names, is invalid.
        Halted: The checks were interrupted.
    """
    loaded = load_trial(Path(trial_file))
    return block_on(lambda _: _diagnose(loaded))


async def _diagnose(loaded: LoadedTrial) -> Diagnosis:
    diagnosis = Diagnosis([await _check_sandbox(loaded)])
    if loaded.file.simulation:
        diagnosis.checks.append(Check("model", "note", "simulated: there is no endpoint to check"))
        return diagnosis
    for model in loaded.file.models:
        try:
            endpoint = endpoint_for(model, loaded.path)
        except BadInput as error:
            diagnosis.checks.append(Check("key", "failed", f"{model.name}: {error}"))
            continue
        async with aclosing(endpoint):
            exchanges = await _send_probe(endpoint)
        diagnosis.checks += _check_exchange(endpoint, exchanges[-1])
        for exchange in exchanges:
            diagnosis.calls += 1
            diagnosis.tokens += Tally.of(exchange.usage.tokens if exchange.usage else None)
            diagnosis.cost_usd += Tally.of(cost_usd(model, exchange.usage, exchange.raw_usage))
    return diagnosis


async def _send_probe(endpoint: Endpoint) -> list[Exchange]:
    """Send the probe, and again with a lower output cap for as long as an agent would. Return each attempt."""
    conversation = probe(endpoint.api)
    window = Window(endpoint.model)
    exchanges: list[Exchange] = []
    tiny: Exchange | None = None
    while True:
        last_cap = conversation.max_output_tokens
        conversation.set_output_cap(window.output_cap(conversation.likely_input_tokens))
        if exchanges and conversation.max_output_tokens >= last_cap:
            return exchanges
        exchange = await endpoint.send(conversation.request(), {})
        failure = exchange.failure
        if failure and failure.may_be_too_large and endpoint.model.fit_output_cap and tiny is None:
            # The refusal is in unknown words. If a tiny cap is served, the cap was the cause.
            tiny_api = with_output_cap(endpoint.api, tiny_output_cap(endpoint.api))
            tiny = await endpoint.send(probe(tiny_api).request(), {})
            exchanges.append(tiny)
        exchanges.append(exchange)
        if failure is None:
            return exchanges
        tiny_was_served = tiny is not None and (tiny.failure is None or tiny.failure.cause == "model")
        if failure.outcome != Outcome.CONTEXT_OVERFLOW and not (failure.may_be_too_large and tiny_was_served):
            return exchanges
        window.learn(failure.message, conversation, exchange.usage)


async def _check_sandbox(loaded: LoadedTrial) -> Check:
    """Run one command in the environment of the trial's first task."""
    task = next(iter(loaded.tasks.values()))
    try:
        sandbox = choose_sandbox(loaded.file.sandbox, list(loaded.tasks.values()))
        with open_work_area(sandbox) as work_area:
            async with work_area.shell(task, work_area.new_folder()) as shell:
                result = await shell.run("echo written > file && cat file", 60, max_bytes=600)
    except (BadInput, SandboxFault, OSError) as error:
        return Check("sandbox", "failed", str(error))
    if not result.ok:
        return Check("sandbox", "failed", f"a command failed in {sandbox.name}: {result.output}")
    if sandbox.name == "none":
        return Check("sandbox", "note", "none: agents and tests can read and change all that you can")
    return Check("sandbox", "ok", f"{sandbox.name} ran a command in the environment of {task.id}")


def _check_exchange(endpoint: Endpoint, exchange: Exchange) -> Iterator[Check]:
    """Yield the checks that follow from one model's reply to the probe."""
    model = endpoint.model
    turn = exchange.turn
    usage = exchange.usage
    description = f"{model.name} at {endpoint.public_url} ({model.api}, provider {model.provider})"
    if failure := exchange.failure:
        name, cure = _explain_failure(model, exchange)
        yield Check(name, "failed", f"{description}: {failure.message}", cure)
        return
    assert turn
    if exchange.simulated:
        description += " is simulated"
    yield Check("endpoint", "ok", description)
    key = "the token from api_key_command" if model.api_key_command else model.api_key_env
    yield Check("key", "ok", f"{key} is accepted" if key else "api_key_env is not needed")
    if any(call.name == "ready" for call in turn.tool_calls):
        yield Check("tool calling", "ok", model.tool_calling)
    elif model.tool_calling == "native" and _calls_in_text(turn.text):
        detail = f"it wrote the call as text, which the server did not parse: {turn.text[-200:]!r}"
        cure = (
            'Set tool_calling = "text" in [model], or give the server a chat template that parses its calls.'
        )
        yield Check("tool calling", "failed", detail, cure)
    else:
        cure = _TOOL_CURES[model.tool_calling]
        if turn.stop == "length" or (usage and usage.output >= model.max_output_tokens):
            cure = "It ran into max_output_tokens: raise that in [model], or choose a stronger model."
        yield Check("tool calling", "failed", f"asked to call a tool, it said {turn.text[:200]!r}", cure)
    if usage:
        yield Check("usage", "ok", f"{usage.input:,} tokens in, {usage.output:,} out")
    else:
        cure = "Try stream = false in [model]." if model.stream else "Use a server that reports usage."
        yield Check("usage", "failed", "the reply had none, so every total would be unknown", cure)
    if cost_usd(model.model_copy(update={"price": None}), usage, exchange.raw_usage) is not None:
        yield Check("price", "ok", "the provider states each call's charge")
    elif price := model.price:
        rates = f"${price.input:g} in, ${price.output:g} out per million tokens"
        yield Check("price", "ok", f"{rates} ({price.source or 'from the trial file'})")
    else:
        cure = "To get dollars, add price = { input = …, output = … } to [model], per million tokens."
        yield Check("price", "note", "none is known, so dollars will be unknown", cure)
    if not model.cache_apart:
        yield Check(
            "prompt cache", "note", "not known to be kept apart, so one arm may warm it for the other"
        )


_TOOL_CURES = {
    "native": "Switch tool calling on at the server (vLLM: --enable-auto-tool-choice; llama.cpp: --jinja), "
    'or set tool_calling = "text" in [model].',
    "text": "The model does not follow the text format for tools. Choose a stronger one.",
}


def _calls_in_text(text: str) -> bool:
    """Return whether text mode would find the probe's call in this reply."""
    calls = read_reply(text, may_end_in_thinking=False).calls
    return any(call.name == "ready" and is_object(call.arguments) for call in calls)


def _cure_for_refused_tools(model: Model, message: str) -> str:
    """Return advice for an endpoint that answers a request with tools with an error about them."""
    if model.api == "openai-chat" and (model.provider in ("openai", "azure") or "/responses" in message):
        cure = 'This model takes tools in the Responses API: set api = "openai-responses" in [model]'
        if model.provider == "azure" and usual_api(model.base_url or "") != "openai-responses":
            return f"{cure}, with a base_url that ends in /openai/v1."
        return f"{cure}."
    return _TOOL_CURES["native"]


def _explain_failure(model: Model, exchange: Exchange) -> tuple[str, str]:
    """Return the name of the check that a failed call counts against, and advice on fixing it."""
    failure = exchange.failure
    assert failure
    match exchange.status:
        case None if failure.message.startswith("api_key_command"):
            return "key", ""
        case None:
            return "endpoint", "Check that the server is up, and [model] base_url, proxy and ca_file."
        case 401 | 403 if model.api_key_command:
            return (
                "key",
                "Check that api_key_command prints a token for this endpoint, and its account's rights.",
            )
        case 401 | 403 if model.api_key_env:
            return "key", f"Set {model.api_key_env} to a key that may use this model."
        case 401 | 403:
            return "key", 'Name the variable that holds your key: api_key_env = "MY_KEY" in [model].'
        case 400 | 404 if model.api == "openai-chat" and "v1/responses" in failure.message:
            return "tool calling", _cure_for_refused_tools(model, failure.message)
        case 301 | 302 | 307 | 308 | 404 | 405:
            return "endpoint", "Check [model] name, api and base_url, which usually ends in /v1."
        case _ if failure.remedy == "halt":
            return "key", "Check the key, and the account's credit and spending limits."
        case _ if failure.outcome == Outcome.CONTEXT_OVERFLOW:
            return "endpoint", "Lower [model] max_output_tokens, or give the server a longer context."
        case _ if "tool" in failure.message.lower() and model.tool_calling == "native":
            return "tool calling", _cure_for_refused_tools(model, failure.message)
        case _ if failure.rejected:
            return "endpoint", "Check [model] provider, max_output_tokens, temperature and body."
        case 200:
            return "endpoint", "Check that base_url is the API's, and that it speaks [model] api."
        case _:
            return "endpoint", "The endpoint is busy or down. Try again later."
