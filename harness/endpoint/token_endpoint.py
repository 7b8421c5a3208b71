"""An endpoint whose key is a token that expires."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.config.providers import PROVIDERS
from harness.endpoint.apis.base import Api
from harness.endpoint.client import Endpoint, Exchange, Relay
from harness.endpoint.failures import Failure
from harness.endpoint.key_command import KeyCommandFailed, TokenSource
from harness.endpoint.rate_limit import RateLimiter
from harness.ledger.run_events import Usage

_REFUSALS = (401, 403)
RETRY_SECONDS = 0.01


class TokenEndpoint(Endpoint):
    """Sends each request with the current token. A refused token is renewed once before the trial halts."""

    def __init__(
        self, api: Api, tokens: TokenSource, trial_file: Path, rate_limiter: RateLimiter | None = None
    ) -> None:
        super().__init__(api, None, trial_file, rate_limiter)
        self.tokens = tokens
        self._unproven: str | None = None
        """The token that replaced a refused one, until the endpoint has accepted it."""

    async def send(
        self,
        content: bytes,
        headers: Mapping[str, str],
        *,
        api: Api | None = None,
        relay: Relay | None = None,
    ) -> Exchange:
        """Send a request once. After a renewal the meter sends it again, so that each attempt has its record."""
        try:
            token = await self.tokens.token()
        except KeyCommandFailed as error:
            return Exchange(usage=Usage(input=0, output=0), failure=Failure(str(error), "halt", free=True))
        self._connection.add_token(token)
        with_token = {**headers, **self._credentials(api or self.api, token)}
        exchange = await super().send(content, with_token, api=api, relay=relay)
        if exchange.status in _REFUSALS and exchange.failure and exchange.failure.remedy == "halt":
            exchange.failure = await self._after_refusal(token, exchange.failure)
        elif exchange.status and token == self._unproven:
            self._unproven = None
        return exchange

    def _credentials(self, api: Api, token: str) -> dict[str, str]:
        """Return a bearer token's header, unless the trial file or a user's API names another."""
        header = self.model.quirks.key_header
        # Azure's `api-key` and Messages' `x-api-key` are for keys. The SDKs send tokens as bearers there too.
        if header and header != PROVIDERS[self.model.provider].quirks.key_header:
            return {header: token}
        if api is self.api and ":" in self.model.api:
            return api.headers(token)
        return {"Authorization": f"Bearer {token}"}

    async def _after_refusal(self, token: str, failure: Failure) -> Failure:
        """Return the failure as one to retry if there is a new token to try, and otherwise say why not."""
        if token == self._unproven:
            return replace(
                failure, message=f"it refuses a new token from api_key_command too: {failure.message}"
            )
        try:
            renewed = await self.tokens.token(refused=token)
        except KeyCommandFailed as error:
            return replace(failure, message=f"{failure.message}; then {error}")
        if renewed == token:
            return replace(
                failure, message=f"api_key_command gave the refused token again: {failure.message}"
            )
        self._unproven = renewed
        return replace(failure, remedy="retry", cause="endpoint", retry_after_seconds=RETRY_SECONDS)
