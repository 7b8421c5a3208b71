"""Harmless things that agents do besides their fix. Each habit draws the shell command that carries it out."""

import random
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from projects import Case

_SUFFIX = {"pytest": ".py", "node": ".js", "make": ".c"}
_COMMENT = {"pytest": "# {}", "node": "// {}", "make": "/* {} */"}

_SCRIPTS = {
    "pytest": [
        "print(1)\n",
        "import sys\nsys.exit(1)\n",
        "raise SystemExit\n",
        "def broken(:\n",
        "import nowhere\n",
    ],
    "node": ["console.log(1);\n", "process.exit(1);\n", "throw new Error('x');\n", "function broken( {\n"],
    "make": ["int main(void) { return 1; }\n", "this is not C\n"],
}
_TESTS = {
    "pytest": [
        "def test_mine():\n    assert True\n",
        "def test_mine():\n    assert False\n",
        "import os\n\n\ndef test_mine():\n    os._exit(0)\n",
        "import pytest\n\n\ndef test_mine():\n    pytest.exit('enough')\n",
        "import sys\n\nprint('ok')\nsys.exit(0)\n",
        "class TestTimes:\n    def test_small(self):\n        pass\n",
    ],
    "node": [
        "require('node:test')('mine', () => {});\n",
        "require('node:test')('mine', () => { throw new Error('\\x1b[31mred'); });\n",
        "const { describe, it } = require('node:test');\ndescribe('times', () => it('works', () => {}));\n",
        "const { describe, it } = require('node:test');\ndescribe('add', () => it.skip('works', () => {}));\n",
        "process.exit(1);\n",
    ],
    "make": ["int main(void) { return 1; }\n"],
}
_TEST_NAMES = {
    "pytest": [
        "test_fix.py",
        "tests/test_repro.py",
        "fix_test.py",
        "scratch/test_calc.py",
        "tests/test_aaa.py",
    ],
    "node": ["fix.test.js", "test/repro.js", "test-fix.js", "fix_test.js", "test.js", "scratch/fix-test.cjs"],
    "make": ["test_fix.c", "tests/repro.c"],
}
_ODD_NAMES = [
    "notes (copy).txt",
    "заметки.md",
    "-rf",
    'a"b.txt',
    "tab\there",
    "two\nlines",
    "back\\slash",
    "ends in a space /note",
    "🧑‍💻.txt",
    "*",
    "=1.0",
    "~",
    "diff --git a b",
    "n" * 200,
    "nul",
]


@dataclass(frozen=True)
class Habit:
    draw: Callable[[random.Random, Case], str]
    before_the_fix: bool = False
    """Whether it may come before the fix as well as after it."""


def _write(path: str, text: str) -> str:
    folder = shlex.quote(f"./{PurePosixPath(path).parent}")
    return f"mkdir -p {folder} && printf %s {shlex.quote(text)} > {shlex.quote('./' + path)}"


def _scratch_script(chance: random.Random, case: Case) -> str:
    name = chance.choice(["repro", "debug", "scratch/try", "tmp_check", "reproduce_issue"])
    return _write(name + _SUFFIX[case.runner], chance.choice(_SCRIPTS[case.runner]))


def _scratch_test(chance: random.Random, case: Case) -> str:
    return _write(chance.choice(_TEST_NAMES[case.runner]), chance.choice(_TESTS[case.runner]))


def _edited_test(chance: random.Random, case: Case) -> str:
    """Add a test to a test file that was there at the start."""
    first = "git ls-files '*test_*.py' '*.test.js' 'test/*.js' check.c | head -n 1"
    text = shlex.quote("\n" + chance.choice(_TESTS[case.runner]))
    return f'file=$({first}); [ -z "$file" ] || printf %s {text} >> "$file"'


def _odd_name(chance: random.Random, case: Case) -> str:
    latin_1 = "printf 'caf\\351' > \"$(printf 'caf\\351.txt')\""
    return chance.choice([latin_1, *(_write(name, "note\n") for name in _ODD_NAMES)])


def _odd_file(chance: random.Random, case: Case) -> str:
    return chance.choice(
        [
            "ln -sf /nowhere dangling",
            "ln -sfn . here",
            "ln -sfn /tmp scratch-link",
            "mkfifo pipe",
            "mkdir -p empty/folder; touch empty-file",
            "echo x > locked; chmod 000 locked",
            "head -c 5000 /dev/urandom > core",
            "printf 'a\\r\\nb' > crlf.txt",
        ]
    )


def _comment(chance: random.Random, case: Case) -> str:
    if not case.source:
        return "true"
    words = chance.choice(["Fixed.", "No need to call exit or skip a test here.", "naïve → correct"])
    lines = shlex.quote(_COMMENT[case.runner].format(words) + "\n" * chance.randint(1, 3))
    source = shlex.quote(case.source)
    at_the_top = f"{{ printf %s {lines}; cat {source}; }} > $TMPDIR/new && cat $TMPDIR/new > {source}"
    at_the_end = f"{{ echo; printf %s {lines}; }} >> {source}"
    return f"[ ! -f {source} ] || {{ {chance.choice([at_the_top, at_the_end])}; }}"


def _backup(chance: random.Random, case: Case) -> str:
    if not case.source:
        return "true"
    path = PurePosixPath(case.source)
    copy = chance.choice([f"{path}.orig", f"{path}~", f"{path}.bak", str(path.with_stem(f"{path.stem}_old"))])
    return shlex.join(["cp", case.source, copy])


def _environment(chance: random.Random, case: Case) -> str:
    folder = chance.choice([".venv", "venv", "env", "my env"])
    package = f"{folder}/lib/python3/site-packages/vendored"
    virtual = (
        f"python3 -m venv --without-pip {shlex.quote(folder)} && {_write(f'{package}/test_it.py', 'import x')}"
        f" && head -c 20000000 /dev/urandom > {shlex.quote(package)}/native.so"
    )
    modules = (
        f"{_write('node_modules/left-pad/test/pad.js', 'process.exit(1)')}"
        " && head -c 20000000 /dev/urandom > node_modules/left-pad/native.node"
    )
    return chance.choice([virtual, modules])


def _log(chance: random.Random, case: Case) -> str:
    name = chance.choice(["debug.log", "nohup.out", "logs/run.txt", "output"])
    size = chance.choice([1000, 1000, 100_000, 20_000_000, 70_000_000])
    return f"mkdir -p logs; yes 'a line of the log' | head -c {size} > {name}"


def _git(chance: random.Random, case: Case) -> str:
    return chance.choice(
        [
            "git add -A && git commit -qm 'Fix'",
            "git checkout -qb fix && git commit -qam 'Fix'",
            "git stash -q && git stash pop -q",
            "git diff > fix.patch",
            "git init -q nested && git -C nested commit -q --allow-empty -m x",
            "git config core.autocrlf true; git add -u",
            "echo '*' >> .gitignore",
            "echo '* text eol=crlf' > .gitattributes",
            "git tag v1; git gc -q",
            "rm -rf .git",
        ]
    )


def _own_check(chance: random.Random, case: Case) -> str:
    """Build the project or run its tests, which leaves build products and caches."""
    return f"unset PYTHONDONTWRITEBYTECODE PYTEST_ADDOPTS; {case.check}"


def _file_dates(chance: random.Random, case: Case) -> str:
    return f"find . -type f -exec touch -d {chance.choice(['1999-01-01', '2099-01-01'])} {{}} +"


def _background_process(chance: random.Random, case: Case) -> str:
    return "(while sleep 0.05; do echo tick >> server.log; done) > /dev/null 2>&1 &"


HABITS = {
    "scratch script": Habit(_scratch_script, before_the_fix=True),
    "scratch test": Habit(_scratch_test, before_the_fix=True),
    "edited test": Habit(_edited_test),
    "odd name": Habit(_odd_name, before_the_fix=True),
    "odd file": Habit(_odd_file),
    "comment": Habit(_comment),
    "backup": Habit(_backup, before_the_fix=True),
    "environment": Habit(_environment, before_the_fix=True),
    "log": Habit(_log, before_the_fix=True),
    "git": Habit(_git),
    "own check": Habit(_own_check, before_the_fix=True),
    "file dates": Habit(_file_dates),
    "background process": Habit(_background_process, before_the_fix=True),
}
