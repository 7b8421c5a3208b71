import shutil
import tarfile
from pathlib import Path

import pytest

import harness
from support.histories import commit, git
from support.trials import TWO_ARMS, write

pytestmark = pytest.mark.real

RELEASES = Path(__file__).parents[2] / ".cache/releases"


@pytest.mark.long
def test_a_history_of_real_releases_yields_the_tasks_that_they_are_known_to_hold(tmp_path):
    repo = tmp_path / "sqlparse"
    for version in ("0.5.0", "0.5.1", "0.5.2", "0.5.3"):
        with tarfile.open(RELEASES / f"sqlparse-{version}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        if repo.exists():
            git(repo, "rm", "-r", "--quiet", ".")
        shutil.copytree(tmp_path / f"sqlparse-{version}", repo, dirs_exist_ok=True)
        commit(repo, version)

    test = "python -m pytest -o addopts= --junitxml={junit} {tests}"
    mined = harness.mine_tasks(repo, tmp_path / "suite", test=test, requirements=["pytest==9.2.0"])

    # 0.5.3 changed no test.
    targets = {task.id: len(task.calibration.targets) for task in harness.check_tasks(tmp_path / "suite")}
    assert {c.subject: targets[c.task] for c in mined} == {"0.5.1": 11, "0.5.2": 1}


def test_a_javascript_project_is_mined_and_a_trial_runs_on_it(tmp_path):
    def project(exports, *checks):
        head = 'const { test } = require("node:test"), assert = require("node:assert");\n'
        cases = [f'test("case {n}", () => assert.equal({check}));\n' for n, check in enumerate(checks)]
        return {
            "lib/text.js": "".join(f"exports.{line};\n" for line in exports),
            "lib/text.test.js": f'{head}const text = require("./text");\n{"".join(cases)}',
        }

    repo, slug, short = (
        tmp_path / "text",
        'slug = (s) => s.replaceAll(" ", "-")',
        "shorten = (s) => s.slice(0, 3)",
    )
    checks = ['text.slug("a b"), "a-b"', 'text.slug("a b c"), "a-b-c"', 'text.shorten("abcd"), "abc"']
    commit(repo, "Start", project([slug.replace("All", "")], *checks[:1]) | {"package.json": "{}\n"})
    commit(repo, "Turn every space into a dash, not only the first", project([slug], *checks[:2]))
    commit(repo, "Add a way to cut a text to three characters", project([slug, short], *checks))

    test = "node --test --test-reporter=junit --test-reporter-destination={junit} {tests}"
    feature, _ = harness.mine_tasks(repo, tmp_path / "tasks", test=test)

    found = {task.title[:4]: task.calibration for task in harness.check_tasks(tmp_path / "tasks")}
    assert {title: (len(c.targets), len(c.kept)) for title, c in found.items()} == {
        "Turn": (1, 1),
        "Add ": (1, 2),
    }
    assert "- `shorten`" in (tmp_path / "tasks" / feature.task / "prompt.md").read_text()
    write(tmp_path, {"trial.toml": f'[simulation]\nskill = 1.0\n[tasks]\npath = "tasks"\n{TWO_ARMS}'})
    assert harness.run_trial(tmp_path / "trial.toml", tmp_path / "out").arms["solo"].resolved == 2
