"""The endpoints of one launch: one for each distinct model, shared by all runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.config.model import Model
from harness.config.tables import models_by_role
from harness.config.trial_file import TrialFile
from harness.endpoint.apis.registry import api_for
from harness.endpoint.client import Endpoint, key_for
from harness.endpoint.connection import Connection
from harness.endpoint.key_command import KeyCommand, KeyCommandFailed, TokenSource, run_key_command
from harness.endpoint.rate_limit import RateLimiter
from harness.endpoint.token_endpoint import TokenEndpoint
from harness.errors import BadInput
from harness.trial.load import LoadedTrial


@dataclass(frozen=True)
class Endpoints:
    """The endpoint for each arm and role. The role None stands for the arm's own model."""

    by_role: dict[tuple[str, str | None], Endpoint]

    def of(self, arm: str, role: str) -> Endpoint:
        return self.by_role.get((arm, role)) or self.by_role[arm, None]

    @property
    def urls(self) -> list[str]:
        return sorted({endpoint.public_url for endpoint in self.by_role.values()})


def endpoint_for(model: Model, trial_file: Path, rate_limiter: RateLimiter | None = None) -> Endpoint:
    """Build a model's endpoint. The caller must close it."""
    api = api_for(model, trial_file)
    if model.api_key_command:
        return TokenEndpoint(api, KeyCommand(model, trial_file.parent), trial_file, rate_limiter)
    return Endpoint(api, key_for(model, trial_file), trial_file, rate_limiter)


def check_keys(loaded: LoadedTrial) -> None:
    """Refuse a missing key, token or header, or a bad proxy or CA file, before anything is spent."""
    if loaded.file.simulation:
        return
    for model in loaded.file.models:
        Connection(model, key_for(model, loaded.path), loaded.path)  # The constructor does the checking.
    for command in dict.fromkeys(filter(None, (model.api_key_command for model in loaded.file.models))):
        try:
            run_key_command(command, loaded.path.parent)
        except KeyCommandFailed as error:
            raise BadInput(f"{loaded.path}: [model] {error}.") from None


def redirect_to_simulator(file: TrialFile, url: str) -> TrialFile:
    """Return a copy whose models are all reached at `url`, without any key, header or proxy."""
    connection: dict[str, object] = {
        "base_url": url,
        "api_key_env": None,
        "api_key_command": None,
        "headers": {},
        "proxy": "",
    }
    return file.map_models(lambda model: model.model_copy(update=connection))


@asynccontextmanager
async def open_endpoints(loaded: LoadedTrial) -> AsyncIterator[Endpoints]:
    """Open the trial's endpoints, and the simulator if it has one. Models at one URL share a rate limiter."""
    async with AsyncExitStack() as stack:
        file = loaded.file
        if file.simulation:
            # Imported here because an HTTP server is slow to load, and most trials need none.
            from harness.simulator.agents import SimulatedAgents
            from harness.simulator.server import Simulator

            simulator = stack.enter_context(Simulator(SimulatedAgents(loaded.protocol, loaded.tasks)))
            file = redirect_to_simulator(file, simulator.url)

        models = file.models
        endpoints = []
        rate_limiters: dict[str | None, RateLimiter] = {}
        tokens: dict[tuple[str | None, float], TokenSource] = {}
        for model in models:
            rate_limiter = rate_limiters.setdefault(model.base_url, RateLimiter(file.limits))
            endpoint = endpoint_for(model, loaded.path, rate_limiter)
            await stack.enter_async_context(aclosing(endpoint))
            if isinstance(endpoint, TokenEndpoint):  # Models with one command share its token.
                command = model.api_key_command, model.api_key_refresh_seconds
                endpoint.tokens = tokens.setdefault(command, endpoint.tokens)
            endpoints.append(endpoint)

        by_role = {}
        for name, arm in file.arms.items():
            for role, model in models_by_role(arm.model, arm.roles).items():
                by_role[name, role] = endpoints[models.index(model)]
        yield Endpoints(by_role)
