"""Reads what a commit's code files import, as paths without their suffixes."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from harness.checkout.shed import folders_above
from harness.grading.path_patterns import file_name
from harness.suite.mine.detect.base import Snapshot

CODE = re.compile(r"\.(pyi?|go|rs|[cm]?[jt]sx?|rb|java|kt|scala|[ch](pp)?|cc|sh)$")
"""The suffixes of the languages whose imports are read."""

_DOTTED_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(?:static +)?(\([^)]*|.*)", re.MULTILINE)
_PATH_IMPORT = re.compile(
    r"""(?:\b(?:from|import|require|require_relative|include)[ (]*["']|^[ \t]*(?:source|\.) +)([\w@~./-]+)""",
    re.MULTILINE,
)
_GO_IMPORT = re.compile(r'^(?:import|[ \t]+)[ \w.]*"([^"\s]+)"[ \t]*(?://.*)?$', re.MULTILINE)
_RUST_MODULE = re.compile(r"^((?:#\[.*\]\s+)*)(?:pub\S* )?mod (\w+);", re.MULTILINE)


class Imports:
    """The imports of one commit's files."""

    def __init__(self, files: Snapshot) -> None:
        self._files = files

    def of(self, path: str) -> Iterator[str]:
        """Yield the modules that a file imports, and their folders. A leading slash is the repository's top."""
        for module in self._modules_in(path, self._files.read(path), posixpath.dirname(f"/{path}")):
            yield from prefixes(CODE.sub("", posixpath.normpath(module)))

    def _modules_in(self, path: str, text: str, folder: str) -> Iterator[str]:
        if path.endswith(".go"):
            for package in _GO_IMPORT.findall(text):
                for module, top in self._go_modules.items():
                    if f"{package}/".startswith(f"{module}/"):
                        yield posixpath.join(top, f".{package.removeprefix(module)}")
        elif path.endswith(".rs"):
            for attributes, name in _RUST_MODULE.findall(text):
                if "cfg(test)" not in attributes:
                    yield from (posixpath.join(folder, name), f"/{path.removesuffix('.rs')}/{name}")
        elif path.endswith((".py", ".pyi", ".java", ".kt", ".scala")):
            for package, names in _DOTTED_IMPORT.findall(re.sub(r"#.*", "", text)):
                dots = len(package) - len(package.lstrip("."))
                start = posixpath.join(folder, *[".."] * (dots - 1)) if dots else ""
                for name in re.findall(r"(?:^|[,(])\s*([\w.*]+)", names):
                    yield posixpath.join(start, *f"{package}.{name}".split("."))
        else:
            for name in _PATH_IMPORT.findall(text):
                # A bare name is another project's package, except to Ruby's require_relative.
                if "/" in name or "." in name or path.endswith(".rb"):
                    yield from (posixpath.join(folder, name), re.sub(r"^[@~]/", "", name))

    @cached_property
    def _go_modules(self) -> dict[str, str]:
        """The folder of each Go module by its name. No other import counts, so Go's own "testing" does not."""
        return {
            name: posixpath.dirname(f"/{path}")
            for path in self._files.paths
            if file_name(path) == "go.mod"
            for name in re.findall(r'(?m)^module\s+"?([^\s"]+)', self._files.read(path))
        }


def prefixes(path: str) -> list[str]:
    """Return the folders above a path, the outermost first, and then the path itself."""
    return [*(folder[:-1] for folder in folders_above(path)), path]
