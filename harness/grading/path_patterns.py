"""The glob matcher behind a task's `protected` setting, and the globs that recognise tests.

There are two definitions of a test, because a mistake costs more in one place than in the other. Grading
undoes a patch's changes to tests, so its globs are narrow. Mining calibrates every task that it makes and
drops those that do not work, so its globs are broad, and it spares the files that the product imports.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

GRADING_TEST_FILES = (
    "test_*.py",
    "*_test.py",
    "tests.py",
    "*.test.[jt]s*",
    "*.spec.[jt]s*",
    "*.test.[cm]js",
    "*_test.go",
)
# A folder named "test" counts only at the top, since a deeper one is often a library's source.
GRADING_TEST_FOLDERS = ("**/tests/**", "**/__tests__/**", "/test/**")

# What the runners collect by default: pytest, Node, Jest, Vitest, Mocha, Go, Cargo, Maven, Gradle and RSpec.
_COLLECTED = re.compile(
    r"""(^|/)(
        (test|__tests__)/.*\.[cm]?[jt]sx?
        | (test|test-[^/]+|[^/]+[._-]test|[^/]+\.spec)\.[cm]?[jt]sx?
        | tests/[^/]+\.(rs|c|cc|cpp) | test_[^/]+\.(c|cc|cpp) | [^/]+_test\.(c|cc|cpp|rb) | [^/]+_spec\.rb
        | src/test/.*(/Test[^/]*|Tests?|TestCase|IT)\.(java|kt|scala|groovy)
    )$""",
    re.VERBOSE,
)

MINING_TEST_FILES = (
    "test_*",
    "*_test.*",
    "*_tests.*",
    "*.test.*",
    "*.spec.*",
    "*_spec.*",
    "test.*",
    "tests.*",
    "*Test.java",
    "*Tests.java",
    "*Test.kt",
    "*Test.php",
    "*Tests.cs",
    "*Tests.swift",
    "conftest.py",
)
TEST_DATA_FOLDERS = ("testdata", "__snapshots__")
MINING_TEST_FOLDERS = ("test", "tests", "testing", "__tests__", "spec", "specs", *TEST_DATA_FOLDERS)

# These two serve the tests but hold none, so no runner is given them. Grading reads neither.
MINING_RUNNER_FILES = (
    *(f"{tool}{setup}.*" for tool in ("jest", "vitest", "mocha") for setup in ("[._-]setup", "Setup")),
    *(f"setup{tool}.*" for tool in ("[._-]jest", "Jest", "[._-]vitest", "Vitest")),
    "setupTest*",
    "setup-tests.*",
    "setup-test.*",
    "setup-test-env.*",
    "test-setup",
    "test-setup.*",
    "tests-setup.*",
    "testSetup.*",
    "jest.config.*",
    "jest.*.config.*",
    "jest.preset.*",
    "vitest.config.*",
    "vitest.*.config.*",
    "vitest.workspace.*",
    ".mocharc.*",
    "ava.config.*",
    "karma.conf.*",
    "playwright.config.*",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    ".rspec",
    "phpunit.xml*",
)
MINING_HELPERS = (
    "__mocks__",
    "__fixtures__",
    "__testfixtures__",
    "__helpers__",
    "test-fixtures",
    "test-util*",
    "test[uU]til*",
    "test-helper*",
    "test[hH]elper*",
)
MINING_TEST_SUPPORT = (*MINING_RUNNER_FILES, *MINING_HELPERS)
MINING_TEST_GLOBS = (*MINING_TEST_FOLDERS, *MINING_TEST_FILES, *MINING_TEST_SUPPORT)


# pathspec is not used, because gitignore syntax would change what existing globs mean. It reads a leading
# "!" or "#" and a backslash specially, does not accept "./", and lets "name/" match only a folder.
def matches(path: str, pattern: str) -> bool:
    """Return whether a glob names the path or a folder above it. One without a slash matches at any depth."""
    parts = path.split("/")
    pattern = pattern.rstrip("/")
    if "/" not in pattern:
        return any(fnmatchcase(part, pattern) for part in parts)
    return _matches_prefix(parts, pattern.removeprefix("./").lstrip("/").split("/"))


def matches_any(path: str, patterns: Iterable[str]) -> bool:
    return any(matches(path, pattern) for pattern in patterns)


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_test_file(path: str) -> bool:
    """Return whether grading takes a file for a test, going by its name alone."""
    return any(fnmatchcase(file_name(path), glob) for glob in GRADING_TEST_FILES)


def is_collected(path: str, test_command: str) -> bool:
    """Return whether a test runner would find the file by itself. A library's source can have such a path too."""
    if "unittest" in test_command and fnmatchcase(file_name(path), "test*.py"):
        return True
    return is_test_file(path) or bool(_COLLECTED.search(path))


def _matches_prefix(parts: list[str], globs: list[str]) -> bool:
    """Return whether the globs, one for each path component, match the start of `parts`."""
    if not globs:
        return True
    if not parts:
        return False
    if globs[0] == "**":
        return any(_matches_prefix(parts[skipped:], globs[1:]) for skipped in range(len(parts)))
    return fnmatchcase(parts[0], globs[0]) and _matches_prefix(parts[1:], globs[1:])
