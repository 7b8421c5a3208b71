"""How a model is reached: its key, headers, proxy and certificates. None of this is ever stored."""

import ipaddress
import os
import re
import ssl
import urllib.request
from collections import deque
from pathlib import Path
from urllib.parse import quote

import httpx

from harness.config.model import Model
from harness.errors import BadInput

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NAMES_A_SECRET = re.compile("key|auth|token|secret|sig|cookie", re.IGNORECASE)
TOKENS_KEPT = 32
"""How many tokens are redacted, the latest first. No call is in flight for as many renewals."""


class Connection:
    """A model's URL, headers, proxy and certificates, validated. It also redacts the secrets among them."""

    def __init__(self, model: Model, key: str | None, trial_file: Path) -> None:
        self._where = f"{trial_file}: [model]"
        self._secrets = {key or ""}
        try:
            self._base = httpx.URL(model.base_url or "")
        except httpx.InvalidURL as error:
            raise BadInput(f"{self._where} base_url is not a URL: {error}. Mend it.") from None
        self.public_url = str(self._base.copy_with(userinfo=b"", query=None, fragment=None))
        self.headers = {name.lower(): self._expand(value, "headers") for name, value in model.headers.items()}
        self.proxy = self._proxy(model.proxy)
        self.verify = self._ssl_context(model.ca_file, trial_file.parent)
        self._add_inline_secrets()
        self._tokens: deque[str] = deque(maxlen=TOKENS_KEPT)
        self._hidden = _echoes_of(self._secrets)

    def add_token(self, token: str) -> None:
        """Redact a token from `api_key_command` from now on."""
        if token not in self._tokens:
            self._tokens.append(token)
            self._hidden = _echoes_of({*self._secrets, *self._tokens})

    def url(self, path: str) -> httpx.URL:
        return self._base.copy_with(path=self._base.path.rstrip("/") + path)

    def redact(self, data: bytes, shortest: int = 4) -> bytes:
        """Return `data` without the secrets. One shorter than `shortest` is kept, as it may be a plain word."""
        for secret in self._hidden:
            if len(secret) >= shortest:
                data = data.replace(secret, b"[key]")
        return data

    def _add_inline_secrets(self) -> None:
        """Collect the secrets that are written out in the headers, the URL or the proxy's URL."""
        for name, value in [*self.headers.items(), *self._base.params.multi_items()]:
            if _NAMES_A_SECRET.search(name):
                self._secrets.add(value.split(" ")[-1])  # without a scheme such as "Bearer"
        self._secrets.add(self._base.password)
        if self.proxy and self.proxy.auth:
            self._secrets.add(self.proxy.auth[1])

    def _expand(self, text: str, setting: str) -> str:
        """Replace each ${NAME} with that environment variable, and treat its value as a secret."""

        def value(match: re.Match[str]) -> str:
            secret = read_variable(match[1], f"{self._where} {setting}")
            self._secrets.add(secret)
            return secret

        if not (text.isascii() and text.isprintable()):
            raise BadInput(f"{self._where} {setting} holds a character that HTTP cannot carry. Use ASCII.")
        return _VARIABLE.sub(value, text)

    def _proxy(self, chosen: str | None) -> httpx.Proxy | None:
        url = _proxy_from_environment(self._base) if chosen is None else self._expand(chosen, "proxy")
        if not url:
            return None
        try:
            proxy = httpx.Proxy(url if "://" in url else f"http://{url}")
        except (ValueError, httpx.InvalidURL):
            proxy = None
        if proxy is None or proxy.url.scheme not in ("http", "https") or not proxy.url.host:
            origin = "the environment's proxy" if chosen is None else "proxy"
            raise BadInput(
                f'{self._where}: {origin} is not an HTTP proxy. Set proxy = "http://HOST:PORT", or "" for none.'
            )
        return proxy

    def _ssl_context(self, ca_file: str | None, folder: Path) -> ssl.SSLContext | bool:
        if self._base.scheme == "http" and not (ca_file or self.proxy):
            return False  # there is nothing to verify, and loading the CA certificates is slow
        file = folder / Path(ca_file).expanduser() if ca_file else None
        try:
            context = httpx.create_ssl_context()
            if file:
                context.load_verify_locations(file)
        except OSError as error:
            origin = f"ca_file {file}" if file else "SSL_CERT_FILE"
            raise BadInput(
                f"{self._where}: {origin} cannot be read: {error.strerror}. Give a PEM file."
            ) from None
        return context


def _echoes_of(secrets: set[str]) -> list[bytes]:
    """Return each secret as it is, JSON-escaped and URL-encoded, the longest first."""
    forms = {form for secret in secrets for form in (secret, secret.replace("/", "\\/"), quote(secret, ""))}
    return sorted((form.encode() for form in forms), key=len, reverse=True)


def read_variable(name: str, where: str) -> str:
    """Return an environment variable that holds a key, or raise BadInput. `where` is the setting that names it."""
    value = os.environ.get(name, "").strip()
    if not value:
        raise BadInput(f"{where} names {name}, which is not set. Set it: export {name}=...")
    if not (value.isascii() and value.isprintable()):
        raise BadInput(f"{where} names {name}, which holds characters that no key has. Set it again.")
    return value


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def _proxy_from_environment(url: httpx.URL) -> str | None:
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    return proxies.get(url.scheme) or proxies.get("all")
