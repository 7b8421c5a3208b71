"""Works out the commands of a project that npm or pnpm installs, and Vitest, Jest, Mocha or Node itself tests."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from harness.suite.mine.detect.base import Commands, Snapshot

_RUNNERS = {
    "vitest": "node_modules/.bin/vitest run --reporter=junit --outputFile={junit}",
    "jest": "JEST_JUNIT_OUTPUT_FILE={junit} JEST_JUNIT_ADD_FILE_ATTRIBUTE=true node_modules/.bin/jest"
    ' --reporters="$npm_config_prefix/lib/node_modules/jest-junit" --reporters=default',
    "mocha": "node_modules/.bin/mocha --reporter xunit --reporter-option output={junit}",
    "node": "node --test --test-reporter=junit --test-reporter-destination={junit}",
}
# These override the settings in the project's files.
_OVERRIDES = {
    "vitest": ["--coverage.enabled=false"],
    "jest": ["--ci", "--coverage=false"],
    "mocha": ["--no-bail"],
}
_JEST_REPORTER = "npm install --global jest-junit@16.0.0"
# The newest release of pnpm that writes each version of its lock file.
_PNPM_FOR_LOCK = {"5": "7.33.7", "6": "8.15.9", "9": "9.15.9"}
_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "workspaces")

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'])+""")
_ASSIGNMENT = re.compile(r"\w+=")
_CALLS_SCRIPT = re.compile(r"(?:npm|pnpm|yarn) +(?:(?:run|run-script|-s|--silent) +)*([\w:.-]+)(?: +--)?(.*)")
_CALLS_SCRIPTS = re.compile(r"(?:run-[sp]|npm-run-all) +(.*)")
_BUILDS = re.compile(
    r"(tsc(?!.*--noEmit)|tsup|tshy|tsdown|unbuild|rollup|babel|esbuild|webpack|vite build)\b"
)
# Options that choose a reporter, measure coverage, watch, or stop at the first failure.
_DROPPED = re.compile(
    r"--(test-)?(reporters?|reporter-options?|reporter-destination|outputFile)(=.*)?|-[RO]"
    r"|--(experimental-test-|test-)?coverage.*|--(collectCoverage|watch|watchAll|bail|ui)(=.*)?|-b"
)
_TAKES_A_VALUE = re.compile(r"--[\w-]*(report|output)[\w-]*|-[RO]")


def node_commands(snapshot: Snapshot) -> Commands:
    package: dict[str, Any] = {}
    with contextlib.suppress(ValueError, TypeError):
        package = dict(json.loads(snapshot.read("package.json")))
    runner, test = _test(package)
    reporter = _JEST_REPORTER if runner == "jest" else None
    return Commands(test=test, install=_install(snapshot, package), install_reporter=reporter)


def _install(snapshot: Snapshot, package: dict[str, Any]) -> str | None:
    if "pnpm-lock.yaml" in snapshot.paths:
        named = re.match(r"pnpm@(\d[\w.-]*)", str(package.get("packageManager")))
        lock = re.search(r"lockfileVersion: ['\"]?(\d+)", snapshot.read("pnpm-lock.yaml"))
        version = named[1] if named else _PNPM_FOR_LOCK.get(lock[1] if lock else "", "latest")
        return f"npm install --global pnpm@{version} && pnpm install --frozen-lockfile"
    if not any(package.get(key) for key in _DEPENDENCY_KEYS):
        return None
    if {"package-lock.json", "npm-shrinkwrap.json"} & snapshot.paths:
        return "npm ci"
    # Without a lock file of npm's, the newest releases need not agree on their peers.
    return "npm install" if "yarn.lock" not in snapshot.paths else "npm install --legacy-peer-deps"


def _test(package: dict[str, Any]) -> tuple[str | None, str | None]:
    """Return the runner and the command: what `npm test` builds and runs, less its linters."""
    scripts = package.get("scripts")
    builds: list[str] = []
    for step in _steps("test", scripts if isinstance(scripts, dict) else {}, frozenset()):
        words = _WORD.findall(step)
        if found := _runner_in(words):
            runner, place = found
            return runner, " && ".join([*builds, _with_junit(runner, words[:place], words[place + 1 :])])
        if _BUILDS.match(step):
            builds.append(f"node_modules/.bin/{step}")
    installed = {*package.get("devDependencies", ()), *package.get("dependencies", ())}
    for runner in ("vitest", "jest", "mocha"):
        if runner in installed:
            return runner, _with_junit(runner, [], [])
    return None, None


def _steps(name: str, scripts: dict[str, Any], seen: frozenset[str]) -> Iterator[str]:
    """Yield the simple commands that a script runs, through the scripts that it calls."""
    if name in seen or name not in scripts:
        return
    seen |= {name}
    yield from _steps(f"pre{name}", scripts, seen)
    for step in map(str.strip, re.split(r"&&|;", str(scripts[name]))):
        one = _CALLS_SCRIPT.search(step)
        if one and one[1] in scripts:
            variables = [word for word in _WORD.findall(step[: one.start()]) if _ASSIGNMENT.match(word)]
            yield from (" ".join([*variables, inner]) + one[2] for inner in _steps(one[1], scripts, seen))
        elif several := _CALLS_SCRIPTS.match(step):
            for called in several[1].split():
                yield from _steps(called, scripts, seen)
        else:
            yield step


def _runner_in(words: list[str]) -> tuple[str, int] | None:
    """Return the test runner among a command's words, and its place. A wrapper such as nyc may come first."""
    for place, word in enumerate(words):
        if found := re.fullmatch(r"(?:\S*node_modules/\S*/)?_?(vitest|jest|mocha)(?:\.[cm]?js)?", word):
            return found[1], place
    if "node" in words and "--test" in words:
        return "node", words.index("node")
    return None


def _with_junit(runner: str, before: list[str], arguments: list[str]) -> str:
    variables = [word for word in before if _ASSIGNMENT.match(word)]
    if "--experimental-vm-modules" in before:
        variables.append('NODE_OPTIONS="$NODE_OPTIONS --experimental-vm-modules"')
    kept = []
    rest = iter(arguments)
    for word in rest:
        if not _DROPPED.fullmatch(word):
            kept.append(word)
        elif _TAKES_A_VALUE.fullmatch(word):
            next(rest, None)
    own = {"vitest": ("run", "--run", "watch"), "node": ("--test",)}.get(runner, ())
    kept = [word for word in kept if word not in own]
    # Jest's --reporters takes any number of values, so another option must follow it.
    return " ".join([*variables, _RUNNERS[runner], *_OVERRIDES.get(runner, ()), *kept])
