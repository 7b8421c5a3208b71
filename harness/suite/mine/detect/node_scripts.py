"""Breaks the scripts of a package.json into steps, and tells which of them only check the code."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'])+""")
ASSIGNMENT = re.compile(r"\w+=")

_TOKEN = re.compile(r"""&&|[;()\n]|\s|(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|[^\s;()&])+|.""")
_OPENERS = ("(", "{", "if", "for", "while", "until")
_CLOSERS = (")", "}", "fi", "done")
_CALLS_SCRIPT = re.compile(
    r"\b(?:npm|pnpm|yarn|node(?= +--run)) +(?:(?:run|run-script|--run|-s|--silent) +)*"
    r"([\w:.-]+)(?: +--(?= |$))?(.*)"
)
_CALLS_SCRIPTS = re.compile(r"(?:run-[sp]|npm-run-all) +(.*)")
_ELSEWHERE = re.compile(r"(?:^| )(?:--workspaces?|-ws?|--prefix|--recursive|-r|--filter|-C)(?:[ =]|$)")
_YARN_RUNS_PROGRAM = re.compile(
    r"^((?:\w+=\S* +)*)yarn +(?:(?:run|exec|-s|--silent) +)*(?!workspaces?\b|install\b)"
)

_WRAPPERS = re.compile(r"\w+=.*|-.*|cross-env|env|npx|npm|pnpm|yarn|exec|run|run-script|workspaces")
_CHECK_NAME = r"(?:(?:test|check|ci):)?(?:\w*lint|format|fmt|prettier|spell(?:check)?)(?:[:-][\w:-]+)?"
_CHECK = re.compile(
    rf"""(?:{_CHECK_NAME} | (?:ts-|semi)?standard | xo | js(?:hint|cs) | biome | rome | dprint | oxfmt | cspell
    | tsd | tstyche | attw | knip | depcheck | size-limit | bundlesize | (?:svelte|editorconfig)-check(?:er)?
    | flow(?:\ check|$) | (?:vue-)?ts(?:c|go)\ .*--noEmit(?!\ false) | (?:gts|ts-scripts)\ (?:lint|check|fix|format)
    | codecov | coveralls | (?:nyc|c8|istanbul)\ (?:report|check-coverage)
    )(?:\ |$)""",
    re.VERBOSE,
)
# These need the network, and the task's install command does their work.
_FETCHES = re.compile(r"(?:npm|pnpm|yarn) +(?:ci|i|install|audit|outdated)(?: |$)|yarn$")


@dataclass(frozen=True)
class Step:
    """One command of a script."""

    text: str
    is_check: bool = False
    """Whether it is known to make nothing that the tests could need."""
    may_fail: bool = False
    uses_yarn: bool = False
    calls: tuple["Step", ...] = ()
    """The steps of the script that it runs, if it runs one."""

    def leaves(self) -> Iterator["Step"]:
        """Yield the commands that it comes down to."""
        if not self.calls:
            yield self
        for step in self.calls:
            yield from step.leaves()


def steps_of(name: str, scripts: Mapping[str, object]) -> list[Step]:
    """Return the steps of a script, with its `pre` and `post` scripts."""
    return _steps(name, "", scripts, frozenset())


def steps_before(last: Step, steps: Sequence[Step]) -> list[Step]:
    """Return the steps that have ended when `last` starts. It may lie in a script that one of them calls."""
    for place, step in enumerate(steps):
        if any(leaf is last for leaf in step.leaves()):
            return [*steps[:place], *steps_before(last, step.calls)]
    return []


def without_checks(steps: Sequence[Step]) -> str:
    """Return a shell command that does the work of these steps, less their checks. It is empty if none is left."""
    commands = []
    for step in steps:
        # A script that is needed whole is left to npm, which gives it its variables and reads the patched manifest.
        if step.calls and not all(map(_runs_whole, step.calls)):
            command = without_checks(step.calls)
        else:
            command = "" if step.is_check and not step.calls else _YARN_RUNS_PROGRAM.sub(r"\1", step.text)
        if command:
            command += " || true" * step.may_fail
            commands.append(f"( {command} )" if "||" in command else command)
    joined = " && ".join(commands)
    return f"( {joined} )" if any(step.text.startswith("cd ") for step in steps) else joined


def _runs_whole(step: Step) -> bool:
    """Return whether npm can run a script as it stands. That rules out Yarn, which is not installed."""
    return not step.uses_yarn and (all(map(_runs_whole, step.calls)) if step.calls else not step.is_check)


def _steps(name: str, arguments: str, scripts: Mapping[str, object], seen: frozenset[str]) -> list[Step]:
    if name in seen or name not in scripts:
        return []
    seen |= {name}
    steps = _call(f"pre{name}", [], "", scripts, seen)
    for text, may_fail in _split(f"{scripts[name]}{arguments}"):
        uses_yarn = "yarn" in WORD.findall(text)
        for step in _resolve(text, scripts, seen):
            is_check = step.is_check or bool(re.fullmatch(_CHECK_NAME, name))
            steps.append(
                replace(step, is_check=is_check, may_fail=may_fail or step.may_fail, uses_yarn=uses_yarn)
            )
    return steps + _call(f"post{name}", [], "", scripts, seen)


def _resolve(text: str, scripts: Mapping[str, object], seen: frozenset[str]) -> list[Step]:
    one = _CALLS_SCRIPT.search(text)
    if one and one[1] in scripts and _is_plain_call(text, one.start()):
        variables = [word for word in WORD.findall(text[: one.start()]) if ASSIGNMENT.match(word)]
        return _call(one[1], variables, one[2], scripts, seen)
    if several := _CALLS_SCRIPTS.match(text):
        calls = [word.strip("\"'").partition(" ") for word in WORD.findall(several[1])]
        return [
            step
            for pattern, _, arguments in calls
            for name in scripts
            if fnmatchcase(name, pattern) and ("**" in pattern or name.count(":") == pattern.count(":"))
            for step in _call(name, [], arguments.removeprefix("--"), scripts, seen)
        ]
    return [Step(text, is_check=_is_check(text))]


def _is_plain_call(text: str, start: int) -> bool:
    """Return whether the call at `start` is of this package's script, and is neither quoted nor nested."""
    if all(word.start() != start for word in WORD.finditer(text)):
        return False
    own_options = text.partition(" -- ")[0]
    return not (_ELSEWHERE.search(own_options) or text.startswith(("(", "{ ", "if ", "for ")))


def _call(
    name: str, variables: list[str], arguments: str, scripts: Mapping[str, object], seen: frozenset[str]
) -> list[Step]:
    """Return the one step that runs a script, or none if that would do nothing."""
    arguments, forgiven = re.subn(r" *\|\| *(true|:|exit 0)$", "", arguments.replace(" --if-present", ""))
    arguments = re.sub(r"^ +(--silent|-s)$", "", arguments)
    inner = _steps(name, arguments and f" {arguments.strip()}", scripts, seen)
    inner = [_with_variables(step, variables) for step in inner]
    words = [*variables, "npm run", name, *(["--", arguments.strip()] if arguments else [])]
    return [Step(" ".join(words), may_fail=bool(forgiven), calls=tuple(inner))] if inner else []


def _with_variables(step: Step, variables: list[str]) -> Step:
    calls = tuple(_with_variables(inner, variables) for inner in step.calls)
    return replace(step, text=" ".join([*variables, step.text]), calls=calls)


def _split(script: str) -> Iterator[tuple[str, bool]]:
    """Yield a script's outermost commands, each with whether the script goes on if it fails."""
    text, depth, starts_command = "", 0, True
    for token in _TOKEN.findall(script.strip().rstrip(";")):
        if token in ("&&", ";", "\n") and depth <= 0:
            if text.strip():
                yield text.strip(), token != "&&"
            text, starts_command = "", True
            continue
        text += token
        if token in ("(", ")") or starts_command:
            depth += (token in _OPENERS) - (token in _CLOSERS)
        if token != " ":
            starts_command = token in ("&&", ";", "\n", "||", "(", "{", "then", "do", "else")
    if text.strip():
        yield text.strip(), False


def _is_check(text: str) -> bool:
    words = WORD.findall(text)
    while words and _WRAPPERS.fullmatch(words[0]):
        words.pop(0)
    program = re.sub(r"^\S*node_modules/\.bin/", "", " ".join(words))
    return bool(_CHECK.match(program) or _FETCHES.match(text))
