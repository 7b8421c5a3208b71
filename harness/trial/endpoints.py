"""The endpoints of one launch: one for each distinct model, shared by all runs."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.config.model import Model
from harness.config.trial_file import models_of
from harness.endpoint.apis.registry import api_for
from harness.endpoint.client import Endpoint, key_for
from harness.endpoint.connection import Route
from harness.endpoint.rate_limit import Traffic
from harness.trial.load import Definition


@dataclass(frozen=True)
class Endpoints:
    by_role: dict[tuple[str, str | None], Endpoint]

    def of(self, arm: str, role: str) -> Endpoint:
        return self.by_role.get((arm, role)) or self.by_role[arm, None]

    @property
    def urls(self) -> list[str]:
        return sorted({endpoint.public_url for endpoint in self.by_role.values()})


def distinct_models(definition: Definition) -> list[Model]:
    models = [model for arm in definition.file.arms.values() for model in models_of(arm)]
    return [model for index, model in enumerate(models) if model not in models[:index]]


def endpoint_for(model: Model, trial_file: Path, traffic: Traffic | None = None) -> Endpoint:
    return Endpoint(api_for(model, trial_file), key_for(model, trial_file), trial_file, traffic)


def check_keys(definition: Definition) -> None:
    """Refuse an unset key or header, or a bad proxy or CA file, before anything is spent."""
    for model in [] if definition.file.simulation else distinct_models(definition):
        Route(model, key_for(model, definition.path), definition.path)


@asynccontextmanager
async def open_endpoints(definition: Definition) -> AsyncIterator[Endpoints]:
    async with AsyncExitStack() as stack:
        redirect: dict[str, object] = {}
        if definition.file.simulation:
            from harness.simulator.agents import SimulatedAgents
            from harness.simulator.server import Simulator  # a real trial need not load a web server

            simulator = stack.enter_context(Simulator(SimulatedAgents(definition.protocol, definition.tasks)))
            redirect = {"base_url": simulator.url, "api_key_env": None, "headers": {}, "proxy": ""}
        by_role: dict[tuple[str, str | None], Endpoint] = {}
        traffic_at: dict[str | None, Traffic] = {}
        for name, arm in definition.file.arms.items():
            own_models = [(role, table.model) for role, table in arm.roles.items() if table.model]
            for role, chosen in [(None, arm.model), *own_models]:
                model = chosen.model_copy(update=redirect)
                endpoint = next((each for each in by_role.values() if each.model == model), None)
                if endpoint is None:
                    traffic = traffic_at.setdefault(model.base_url, Traffic(definition.file.limits))
                    endpoint = endpoint_for(model, definition.path, traffic)
                    await stack.enter_async_context(aclosing(endpoint))
                by_role[name, role] = endpoint
        yield Endpoints(by_role)
