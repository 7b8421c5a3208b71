"""The endpoints of one launch: one for each distinct model, shared by all runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.config.model import Model
from harness.config.trial_file import models_of
from harness.endpoint.apis.registry import api_for
from harness.endpoint.client import Endpoint, key_for
from harness.endpoint.connection import Connection
from harness.endpoint.rate_limit import RateLimiter
from harness.trial.load import LoadedTrial


@dataclass(frozen=True)
class Endpoints:
    by_role: dict[tuple[str, str | None], Endpoint]

    def of(self, arm: str, role: str) -> Endpoint:
        return self.by_role.get((arm, role)) or self.by_role[arm, None]

    @property
    def urls(self) -> list[str]:
        return sorted({endpoint.public_url for endpoint in self.by_role.values()})


def distinct_models(loaded: LoadedTrial) -> list[Model]:
    models = [model for arm in loaded.file.arms.values() for model in models_of(arm)]
    return [model for index, model in enumerate(models) if model not in models[:index]]


def endpoint_for(model: Model, trial_file: Path, rate_limiter: RateLimiter | None = None) -> Endpoint:
    return Endpoint(api_for(model, trial_file), key_for(model, trial_file), trial_file, rate_limiter)


def check_keys(loaded: LoadedTrial) -> None:
    """Refuse an unset key or header, or a bad proxy or CA file, before anything is spent."""
    for model in [] if loaded.file.simulation else distinct_models(loaded):
        Connection(model, key_for(model, loaded.path), loaded.path)


@asynccontextmanager
async def open_endpoints(loaded: LoadedTrial) -> AsyncIterator[Endpoints]:
    async with AsyncExitStack() as stack:
        redirect: dict[str, object] = {}
        if loaded.file.simulation:
            from harness.simulator.agents import SimulatedAgents
            from harness.simulator.server import Simulator  # a real trial need not load a web server

            simulator = stack.enter_context(Simulator(SimulatedAgents(loaded.protocol, loaded.tasks)))
            redirect = {"base_url": simulator.url, "api_key_env": None, "headers": {}, "proxy": ""}
        by_role: dict[tuple[str, str | None], Endpoint] = {}
        rate_limiters: dict[str | None, RateLimiter] = {}
        for name, arm in loaded.file.arms.items():
            own_models = [(role, table.model) for role, table in arm.roles.items() if table.model]
            for role, chosen in [(None, arm.model), *own_models]:
                model = chosen.model_copy(update=redirect)
                endpoint = next((each for each in by_role.values() if each.model == model), None)
                if endpoint is None:
                    rate_limiter = rate_limiters.setdefault(model.base_url, RateLimiter(loaded.file.limits))
                    endpoint = endpoint_for(model, loaded.path, rate_limiter)
                    await stack.enter_async_context(aclosing(endpoint))
                by_role[name, role] = endpoint
        yield Endpoints(by_role)
