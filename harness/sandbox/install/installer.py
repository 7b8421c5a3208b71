"""Runs a task's install command, unless the cache has its result."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import msgspec
from anyio import from_thread
from anyio.to_thread import run_sync

from harness.checkout.git import commit_everything, tag_head
from harness.checkout.source import all_paths, tag_of
from harness.config.task import Task
from harness.host import SandboxFault, cache_entry, cached, remove_tree
from harness.sandbox.base import Mounts, Provisions, Sandbox
from harness.sandbox.install.cargo import CONFIG, CargoSettings
from harness.sandbox.install.harvest import folders_in, harvest, share_files
from harness.sandbox.install.installation import CHECKOUT_FOLDERS, Installation, link_into
from harness.sandbox.install.manifests import manifest_digests, needs_pip
from harness.sandbox.install.node_locks import locked_releases
from harness.sandbox.install.own_code import Project
from harness.sandbox.install.registries import GLOBAL_NPMRC, RegistrySettings
from harness.sandbox.install.source_reads import READ_PROBES, SourceReads, digest_of
from harness.sandbox.packages import require_same
from harness.sandbox.shell import Shell

MIN_INSTALL_SECONDS = 1800.0
FAILED = "its install command failed"

_KIND = "installations"
_FORMAT = 5
_RECORD = "installation.json"
_NOT_FOUND = 127

_Key = list[object]
OpenShell = Callable[[Task, Mounts, Provisions], AbstractAsyncContextManager[Shell]]


@dataclass(frozen=True)
class Installed:
    """An installation, with its place in the cache and in the sandbox."""

    record: Installation
    environment: Path
    place: str

    @property
    def stamp(self) -> str:
        """A text that changes if the installation is made again."""
        return f"{self.environment} {(self.environment.parent / 'ready').stat().st_mtime_ns}"

    def provide(self, provisions: Provisions, is_writable: bool) -> Provisions:
        offline = {"CARGO_NET_OFFLINE": "true", "UV_NO_SYNC": "1", "npm_config_offline": "true"}
        layers = (self.environment,) if is_writable else ()
        variables = _homes(self.place) | offline
        return replace(provisions, environment=self.environment, layers=layers, variables=variables)

    def link_into(self, checkout: Path, task: Task) -> None:
        link_into(checkout, self.record.folders, self.environment, self.place, task.workdir)


class Installer:
    """Makes the installations of one launch. They share `downloads`, which no agent sees."""

    def __init__(self, sandbox: Sandbox, open_shell: OpenShell, downloads: Path) -> None:
        self._sandbox = sandbox
        self._open_shell = open_shell
        self._downloads = downloads
        self._locks: defaultdict[Path, anyio.Lock] = defaultdict(anyio.Lock)
        # An installation holds a thread while its shell needs others, so it must not take one of the common pool.
        self._threads = anyio.CapacityLimiter(4)

    async def install(self, task: Task, files: Path, provisions: Provisions) -> Installed:
        """Return the task's installation, as pinned if it has pins, or raise SandboxFault.

        `files` is a copy of the starting files, which is spoilt. It must have its parent folder to itself.
        """
        assert task.install
        paths = await run_sync(all_paths, files)
        manifests = await run_sync(manifest_digests, task.install, files, paths)
        system = await run_sync(self._sandbox.system_id, task)
        inputs = [task.install, task.workdir, task.variables, manifests]
        key: _Key = [_FORMAT, system, provisions.stamp, *inputs]
        pinned = task.pins.installed if task.pins else None
        usual = cache_entry(_KIND, key)
        if pinned is not None:
            # A trial that an earlier release froze keeps its installation, which may not be had again.
            dates = " ".join(f"{each.bin} {each.bin.stat().st_mtime_ns}" for each in provisions.toolchains)
            formats = (key, [4, *key[1:]], [3, system, dates, *inputs])
            keys = [each for plain in formats for each in (plain, [*plain, pinned])]
            found = await run_sync(_key_with_contents, keys, files, pinned)
            key = found or [*key, pinned]
        with_pip = await run_sync(needs_pip, task.install, files, manifests)
        job = _Job(task, files, paths, list(manifests), provisions, pinned, with_pip)
        async with self._locks[usual]:
            entry = await run_sync(self._entry_for, job, key, limiter=self._threads)
        environment = entry / "environment"
        return Installed(_record_in(entry), environment, self._sandbox.place_of(environment))

    def _entry_for(self, job: "_Job", key: _Key) -> Path:
        """Return a cache entry that suits the job's starting files, and build one if there is none."""
        built: list[Path] = []

        def build(entry: Path) -> None:
            self._build(job, entry)
            built.append(entry)

        while True:
            entry = cached(_KIND, key, build)
            if built or (suitable := _key_for_source(key, job.files)) == key:
                return entry
            key = suitable  # Another process may fill this entry first, so it is checked too.

    def _build(self, job: "_Job", entry: Path) -> None:
        files = job.files
        project = Project(files, job.paths, job.task.workdir, locked_releases(files, job.paths))
        old_folders = folders_in(files)
        commit_everything(files)
        tag_head(files, tag_of(job.task))
        environment = entry / "environment"
        environment.mkdir()
        cargo = CargoSettings.of_user()
        has_crates = any(Path(path).name == "Cargo.toml" for path in job.paths)
        try:
            if has_crates:
                cargo = cargo.with_copies(
                    environment / "cargo", f"{self._sandbox.place_of(environment)}/cargo"
                )
            settings = RegistrySettings.of_user(cargo)
            reads = SourceReads(files, job.paths, job.manifests)
            inside = from_thread.run(self._run, job, environment, settings)
            reads.stop(environment)
            if (link := environment / "cargo/config.toml").is_symlink():
                link.unlink()
            if has_crates:
                cargo.keep_addresses(environment / "cargo")
            record = harvest(environment, project, inside, old_folders, settings)
            sources, digest = reads.sources_of(environment)
            record = msgspec.structs.replace(
                record, sources=list(map(os.fsencode, sources)), sources_digest=digest
            )
            if job.pinned is not None:
                require_same(job.pinned, record.contents)
        except BaseException:
            remove_tree(entry)  # An unfinished environment may hold a credential.
            raise
        if self._sandbox.name != "none":  # There, a write to one installation would reach the others.
            share_files(environment / CHECKOUT_FOLDERS, entry.with_name("files"))
        (entry / _RECORD).write_bytes(msgspec.json.encode(record))

    async def _run(self, job: "_Job", environment: Path, settings: RegistrySettings) -> str:
        """Run the command, and return the path at which it saw the files."""
        task = job.task
        assert task.install
        home = job.files.with_name("home")
        home.mkdir()
        self._downloads.mkdir(exist_ok=True)
        settings.write_home(home)
        place = self._sandbox.place_of(environment)
        mounts = Mounts(
            job.files,
            home,
            shown={str(path): path for path in settings.shown if not path.is_relative_to(environment)},
            variables=settings.variables
            | _homes(place)
            | _while_installing(self._downloads)
            | task.variables,
            environment=environment,
            downloads=self._downloads,
        )
        exports = f'export HOME="$TMPDIR" npm_config_globalconfig="$TMPDIR/{GLOBAL_NPMRC}"'
        if job.pinned:
            (home / "frozen.txt").write_text(_constraints(job.pinned))
            exports += ' PIP_CONSTRAINT="$TMPDIR/frozen.txt" UV_CONSTRAINT="$TMPDIR/frozen.txt"'
        if CONFIG in settings.home_files:
            exports += f'\nmkdir -p "$CARGO_HOME" && ln -s "$HOME/{CONFIG}" "$CARGO_HOME/config.toml"'
        venv = self._sandbox.venv_command(job.provisions, job.with_pip)
        script = (
            f"{exports}\n{shlex.join([*venv, place]) if venv else ':'} || exit\n{READ_PROBES}\n{task.install}"
        )
        async with self._open_shell(task, mounts, job.provisions) as shell:
            inside = (await shell.run("pwd -P", 60)).output.strip()
            result = await shell.run(script, max(task.timeout_seconds, MIN_INSTALL_SECONDS))
        if result.ok:
            return inside
        output = settings.hide_in_log(result.output).strip()[-800:]
        cure = "\nIf that program lies outside /usr, name it in `toolchains`." * (
            result.exit_code == _NOT_FOUND
        )
        raise SandboxFault(f"{FAILED}: {output}{cure}")


@dataclass(frozen=True)
class _Job:
    task: Task
    files: Path
    paths: list[str]
    manifests: list[str]
    provisions: Provisions
    pinned: dict[str, str] | None
    with_pip: bool


def _key_for_source(key: _Key, files: Path) -> _Key:
    """Extend a key until its entry is either not built yet, or derived from nothing that differs in `files`."""
    while ((entry := cache_entry(_KIND, key)) / "ready").exists():
        record = _record_in(entry)
        digest = digest_of(files, map(os.fsdecode, record.sources))
        if not record.sources or digest == record.sources_digest:
            break
        key = [*key, digest]
    return key


def _key_with_contents(keys: Iterable[_Key], files: Path, contents: dict[str, str]) -> _Key | None:
    """Return the first key that leads to a finished installation with these contents."""
    for key in keys:
        entry = cache_entry(_KIND, suitable := _key_for_source(key, files))
        if (entry / "ready").exists() and _record_in(entry).contents == contents:
            return suitable
    return None


def _record_in(entry: Path) -> Installation:
    return msgspec.json.decode((entry / _RECORD).read_bytes(), type=Installation)


def _homes(environment: str) -> dict[str, str]:
    """Return the variables that make each package manager keep its packages in the environment."""
    return {
        "VIRTUAL_ENV": environment,
        "UV_PROJECT_ENVIRONMENT": environment,
        "UV_PYTHON": f"{environment}/bin/python",
        "npm_config_prefix": environment,
        "COREPACK_HOME": f"{environment}/corepack",
        "CARGO_HOME": f"{environment}/cargo",
        "GOMODCACHE": f"{environment}/go-modules",
    }


def _while_installing(downloads: Path) -> dict[str, str]:
    return {
        "CI": "true",
        "PYTHONPATH": "",  # The project's modules could shadow the installer's.
        "XDG_CACHE_HOME": f"{downloads}/cache",
        "XDG_DATA_HOME": f"{downloads}/data",
        "PIP_CACHE_DIR": f"{downloads}/cache/pip",
        "npm_config_cache": f"{downloads}/npm",
        "npm_config_audit": "false",
        "npm_config_fund": "false",
        "npm_config_update_notifier": "false",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_USER": "0",
        "PIP_USE_PEP517": "1",  # Otherwise an editable install keeps its metadata in the checkout.
        "UV_COMPILE_BYTECODE": "1",
        "UV_LINK_MODE": "copy",
        "UV_PYTHON_DOWNLOADS": "never",
    }


def _constraints(pinned: dict[str, str]) -> str:
    """Return pip's constraints for the pinned packages. Folders and packages from a URL have only a digest."""
    return "".join(f"{name}=={version}\n" for name, version in pinned.items() if "sha256:" not in version)
