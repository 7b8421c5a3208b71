"""The origin of an endpoint's URL, which is as far as a key or a header may be inherited."""

from typing import Any
from urllib.parse import urlsplit

_USUAL_PORTS = {"http": 80, "https": 443}


def origin_of(url: object) -> str | None:
    """Return a URL's scheme, host and port, without any user or password. Return None if it is no URL."""
    if not isinstance(url, str):
        return None
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if not parts.hostname:
        return None
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    is_usual = port in (None, _USUAL_PORTS.get(parts.scheme))
    return f"{parts.scheme}://{host}" if is_usual else f"{parts.scheme}://{host}:{port}"


def without_credentials(model: dict[str, Any]) -> dict[str, Any]:
    """Return a [model] table without its key and headers, and without its proxy if that may have a password."""
    dropped = {"api_key_env", "api_key_command", "headers"}
    proxy = str(model.get("proxy", ""))
    if "@" in proxy or "${" in proxy:
        dropped.add("proxy")
    return {key: value for key, value in model.items() if key not in dropped}
