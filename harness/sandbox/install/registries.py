"""Collects the user's settings for package registries, and the credentials among them."""

import contextlib
import netrc
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from harness.sandbox.install.cargo import CargoSettings
from harness.sandbox.packages import without_passwords
from harness.sandbox.toolchains import is_too_wide

# Only these of the user's variables are passed on, so a model's key never is. Nor is a token for publishing.
_VARIABLE = re.compile(
    r"""(?!\w*(PUBLISH|PYPI_TOKEN)|CARGO_REGISTRY_TOKEN)(
        (PIP|UV|POETRY|NPM|PNPM|YARN|COREPACK|CARGO)_\w*(
            INDEX|REGISTR|REPOSITORIES|FIND_LINKS|CONSTRAINT|TRUSTED|INSECURE|CERT|CAFILE|CAINFO|TLS|SSL|PROXY
            |TIMEOUT|RETR|AUTH|TOKEN|PASSWORD|HTTP_BASIC|CONFIG_FILE|USERCONFIG|OFFLINE|EXCLUDE_NEWER|NODEDIR
        )\w*
        | (HTTPS?|ALL|NO)_PROXY | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | GIT_SSL_CAINFO
        | NODE_(EXTRA_CA_CERTS|AUTH_TOKEN) | GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE|VCS)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_HOME_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pip/pip.conf")
_CONFIG_FILES = ("pip/pip.conf", "uv/uv.toml", "pypoetry/config.toml", "pypoetry/auth.toml", "pnpm/rc")
_SYSTEM_FILES = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml")
_FILE_VARIABLE = re.compile(r"\w+_(CONFIG_FILE|USERCONFIG)", re.IGNORECASE)
GLOBAL_NPMRC = ".global-npmrc"
"""The copy of npm's global settings, in the home folder. npm looks for the original under its prefix."""

# A setting's value may go on in indented lines.
_SETTING = re.compile(r"^[ \t]*([^\s=#;]+?)[ \t]*(?:=|: )(.*(?:\n[ \t]+[^\s=]+$)*)", re.MULTILINE)
_NAMES_A_PATH = re.compile(
    r"cert|ca_?(file|bundle|info)|keyfile|links|index|constraint|config_?file|userconfig"
    r"|^(goproxy|directory|(local-)?registry|git)$",
    re.IGNORECASE,
)
_PATH = re.compile(r"""(?:^|(?<=[\s"',\[])|(?<=file://))/[^\s"',|\]]+""")
_NAMES_A_SECRET = re.compile(r"token|password|_auth$|authident", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)([^/\s@]+)@")
_MIN_TOKEN_LENGTH = 12
_REFERENCE = re.compile(r"\$\{(\w+)[^}]*\}")


@dataclass(frozen=True)
class RegistrySettings:
    """What an install command needs of the host in order to reach the user's registries."""

    variables: dict[str, str]
    home_files: dict[str, str]
    """The text of each file to put in the home folder, by its path there."""
    shown: list[Path]
    """The system's settings, and the certificates and local indexes that any setting names."""
    secrets: list[str]
    """The credentials, longest first."""

    @classmethod
    def of_user(cls, cargo: CargoSettings) -> Self:
        """Read the other tools' settings from the host. This blocks."""
        saved = {name: value for name, value in _saved_by_go().items() if not os.environ.get(name)}
        variables = {name: value for name, value in (os.environ | saved).items() if _VARIABLE.fullmatch(name)}
        home_files = _home_files() | cargo.home_files
        named = [value for name, value in variables.items() if _FILE_VARIABLE.fullmatch(name)]
        shown = [Path(path) for path in (*_SYSTEM_FILES, *named) if os.path.isfile(path)]
        text = "\n".join([*home_files.values(), *map(_read, shown)]).replace("\r", "")
        written = _SETTING.findall(text)
        for name, value in written:
            if _NAMES_A_SECRET.search(name) or "://" in value or "registry" in name:
                variables |= {
                    each: os.environ[each] for each in _REFERENCE.findall(value) if each in os.environ
                }
        settings = [*variables.items(), *((name, _expanded(value)) for name, value in written)]
        settings += [("url", url) for url in cargo.logins]
        logins = _logins_for("\n".join(f"{name} {value}" for name, value in settings))
        if logins:
            lines = (
                f"machine {host} login {_quoted(user)} password {_quoted(word)}\n"
                for host, user, word in logins
            )
            home_files[".netrc"] = "".join(lines)
        secrets = {*_secrets_in(settings), *(word for _, _, word in logins)}
        shown += _paths_in(settings)
        return cls(variables, home_files, shown, sorted(filter(None, secrets), key=len, reverse=True))

    def write_home(self, home: Path) -> None:
        for path, text in self.home_files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(text, encoding="utf-8")
            (home / path).chmod(0o600)

    def hide_in_log(self, text: str) -> str:
        text = without_passwords(text)
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text

    def hide_in_file(self, content: bytes) -> bytes:
        """Overwrite the credentials. One that could be an ordinary word or number counts only within a URL."""
        for secret in self.secrets:
            found = os.fsencode(secret)
            if secret.startswith("//"):
                content = content.replace(found, b"//%b@" % (b"*" * (len(found) - 3)))
            elif len(secret) >= (20 if secret.isalpha() or secret.isdigit() else 8):
                content = content.replace(found, b"*" * len(found))
        return content


def _expanded(value: str) -> str:
    return _REFERENCE.sub(lambda found: os.environ.get(found[1], ""), value)


def _config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _saved_by_go() -> dict[str, str]:
    """Return what `go env -w` has saved."""
    usual = (
        Path(os.path.expanduser("~/Library/Application Support"))
        if sys.platform == "darwin"
        else _config_folder()
    )
    file = os.environ.get("GOENV") or usual / "go/env"
    return {} if file == "off" else dict(re.findall(r"^(GO\w+)=(.*)", _read(Path(file)), re.MULTILINE))


def _home_files() -> dict[str, str]:
    home = Path(os.path.expanduser("~"))
    node = Path(os.path.realpath(shutil.which("node") or "/usr/bin/node"))
    places = {name: home / name for name in _HOME_FILES}
    places |= {f".config/{name}": _config_folder() / name for name in _CONFIG_FILES}
    texts = {name: _read(path) for name, path in places.items()}
    texts[GLOBAL_NPMRC] = _read(node.parent.parent / "etc/npmrc") or _read(Path("/etc/npmrc"))
    return {name: text for name, text in texts.items() if text}


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""


def _logins_for(settings: str) -> list[tuple[str, str, str]]:
    """Return the host, user and password of each entry of .netrc whose host the settings name."""
    try:
        hosts = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
    except (OSError, netrc.NetrcParseError, UnicodeDecodeError):
        return []
    found = re.findall(r"//(?:[^/\s@]*@)?([\w.-]+)(:\d+)?", settings)
    named = {name for host, port in found for name in (host, host + port)}  # Go's entries have the port.
    return [(host, user, password or "") for host, (user, _, password) in hosts.items() if host in named]


def _quoted(word: str) -> str:
    """Quote a word of .netrc only if it needs that, since Go takes the quotes for part of it."""
    return word if re.fullmatch(r'[^\s"\\]+', word) else '"' + re.sub(r'["\\]', r"\\\g<0>", word) + '"'


def _secrets_in(settings: list[tuple[str, str]]) -> set[str]:
    secrets = set()
    for name, value in settings:
        if _NAMES_A_SECRET.search(name):
            secret = value.strip().strip("\"'")
            secrets |= {secret, secret.removeprefix("Bearer ").removeprefix("Basic ")}
        for login in _URL_LOGIN.findall(value):
            user, _, password = login.partition(":")
            if password or len(user) >= _MIN_TOKEN_LENGTH:  # A token may stand in the user's place.
                secrets |= {f"//{login}@", password or user, unquote(password or user)}
    return secrets - {"true", "false"}


def _paths_in(settings: list[tuple[str, str]]) -> list[Path]:
    paths = [
        Path(path) for name, value in settings if _NAMES_A_PATH.search(name) for path in _PATH.findall(value)
    ]
    # The pages of a local index link to files beside its folder.
    paths = [
        path.parent if path.name == "simple" and not is_too_wide(path.parent) else path for path in paths
    ]
    return [path for path in paths if (path.is_file() or path.is_dir()) and not is_too_wide(path)]
