"""Takes the project's own code out of what was installed. Every function here blocks.

Tasks from different commits share one installation, so a copy in it could hold another task's fix. Whatever
is taken out is replaced by a reference to the checkout.
"""

import contextlib
import csv
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path
from typing import Any

from harness.checkout.source import all_paths
from harness.host import SandboxFault, read_plain_file, remove_tree
from harness.sandbox.install.cargo import LOCAL_SOURCES
from harness.sandbox.install.installation import CHECKOUT_FOLDERS
from harness.sandbox.install.manifests import json_object
from harness.sandbox.install.node_locks import Release
from harness.sandbox.packages import normalized

_NODE_PACKAGE = re.compile(r"(.*node_modules/(@[^/]+/)?[^/.][^/]*)/package\.json")
_DOWNLOADS = ("cargo/registry/", "cargo/git/", "go-modules/", "corepack/")
_SETUP_NAME = re.compile(r"""(?:^|[(,])\s*name\s*=\s*["']?([\w.-]+)["']?\s*(?:[,)]|$)""", re.MULTILINE)
# A package in such a folder may have the name of a real one.
_SAMPLES = re.compile(r"test|fixture|example|template")
_BORROWED = re.compile(r"vendor|third.?party|extern|node_modules|site-packages")
_EGG = re.compile(r"site-packages/([^/]+\.egg)(/|$)")
_PACKED_CRATE = re.compile(r"([\w-]+)-(\d+\.\d+\.\d+.*)\.crate")
_MAX_BYTES = 2**24
_MIN_COPY_BYTES = 8


@dataclass(frozen=True)
class Project:
    """The starting files that the install command ran on."""

    files: Path
    paths: list[str]
    workdir: str
    """Where the checkout of any task appears."""
    locked: frozenset[Release]
    """The Node packages that its lock files pinned before the command ran."""

    def read(self, path: str) -> bytes:
        return read_plain_file(self.files / path, _MAX_BYTES) or b""


def remove_own_code(environment: Path, project: Project) -> set[str]:
    """Replace the project's code in an environment, and return the names of its own Python distributions."""
    paths = all_paths(environment)
    if egg := next(filter(None, map(_EGG.search, paths)), None):
        raise SandboxFault(
            f"its install command made {egg[1]}, which cannot be pinned or cleared of the project's code. "
            'Use "pip install ." instead of setup.py'
        )
    distributions = {
        environment / path.removesuffix("/METADATA"): PathDistribution((environment / path).parent)
        for path in paths
        if path.endswith(".dist-info/METADATA") and "/_vendor/" not in path
    }
    own_names = set(_python_names(project))
    own_names |= {normalized(found.name) for found in distributions.values() if _is_from_a_folder(found)}
    third_party: set[str] = set()
    for folder, distribution in distributions.items():
        installed = installed_files(folder, environment)
        if normalized(distribution.name) in own_names:
            _empty_distribution(folder, distribution, installed, project)
        third_party.update(str(file.relative_to(environment)) for file in installed)
    packages = [found[1] for path in paths if (found := _NODE_PACKAGE.fullmatch(path))]
    _link_node_packages(environment, packages, project)
    in_packages = set(packages)
    loose = [
        path
        for path in paths
        if path not in third_party
        and not path.startswith(_DOWNLOADS)
        and not any(path[: slash.start()] in in_packages for slash in re.finditer("/", path))
    ]
    _link_copies(environment, loose, project)
    _remove_orphan_bytecode(environment, paths)
    _remove_own_crates(environment / "cargo" / LOCAL_SOURCES, project)
    return own_names


def _python_names(project: Project) -> Iterator[str]:
    """Yield the names of the project's packages. A dependency may need one, and so bring a later release of it."""
    for path in project.paths:
        folder, name = os.path.split(path)
        if _SAMPLES.search(folder) or _BORROWED.search(folder):
            continue
        if name == "pyproject.toml":
            settings = _toml(project.files / path)
            for table in (settings.get("project", {}), settings.get("tool", {}).get("poetry", {})):
                if "name" in table:
                    yield normalized(str(table["name"]))
        elif name in ("setup.cfg", "setup.py"):
            text = project.read(path).decode(errors="replace")
            # Only the call counts, since an inner setup.py may be an ordinary module.
            call = text.partition("setup(")[2] if folder and name == "setup.py" else text
            if found := _SETUP_NAME.search(call):
                yield normalized(found[1])


def _remove_orphan_bytecode(environment: Path, paths: list[str]) -> None:
    """Remove what was compiled from the code that is gone. uv does not list bytecode among a package's files."""
    for path in paths:
        folder, found, name = path.rpartition("/__pycache__/")
        if not found or (environment / folder).resolve() != environment / folder:
            continue
        source = environment / folder / f"{name.partition('.')[0]}.py"
        if source.is_symlink() or not source.exists():
            remove_tree(environment / path)
            with contextlib.suppress(OSError):
                os.removedirs((environment / path).parent)


def _remove_own_crates(mirrors: Path, project: Project) -> None:
    """Remove the project's releases from the copies of whole mirrors, unless a lock file needs them."""
    own_names = set()
    needed = set()
    for path in project.paths:
        if os.path.basename(path) == "Cargo.toml" and not _BORROWED.search(path):
            own_names.add(_crate_in(project.files / path)[0])
            locked = _toml(project.files / f"{path.removesuffix('toml')}lock").get("package", ())
            needed |= {(each.get("name"), each.get("version")) for each in locked if "source" in each}
    for place in list(mirrors.glob("*/*")):
        packed = _PACKED_CRATE.fullmatch(place.name)
        name, version = packed.groups() if packed else _crate_in(place / "Cargo.toml")
        if name and name in own_names and (name, version) not in needed:
            remove_tree(place)


def _crate_in(manifest: Path) -> tuple[str, str]:
    """Return the name and version in a Cargo.toml. They are empty if it is only a workspace's, or is missing."""
    package = _toml(manifest).get("package")
    package = package if isinstance(package, dict) else {}
    return str(package.get("name", "")), str(package.get("version", ""))


def _is_from_a_folder(distribution: Distribution) -> bool:
    return "dir_info" in json_object(distribution.read_text("direct_url.json") or "")


def installed_files(folder: Path, environment: Path) -> list[Path]:
    """Return the files that the record in a `.dist-info` folder lists."""
    record = (read_plain_file(folder / "RECORD", _MAX_BYTES) or b"").decode(errors="replace")
    files = [Path(os.path.normpath(folder.parent / row[0])) for row in csv.reader(record.splitlines()) if row]
    return [file for file in files if file.is_relative_to(environment)]


def _empty_distribution(
    folder: Path, distribution: Distribution, files: list[Path], project: Project
) -> None:
    """Keep a distribution's version and entry points, but make its modules come from the checkout."""
    site = folder.parent
    scripts = {entry.name for entry in distribution.entry_points}
    roots = set()
    by_name = defaultdict(list)
    for path in project.paths:
        by_name[os.path.basename(path)].append(f"/{path}")
    for file in files:
        points_to_checkout = file.parent == site and (file.suffix == ".pth" or "_editable_" in file.name)
        is_script = file.parent.name == "bin" and file.name in scripts
        if (
            points_to_checkout
            or is_script
            or file.is_relative_to(folder)
            or file.parent.resolve() != file.parent
        ):
            continue
        if file.suffix == ".py" and file.is_relative_to(site):
            module = f"/{file.relative_to(site)}"
            sources = [path for path in by_name[file.name] if path.endswith(module)]
            roots |= {min(sources, key=len).removesuffix(module)} if sources else set()
        remove_tree(file)
        with contextlib.suppress(OSError):
            os.removedirs(file.parent)
    if roots:
        lines = "".join(f"{project.workdir}{root}\n" for root in sorted(roots))
        _write(site / f"_checkout_{normalized(distribution.name)}.pth", lines.encode())
    # The description is the README of one commit, and the record lists that commit's files.
    headers = (read_plain_file(folder / "METADATA", _MAX_BYTES) or b"").partition(b"\n\n")[0]
    _write(folder / "METADATA", re.sub(rb"(?m)^Description:.*(\n[ \t].*)*\n?", b"", headers) + b"\n")
    _write(folder / "RECORD", b"")


def _link_node_packages(environment: Path, packages: list[str], project: Project) -> None:
    """Link each package that is a copy of one of the project's folders, or a later release of one."""
    own = defaultdict(list)
    for path in project.paths:
        if os.path.basename(path) == "package.json" and "node_modules/" not in path:
            manifest = json_object(project.read(path))
            own[str(manifest.get("name"))].append((os.path.dirname(path), manifest))
    for package in packages:
        place = environment / package
        if place.resolve() != place:
            continue  # It was inside a package that is now a link.
        found = json_object(read_plain_file(place / "package.json", _MAX_BYTES) or b"")
        # What a lock file pins was published before the commit, and the project's own tools may need it.
        locked = (str(found.get("name")), str(found.get("version"))) in project.locked
        for folder, manifest in own.get(found.get("name", ""), ()):
            published = "version" in manifest and not (manifest.get("private") or _SAMPLES.search(folder))
            is_later = published and not locked and _version(found) > _version(manifest)
            if is_later or (found == manifest and (folder or _has_same_files(place, project))):
                _link(place, f"{project.workdir}/{folder}".rstrip("/"))
                if not is_later:
                    _link_pnpm_dependencies(place, environment / CHECKOUT_FOLDERS / folder / "node_modules")
                break


def _link_pnpm_dependencies(copy: Path, modules: Path) -> None:
    """Fill `modules` with links to what pnpm put beside its copy of a folder, as it does for a workspace.

    Node looks for a package's dependencies from its real place, which is now the checkout.
    """
    beside = next(folder for folder in copy.parents if folder.name.endswith("node_modules"))
    if beside.parent.parent.name != ".pnpm":
        return
    for dependency in (*beside.glob("[!@.]*"), *beside.glob("@*/*")):
        link = modules / dependency.relative_to(beside)
        if dependency != copy and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(dependency, link.parent))


def _has_same_files(package: Path, project: Project) -> bool:
    """Return whether a package was packed from these very files, and is no release with the same manifest."""
    paths = [path for path in all_paths(package) if not path.startswith("node_modules/")]
    return all(read_plain_file(package / path, _MAX_BYTES) == project.read(path) for path in paths)


def _link_copies(environment: Path, paths: list[str], project: Project) -> None:
    """Link each of these files that has the content of one of the project's."""
    by_size = defaultdict(list)
    for path in project.paths:
        with contextlib.suppress(OSError):
            by_size[os.lstat(project.files / path).st_size].append(path)
    for path in paths:
        file = environment / path
        if file.is_symlink() or not file.is_file() or (size := file.stat().st_size) < _MIN_COPY_BYTES:
            continue
        same = [own for own in by_size[size] if project.read(own) == read_plain_file(file, _MAX_BYTES)]
        if same:
            likeliest = max(same, key=lambda own: len({*own.split("/")} & {*path.split("/")}))
            _link(file, f"{project.workdir}/{likeliest}")


def _version(manifest: dict[str, Any]) -> list[int]:
    """Return a key that sorts versions. A prerelease comes before its release."""
    version = str(manifest.get("version"))
    return [*map(int, re.findall(r"\d+", version)[:3]), "-" not in version]


def _toml(file: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        return tomllib.loads((read_plain_file(file, _MAX_BYTES) or b"").decode("utf-8-sig"))
    return {}


def _link(place: Path, target: str) -> None:
    remove_tree(place)
    place.symlink_to(target)


def _write(file: Path, content: bytes) -> None:
    """Replace a file, which may be a link or share its content with an installer's cache."""
    remove_tree(file)
    file.write_bytes(content)
