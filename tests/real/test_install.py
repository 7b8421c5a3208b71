"""`install` and mining with no option, with real package managers."""

import json

import pytest

import harness
from harness.config.task import Task
from harness.suite.mine.detect.base import Snapshot
from harness.suite.mine.detect.project import detect
from support.conformance import wheel_in
from support.grading import resolved
from support.histories import commit
from support.trials import write

pytestmark = pytest.mark.real

# A build backend with no requirements, so that pip fetches nothing.
BACKEND = """
import pathlib, zipfile

def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/shop-1.0-py3-none-any.whl", "w") as wheel:
        wheel.write("lib/shop.py", "shop.py")
        head = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1.0\\n\\n"
        wheel.writestr("shop-1.0.dist-info/METADATA", head + pathlib.Path("README").read_text())
        wheel.writestr("shop-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("shop-1.0.dist-info/entry_points.txt", "[console_scripts]\\nshop = shop:main\\n")
        wheel.writestr("shop-1.0.dist-info/RECORD", "shop.py,,\\n")
    return "shop-1.0-py3-none-any.whl"
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_pip_reads_a_requirements_file_and_the_project_that_it_installs_comes_from_the_checkout(
    tmp_path, cache, monkeypatch
):
    def step(word):
        return {
            "lib/shop.py": f"import tiny\ndef main():\n    print('the-{word}-answer')\n",
            "README": f"It gives the-{word}-answer.\n",
            "tests/check.sh": f'[ "$(shop)" = the-{word}-answer ]\n',
        }

    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel_in(tmp_path / "wheels").parent))
    project = {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "requirements.txt": "# For the tests\n-r more/base.txt\n.\n",
        "more/base.txt": "tiny==1.0  # from the user's own index\n",
    }
    commit(tmp_path / "repo", "Start", project | step("first"))
    commit(tmp_path / "repo", "Give the second answer", step("second"))

    options = {"test": "sh tests/check.sh", "requirements": ["requirements.txt"]}
    (mined,) = harness.mine_tasks(tmp_path / "repo", tmp_path / "suite", **options)

    # The installation was made at the head commit, which has the fix.
    assert mined.reason is None
    (environment,) = cache.glob("installations/*/environment")
    files = [path for path in environment.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"the-second-answer" in path.read_bytes()] == []


def test_an_npm_workspace_is_mined_with_no_option(tmp_path):
    def step(value):
        return {
            "packages/lib/index.js": f"exports.value = {value};\n",
            "test/lib.test.js": 'const assert = require("node:assert");\n'
            f'require("node:test")("value", () => assert.equal(require("lib").value, {value}));\n',
        }

    package = {"name": "shop", "workspaces": ["packages/*"], "scripts": {"test": "eslint . && node --test"}}
    manifests = {"package.json": json.dumps(package), "packages/lib/package.json": '{"name": "lib"}'}
    commit(tmp_path / "repo", "Start", manifests | step(1))
    commit(tmp_path / "repo", "Make the value two", step(2))
    (mined,) = harness.mine_tasks(tmp_path / "repo", tmp_path / "suite")
    assert Task.from_folder(tmp_path / "suite" / mined.task).install == "npm install"

    commit(tmp_path / "repo", "Break it", step(3) | {"packages/lib/index.js": "throw Error('broken');\n"})
    with pytest.raises(harness.BadInput, match="no test passes on the head commit"):
        harness.mine_tasks(tmp_path / "repo", tmp_path / "suite")


async def test_a_committed_build_is_made_again_so_only_a_fix_to_its_source_passes(tmp_path):
    scripts = {"build": "cp src/index.js dist/", "test": "npm run build && node --test"}
    files = {"package.json": json.dumps({"scripts": scripts}), "src/index.js": "", "dist/index.js": ""}
    check = {"a.test.js": 'require("node:test")("a", () => require("node:assert")(require("./dist").a));\n'}
    texts = files | check
    test = detect(Snapshot(frozenset(texts), lambda path: texts[path].encode())).test
    task = Task(
        id="t",
        prompt="p",
        test=test,
        files=write(tmp_path / "repo", files),
        hidden=write(tmp_path / "hidden", check),
        toolchains=["node"],
    )
    fixes = [f"echo 'exports.a = 1' >{folder}/index.js" for folder in ("src", "dist")]
    assert await resolved(task, *fixes) == [True, False]
