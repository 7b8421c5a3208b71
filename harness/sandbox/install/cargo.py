"""Reads the user's settings for Cargo's registries, and leaves in an installation what offline builds need of them.

Cargo files its downloads under the address of their source. So a later build must be told of the same mirrors.
"""

import base64
import logging
import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import tomli_w

from harness.sandbox.toolchains import is_too_wide

Table = dict[str, Any]

CONFIG = ".cargo/config.toml"
"""The settings' place in the install command's home folder. Cargo's own folder has only a link to it."""
LOCAL_SOURCES = "registry/local"
"""Where in Cargo's folder the copies of sources on the user's disk lie."""

# The other tables say how to build, and may name programs and keys that the sandbox must not have.
_TABLES = ("source", "registries", "registry", "http", "net", "credential-alias")
_FOLDER_KEYS = ("directory", "local-registry")
_LOGIN = re.compile(r"(?<=://)([^/\s@]+)@")
_INDEX_VARIABLE = re.compile(r"CARGO_REGISTRIES_(\w+)_INDEX")


@dataclass(frozen=True)
class CargoSettings:
    """The tables of Cargo's config and credentials that say where packages come from."""

    tables: Table
    logins: list[str]
    """The addresses as they were written, if they held a login. In `tables` they have none."""

    @classmethod
    def of_user(cls) -> Self:
        """Read the settings from the host. This blocks."""
        home = Path(os.path.abspath(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")))
        tables = {name: table for name, table in _tables_in(_read(home, "config")) if name in _TABLES}
        for name, login in _tables_in(_read(home, "credentials").get("registries")):
            tables.setdefault("registries", {}).setdefault(name, {}).update(login)
        tables.get("registry", {}).pop("token", None)  # It is for publishing.
        http = tables.get("http", {})
        if "@" in str(http.get("proxy")) and "://" not in http["proxy"]:
            http["proxy"] = f"http://{http['proxy']}"  # Only in a URL is its password recognised.
        for table in (http, *dict(_tables_in(tables.get("source"))).values()):
            for key in table.keys() & {"cainfo", "proxy-cainfo", *_FOLDER_KEYS}:
                table[key] = str(home.parent / str(table[key]))
        return cls(tables, list(_take_logins_out(tables)))

    @property
    def home_files(self) -> dict[str, str]:
        files = {CONFIG: tomli_w.dumps(self.tables)} if self.tables else {}
        if for_git := [url for url in self.logins if url.startswith("http")]:
            sites = ("/".join(url.split("/")[:3]) for url in for_git)
            files[".git-credentials"] = "".join(f"{site}\n" for site in sites)
            files[".gitconfig"] = "[credential]\nhelper = store\n"
        return files

    def with_copies(self, cargo_home: Path, place: str) -> Self:
        """Copy the sources that are folders of the host, which tests would not see. `place` is for `cargo_home`."""
        sources = {name: dict(source) for name, source in _tables_in(self.tables.get("source"))}
        for number, source in enumerate(sources.values()):
            for key in source.keys() & _FOLDER_KEYS:
                if os.path.isdir(source[key]) and not is_too_wide(Path(source[key])):
                    shutil.copytree(source[key], cargo_home / LOCAL_SOURCES / str(number), symlinks=True)
                    source[key] = f"{place}/{LOCAL_SOURCES}/{number}"
        return type(self)(self.tables | {"source": sources} if sources else self.tables, self.logins)

    def keep_addresses(self, cargo_home: Path) -> None:
        """Give Cargo's folder a config that holds only the sources' addresses."""
        registries = {
            name: {"index": table["index"]}
            for name, table in _tables_in(self.tables.get("registries"))
            if "index" in table
        }
        for variable, index in os.environ.items():
            if found := _INDEX_VARIABLE.fullmatch(variable):
                name = found[1].lower()  # A variable cannot say which of the two signs the name has.
                registries |= {each: {"index": index} for each in (name, name.replace("_", "-"))}
        kept = {"source": self.tables.get("source"), "registries": registries}
        if any(kept.values()):
            cargo_home.mkdir(exist_ok=True)
            text = tomli_w.dumps({name: table for name, table in kept.items() if table})
            (cargo_home / "config.toml").write_text(text, encoding="utf-8")


def _read(home: Path, name: str) -> Table:
    """Read one of Cargo's files. Like Cargo, this prefers the name without an ending."""
    for file in filter(os.path.isfile, (home / name, home / f"{name}.toml")):
        try:
            return tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            logging.getLogger("pairtrial").warning(f"warning: `install` does not get {file}: {error}")
            break
    return {}


def _tables_in(table: object) -> list[tuple[str, Table]]:
    entries = table.items() if isinstance(table, dict) else ()
    return [(name, value) for name, value in entries if isinstance(value, dict)]


def _take_logins_out(tables: Table) -> Iterator[str]:
    """Remove the login from each web address, since the address must stay, and yield the address as it was.

    A sparse index gets its login as a token, and git gets it from its store of credentials.
    """
    for name, table in [*_tables_in(tables.get("registries")), *_tables_in(tables.get("source"))]:
        for key in table.keys() & {"index", "registry", "git"}:
            url = str(table[key])
            if not (url.startswith(("http", "sparse+")) and (login := _LOGIN.search(url))):
                continue
            yield url
            table[key] = _LOGIN.sub("", url, 1)
            if url.startswith("sparse+"):
                user, _, password = map(unquote, login[1].partition(":"))
                basic = base64.b64encode(f"{user}:{password}".encode()).decode()
                owner = name if key == "index" else f"login-of-{name}"
                registry = tables.setdefault("registries", {}).setdefault(owner, {"index": table[key]})
                registry.setdefault("token", f"Basic {basic}")
                registry.setdefault("credential-provider", "cargo:token")
