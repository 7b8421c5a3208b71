"""Works out the commands of a project that npm or pnpm installs, and Vitest, Jest, Mocha or Node itself tests."""

import re
from typing import Any

from harness.sandbox.install.manifests import json_object
from harness.suite.mine.detect.base import Commands, Snapshot
from harness.suite.mine.detect.node_scripts import (
    ASSIGNMENT,
    WORD,
    Step,
    steps_before,
    steps_of,
    without_checks,
)

# Without a lock file of npm's, the newest releases need not agree on their peers.
NPM_FOR_YARN = "npm install --legacy-peer-deps"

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

_FIND_PROGRAMS = 'export PATH="$PWD/node_modules/.bin:$PATH"'
_SPEAKS_OF_TESTS = re.compile(r" (run-)?(test|spec)s?( |$)")

# Options that choose a reporter, measure coverage, watch, or stop at the first failure.
_DROPPED = re.compile(
    r"--(test-)?(reporters?|reporter-options?|reporter-destination|outputFile)(=.*)?|-[RO]"
    r"|--(experimental-test-|test-)?coverage.*|--(collectCoverage|watch|watchAll|bail|ui)(=.*)?|-b"
)
_TAKES_A_VALUE = re.compile(r"--[\w-]*(report|output)[\w-]*|-[RO]")


def node_commands(snapshot: Snapshot) -> Commands:
    package = json_object(snapshot.read("package.json"))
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
    return NPM_FOR_YARN if "yarn.lock" in snapshot.paths else "npm install"


def _test(package: dict[str, Any]) -> tuple[str | None, str | None]:
    """Return the runner and the command: what `npm test` builds and runs, less its checks."""
    scripts = package.get("scripts")
    steps = steps_of("test", scripts if isinstance(scripts, dict) else {})
    leaves = [leaf for step in steps for leaf in step.leaves()]
    for leaf in leaves:
        words = WORD.findall(leaf.text)
        if found := _runner_in(words):
            runner, place = found
            test = _with_junit(runner, words[:place], words[place + 1 :])
            return runner, _after(steps_before(leaf, steps), test)
    installed = {*package.get("devDependencies", ()), *package.get("dependencies", ())}
    for runner in ("vitest", "jest", "mocha"):
        if runner in installed:
            # Some other program starts the runner. It is taken to be the first that speaks of tests, or the last.
            others = [leaf for leaf in leaves if not leaf.is_check]
            starters = [leaf for leaf in others if _SPEAKS_OF_TESTS.search(leaf.text)] or others[-1:]
            before = steps_before(starters[0], steps) if starters else []
            return runner, _after(before, _with_junit(runner, [], []))
    return None, None


def _after(steps: list[Step], test: str) -> str:
    """Return a command that does what the steps do, and then tests. Any step but a check may be a build."""
    builds = without_checks(steps)
    return f"{_FIND_PROGRAMS} && {builds} && {test}" if builds else test


def _runner_in(words: list[str]) -> tuple[str, int] | None:
    """Return the test runner among a command's words, and its place. A wrapper such as nyc may come first."""
    for place, word in enumerate(words):
        if found := re.fullmatch(r"(?:\S*node_modules/\S*/)?_?(vitest|jest|mocha)(?:\.[cm]?js)?", word):
            return found[1], place
    if "node" in words and "--test" in words:
        return "node", words.index("node")
    return None


def _with_junit(runner: str, before: list[str], arguments: list[str]) -> str:
    variables = [word for word in before if ASSIGNMENT.match(word)]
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
