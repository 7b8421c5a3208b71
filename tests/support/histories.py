"""Git histories for mining, and a SWE-bench row made from one."""

import json
import subprocess

from support.trials import write


def git(repo, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *settings, *arguments], cwd=repo, check=True, capture_output=True
    ).stdout.decode()


def commit(repo, message, files=None):
    if not (repo / ".git").exists():
        repo.mkdir(parents=True, exist_ok=True)
        git(repo, "init", "--quiet")
    write(repo, files or {})
    git(repo, "add", "--all", "--force")
    git(repo, "commit", "--quiet", "--allow-empty-message", "--message", message)
    return git(repo, "rev-parse", "HEAD").strip()


BROKEN = "def half(n):\n    return n // 2\n"
FIXED = "def half(n):\n    return n / 2\n"
OLD_TESTS = "import pytest\nfrom calc import half\n\ndef test_even():\n    assert half(4) == 2\n"
NEW_TESTS = (
    OLD_TESTS
    + '\n@pytest.mark.parametrize("name", ["an odd one"])\ndef test_odd(name):\n    assert half(3) == 1.5\n'
)


def swebench_row(repo, **changes):
    """Return a row in the hub's older format, with lists inside strings and a test ID that is cut at a space."""
    base = commit(repo, "Start", {"calc.py": BROKEN, "tests/test_calc.py": OLD_TESTS})
    commit(repo, "Fix", {"calc.py": FIXED, "tests/test_calc.py": NEW_TESTS})
    return {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": base,
        "problem_statement": "half(3) gives 1, and it should give 1.5.",
        "hints_text": "Use a single slash.",
        "patch": git(repo, "diff", base, "HEAD", "--", "calc.py"),
        "test_patch": git(repo, "diff", base, "HEAD", "--", "tests"),
        "version": "1.0",
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_odd[an"]),
        "PASS_TO_PASS": json.dumps(["tests/test_calc.py::test_even"]),
    } | changes
