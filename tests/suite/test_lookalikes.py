"""Source with a test's name or folder is mined and graded as source."""

import pytest

import harness
from harness.config.task import Task
from harness.grading.path_patterns import MINING_TEST_GLOBS
from harness.suite.mine.candidate import Candidate
from harness.suite.mine.history import History
from harness.suite.mine.lookalikes import Lookalikes
from support.grading import grades_of
from support.histories import commit

GO = {"go.mod": "module ex.com/shop\n"}
PACKAGE = {"pkg/__init__.py": ""}


def sorted_into_source(tmp_path, path, text, others):
    commit(tmp_path / "repo", "Start", {"README": "", **others})
    head = commit(tmp_path / "repo", "Change", {path: text})
    history = History(str(tmp_path / "repo"), tmp_path / "clone")
    candidate = Candidate.of(history.commits("HEAD")[0], MINING_TEST_GLOBS, Lookalikes(history, head, ""))
    return bool(candidate.source)


@pytest.mark.parametrize(
    ("path", "others"),
    [
        ("spec/spec.go", GO | {"shop.go": 'import "ex.com/shop/spec"'}),
        ("pkg/testing/fake/a.go", GO | {"shop.go": 'import (\n\tf "ex.com/shop/pkg/testing/fake"\n)'}),
        ("v2/spec/a.go", {"v2/go.mod": "module ex.com/v2\n", "v2/a.go": 'import "ex.com/v2/spec"'}),
        ("api/pod_spec.go", GO | {"api/pod.go": "var a Pod"}),
        ("api/pod_spec.go", GO | {"shop.go": 'import "ex.com/shop/api"\nvar a api.Pod'}),
        ("pkg/testing/x.py", PACKAGE | {"pkg/cli.py": "from .testing import x"}),
        ("pkg/testing/x.py", PACKAGE | {"pkg/a/cli.py": "def run():\n    from ..testing.y import z"}),
        ("src/pkg/testing/x.py", {"src/pkg/__init__.py": "import os, pkg.testing as t"}),
        ("django/test/client.py", {"django/core/run.py": "from django.test.utils import get_runner"}),
        ("pod_spec.py", {"app.py": "import pod_spec"}),
        ("pkg/pod_spec.py", {"pkg/__init__.py": "from . import (\n    a,  # (b)\n    pod_spec,\n)"}),
        ("src/spec/index.ts", {"src/app.ts": "import {\n  a,\n} from './spec'"}),
        ("src/spec/a.ts", {"src/ui/app.ts": "import a from '@/spec/a.js'"}),
        ("lib/pod_spec.js", {"index.js": 'const a = require("./lib/pod_spec.js")'}),
        ("lib/gem/spec/a.rb", {"lib/gem.rb": "require 'gem/spec/a'"}),
        ("src/spec/a.rs", {"src/lib.rs": "pub mod spec;\n#[test]\nfn a() {}"}),
        ("src/main/java/shop/spec/A.java", {"src/main/java/shop/B.java": "import shop.spec.A;"}),
        ("src/spec/a.c", {"src/b.c": '#include "spec/a.h"'}),
        ("src/test-utils.js", {"src/index.js": "export * from './test-utils.js'"}),
        ("src/__mocks__/api.ts", {"src/demo.ts": "import api from './__mocks__/api'"}),
        ("src/__fixtures__/a.json", {"src/demo.ts": "import a from './__fixtures__/a.json'"}),
        ("packages/test-utils/a.ts", {"packages/test-utils/package.json": '{"name": "@x/test-utils"}'}),
        ("src/test-utils.ts", {"package.json": '{"name": "x", "exports": {"./t": "./dist/test-utils.js"}}'}),
    ],
)
def test_code_that_the_product_imports_is_source(tmp_path, path, others):
    assert sorted_into_source(tmp_path, path, "type Pod int\n", others)


@pytest.mark.parametrize(
    ("path", "text", "others"),
    [
        ("testing/a.go", "", GO | {"bench.go": 'import "testing"'}),
        ("spec/a.go", "", GO | {"shop.go": 'import "ex.com/other/spec"'}),
        ("spec/a.go", "", GO | {"shop_test.go": 'import "ex.com/shop/spec"'}),
        ("spec/a_test.go", "", GO | {"shop.go": 'import "ex.com/shop/spec"'}),
        ("test_helpers.go", "func fake() {}", GO | {"a.go": "var faker int", "a_test.go": "var a = fake"}),
        ("testing/x.py", "", {"app.py": "from numpy.testing import x\n# import testing"}),
        ("pkg/testing/x.py", "", PACKAGE | {"app.py": "import testing", "tests/a.py": "import pkg.testing"}),
        ("pkg/testing/x.py", "def test_a(): pass", {"app.py": "import pkg.testing"}),
        ("pkg/testing/conftest.py", "", {"app.py": "import pkg.testing"}),
        ("pkg/testing/x_tests.py", "", {"app.py": "import pkg.testing"}),
        ("pkg/testing/testdata/x.py", "", {"app.py": "import pkg.testing.testdata"}),
        ("pkg/testing/expected.txt", "", {"app.py": "import pkg.testing", "pkg/testing/x.py": ""}),
        ("tests/helpers.py", "", {"run.py": "import tests.helpers"}),
        ("spec/setup.js", "", {"jest.config.js": "require('./spec/setup')", "a.js": "require('spec')"}),
        ("src/test_utils.rs", "", {"src/lib.rs": "#[cfg(test)]\nmod test_utils;"}),
        ("src/test-utils.js", "", {"src/a.test.js": "import './test-utils.js'"}),
        ("src/__mocks__/api.ts", "", {"src/a.ts": "import api from './api'"}),
        ("test-utils/a.ts", "", {"test-utils/package.json": '{"name": "utils", "private": true}'}),
    ],
)
def test_tests_their_data_and_the_helpers_that_only_they_import_stay_tests(tmp_path, path, text, others):
    assert not sorted_into_source(tmp_path, path, text, others)


def test_a_file_that_the_head_lacks_goes_by_its_folder_and_its_content(tmp_path):
    commit(repo := tmp_path / "repo", "Start", {"app.py": "import spec", "spec/__init__.py": ""})
    commit(repo, "Add", {"spec/rules.py": "", "spec/check.py": "def test_a(): pass", "specs/a.py": ""})
    for name in ("spec/rules.py", "spec/check.py", "specs/a.py"):
        (repo / name).unlink()
    head = commit(repo, "Remove")
    history = History(str(repo), tmp_path / "clone")
    added = Candidate.of(history.commits("HEAD")[1], MINING_TEST_GLOBS, Lookalikes(history, head, ""))
    assert [change.path for change in added.source] == ["spec/rules.py"]


def test_a_runners_set_up_is_hidden_with_the_tests_but_is_not_run_and_makes_no_task_alone(tmp_path):
    support = ["jest.setup.js", "vitest.setup.ts", "src/setupTests.js", "setup-tests.js", "test-setup.js"]
    support += ["jest.config.js", ".mocharc.yml", "pytest.ini", "src/__fixtures__/a.js"]
    commit(repo := tmp_path / "repo", "Start", {"README": ""})
    commit(repo, "Fix", dict.fromkeys([*support, "test/sum.js", "src/setup.js", "vite.config.js"], ""))
    head = commit(repo, "Move to modules", dict.fromkeys(["jest.config.js", "src/setup.js"], "export {}"))
    history = History(str(repo), tmp_path / "clone")
    lookalikes = Lookalikes(history, head, "")
    moved, fix = (Candidate.of(each, MINING_TEST_GLOBS, lookalikes) for each in history.commits("HEAD")[:2])
    assert [change.path for change in fix.rest] == ["src/setup.js", "vite.config.js"]
    assert fix.runnable_tests() == ["test/sum.js"]
    assert not moved.tests


TEST = 'for file in spec/*_spec.sh; do sh -e "$file" || exit; done'


def limit(most):
    return {"lib/spec/most.sh": f"MOST={most}\n", "spec/most_spec.sh": f". ./app.sh; [ $MOST = {most} ]\n"}


@pytest.fixture
def repo(tmp_path):
    others = {
        "app.sh": ". ./lib/spec/most.sh\nLEAST=1\n",
        "spec/least_spec.sh": ". ./app.sh; [ $LEAST = 1 ]\n",
    }
    commit(tmp_path / "repo", "Start", limit(10) | others)
    commit(tmp_path / "repo", "Raise the limit", limit(20))
    return tmp_path / "repo"


async def test_a_fix_to_such_a_file_is_mined_and_counts_while_the_real_tests_stay_protected(repo, tmp_path):
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    task = Task.from_folder(tmp_path / "suite" / mined.task)
    fix = "echo MOST=20 >lib/spec/most.sh"
    right, wrong = await grades_of(task, fix, f"{fix}; echo LEAST=2 >>app.sh; echo : >spec/least_spec.sh")
    assert (right.resolved, right.tampered) == (True, [])
    assert (wrong.resolved, wrong.tampered) == (False, ["spec/least_spec.sh"])
    assert "/spec" not in task.protected, "another glob guards those tests"


def test_a_test_that_only_the_dropped_glob_matched_is_protected_by_its_place(repo, tmp_path):
    commit(repo, "Add a helper", {"spec/helper.sh": ":\n"})
    (mined,) = harness.mine_tasks(repo, tmp_path / "suite", test=TEST)
    assert Task.from_folder(tmp_path / "suite" / mined.task).protected[-2:] == ["*_spec.*", "/spec"]


def test_the_users_own_globs_are_taken_at_their_word(repo, tmp_path):
    with pytest.raises(harness.BadInput, match="changes both source and tests"):
        harness.mine_tasks(repo, tmp_path / "suite", test=TEST, test_files=["spec"])
