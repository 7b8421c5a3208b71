"""Working out a project's commands from its files, and trying them on its head commit."""

import json

import pytest

import harness
from harness.suite.mine.detect.base import Snapshot
from harness.suite.mine.detect.project import detect
from support.histories import commit
from support.trials import pairtrial

PACKAGE = '[project]\nname = "shop"\n'
FIND_PROGRAMS = 'export PATH="$PWD/node_modules/.bin:$PATH" && '


def detected(files):
    return detect(Snapshot(frozenset(files), lambda path: files[path].encode()))


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({}, "pip install pytest"),
        ({"requirements.txt": "numpy\n"}, "pip install -r requirements.txt pytest"),
        (
            {"requirements.txt": "numpy\n", "requirements-dev.txt": "\ufeffpytest>=8\r\nruff\r\n"},
            "pip install -r requirements.txt -r requirements-dev.txt",
        ),
        (
            {"setup.py": "", "requirements/tests.txt": "pytest\n", "requirements/docs.txt": "sphinx\n"},
            "pip install -e . -r requirements/tests.txt",
        ),
        (
            {"pyproject.toml": PACKAGE + 'optional-dependencies = {test = ["mock"], all = ["torch"]}'},
            "pip install -e '.[test]' pytest",
        ),
        ({"setup.py": "setup(extras_require={'dev': ['pytest'], 'gpu': GPU})"}, "pip install -e '.[dev]'"),
        (
            {
                "pyproject.toml": PACKAGE
                + '[dependency-groups]\na = ["mock"]\ndev = ["pytest", {include-group = "a"}]'
            },
            "pip install -e . pytest mock",
        ),
        (
            {"setup.py": "", "tox.ini": "[testenv]\ndeps =\n  pytest\n  old: six\n  {[a]b}\n  mock # why\n"},
            "pip install -e . pytest mock",
        ),
        (
            {
                "uv.lock": "",
                "pyproject.toml": PACKAGE + '[dependency-groups]\ndev = ["ruff"]\ntests = ["pytest"]',
            },
            "sync --frozen --inexact --no-default-groups --group tests",
        ),
        (
            {"pyproject.toml": '[tool.poetry]\ndependencies.a = "*"\ngroup.dev.dependencies.pytest = "*"'},
            "--only main,dev",
        ),
        (
            {"poetry.lock": "", "pyproject.toml": PACKAGE + '[dependency-groups]\ndev = ["pytest"]'},
            "--only dev",
        ),
        (
            {"poetry.lock": "", "pyproject.toml": '[tool.poetry]\ngroup.main.dependencies.a = "*"'},
            "--only main && python -m pip install pytest",
        ),
        ({"poetry.lock": "", "pyproject.toml": PACKAGE}, "--only-root && python -m pip install pytest"),
        (
            {"poetry.lock": "", "pyproject.toml": PACKAGE + 'dependencies = ["a"]'},
            "--only main && python -m pip install pytest",
        ),
        (
            {"poetry.lock": "", "pyproject.toml": PACKAGE + 'optional-dependencies.a = ["b"]'},
            "--only main && python -m pip install pytest",
        ),
        ({"pyproject.toml": "not toml ["}, "pip install pytest"),
    ],
)
def test_a_python_project_gets_what_its_tests_need_and_no_more(files, ending):
    assert detected(files | {"tests/test_shop.py": ""}).install.endswith(ending)


@pytest.mark.parametrize(
    "settings",
    ['[tool.setuptools_scm]\nwrite_to = "a/_v.py"', '[tool.hatch]\nbuild.hooks.vcs.version-file = "a/_v.py"'],
)
def test_a_version_file_is_generated_for_each_task(settings):
    assert "--no-build-isolation" in detected({"pyproject.toml": PACKAGE + settings, "test_a.py": ""}).setup
    assert detected({"pyproject.toml": PACKAGE, "test_a.py": ""}).setup is None


@pytest.mark.parametrize(
    ("scripts", "start", "ending"),
    [
        (
            {"test": "pnpm lint && vitest run --coverage --dir src", "lint": "eslint ."},
            "node_modules/.bin/vitest",
            "=false --dir src",
        ),
        (
            {"test": "cross-env TZ=UTC jest --bail -i"},
            "TZ=UTC JEST_JUNIT_OUTPUT_FILE={junit}",
            "--coverage=false -i",
        ),
        (
            {"test": "nyc npm run unit", "unit": "mocha -R dot -b 'test/**/*.js'"},
            "node_modules/.bin/mocha",
            "--no-bail 'test/**/*.js'",
        ),
        (
            {"pretest": "tsc -p .", "test": "c8 node --import tsx --test a/"},
            f"{FIND_PROGRAMS}npm run pretest && node --test",
            "={junit} --import tsx a/",
        ),
        (
            {"test": "run-s types unit", "types": "tsc --noEmit", "unit": "mocha"},
            "node_modules/.bin/mocha",
            "--no-bail",
        ),
    ],
)
def test_a_node_project_runs_what_its_test_script_does_less_linters_and_coverage(scripts, start, ending):
    test = detected({"package.json": json.dumps({"scripts": scripts}), "a.test.js": ""}).test
    assert test.startswith(start) and test.endswith(ending)


SCRIPTS = {
    "build": "node build.js",
    "build:a": "swc src -d lib",
    "build:b": "yarn rollup -c",
    "lint": "node own-linter.js",
    "mixed": "eslint . && cd lib && make",
    "postmixed": "cp a b",
    "unit": "microbundle && mocha && rm -r dist",
}


@pytest.mark.parametrize(
    ("script", "builds"),
    [
        ("yarn lint && yarn build && mocha", "npm run build"),
        ("npx tsc && npx tsc -p test --noEmit && mocha", "npx tsc"),
        ("cross-env A=1 rollup -c && A=1 npx eslint . && mocha", "cross-env A=1 rollup -c"),
        ("NODE_ENV=production webpack && prettier -c . && mocha", "NODE_ENV=production webpack"),
        ("npm run lint -ws && npm run build --workspaces && mocha", "npm run build --workspaces"),
        ("A=1 pnpm build --fast && npm ci && npm run unit", "A=1 npm run build -- --fast && microbundle"),
        ("run-s lint build:* unit", "npm run build:a && rollup -c && microbundle"),
        ("concurrently 'npm run build' make && mocha", "concurrently 'npm run build' make"),
        ("npm run mixed && mocha", "( cd lib && make && npm run postmixed )"),
        ("rm -r dist; node -e 'a();b()' && mocha", "( rm -r dist || true ) && node -e 'a();b()'"),
        ("if [ -d src ]; then make; fi && mocha", "if [ -d src ]; then make; fi"),
        ("npm run build && own-tool test && own-tool report", "npm run build"),
    ],
)
def test_every_step_before_the_runner_is_kept_unless_it_only_checks(script, builds):
    package = {"scripts": SCRIPTS | {"test": script}, "devDependencies": {"mocha": "*"}}
    test = detected({"package.json": json.dumps(package), "a.test.js": ""}).test
    assert test.startswith(f"{FIND_PROGRAMS}{builds} && node_modules/.bin/mocha ")


@pytest.mark.parametrize(
    ("files", "extra", "install"),
    [
        ({"package-lock.json": ""}, {}, "npm ci"),
        ({}, {}, "npm install"),
        ({}, {"devDependencies": {}}, None),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, {}, "pnpm@8."),
        ({"pnpm-lock.yaml": ""}, {"packageManager": "pnpm@10.1.0+sha512.ab"}, "pnpm@10.1.0 && pnpm install"),
    ],
)
def test_a_node_project_is_installed_by_its_lock_file(files, extra, install):
    package = json.dumps({"devDependencies": {"mocha": "*"}} | extra)
    found = detected(files | {"package.json": package, "test/a.js": ""}).install
    assert install in found if install else found is None


@pytest.mark.parametrize(
    ("files", "example"),
    [
        ({"go.mod": "module a\n"}, "go test ./..."),
        ({"Cargo.toml": ""}, "cargo test"),
        ({"package.json": '{"scripts": {"test": "npm test && ava"}}', "a.test.js": ""}, "npm test"),
    ],
)
def test_for_another_language_it_says_what_it_needs(tmp_path, files, example):
    commit(tmp_path / "repo", "Start", files)
    commit(tmp_path / "repo", "Add", {"a.c": "", "tests/a.c": ""})
    with pytest.raises(harness.BadInput, match=f'--test "{example}"'):
        harness.mine_tasks(tmp_path / "repo", tmp_path / "suite")


def test_a_failing_install_command_stops_mining_at_the_head_commit(tmp_path):
    commit(tmp_path / "repo", "Start", {"a.sh": ""})
    commit(tmp_path / "repo", "Add", {"b.sh": "", "tests/b.sh": ""})
    with pytest.raises(harness.BadInput, match=r"(?s)install command failed.*no-such-installer.*--install"):
        harness.mine_tasks(tmp_path / "repo", tmp_path / "suite", test="true", install="no-such-installer")
    with pytest.raises(harness.BadInput, match=r"absent\.txt: is neither here nor in the repository"):
        harness.mine_tasks(tmp_path / "repo", tmp_path / "suite", test="true", requirements=["absent.txt"])
    assert not (tmp_path / "suite/mined.jsonl").exists()


@pytest.mark.real
def test_when_npm_cannot_stand_in_for_yarn_it_asks_for_yarns_command(tmp_path):
    package = {"workspaces": ["a"], "scripts": {"prepare": "absent-yarn build", "test": "mocha"}}
    commit(tmp_path / "repo", "Start", {"package.json": json.dumps(package), "yarn.lock": ""})
    commit(tmp_path / "repo", "Add", {"a.js": "", "test/a.js": ""})
    with pytest.raises(harness.BadInput, match=r'(?s)absent-yarn.*npm was tried.*--install "yarn install'):
        harness.mine_tasks(tmp_path / "repo", tmp_path / "suite")


@pytest.mark.parametrize("program", ["deno", "pnpm", "yarn"])
def test_the_commands_are_printed_and_a_toolchain_that_they_call_is_found(tmp_path, monkeypatch, program):
    (tmp_path / "tools/bin").mkdir(parents=True)
    (tmp_path / "tools/bin" / program).write_text('#!/bin/sh\nsh "$@"\n')
    (tmp_path / "tools/bin" / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "tools/bin"), prepend=":")
    commit(tmp_path / "shop", "Start", {"a.sh": ""})
    commit(tmp_path / "shop", "Add", {"b.sh": "", "tests/b.sh": "test -f b.sh && test -d deps\n"})
    test = f"{program} tests/b.sh"

    done = pairtrial("tasks", "mine", "shop", "--test", test, "--install", "mkdir deps", cwd=tmp_path)

    printed = done.stderr.replace("toolchains: node, ", "toolchains: ")  # Node may lie outside /usr too.
    assert f"toolchains: {program}\ninstall: mkdir deps\ntest: {test}\nOn the head commit" in printed
    assert len(harness.list_tasks(tmp_path / "shop-tasks")) == 1


@pytest.mark.parametrize(
    ("paths", "ending"),
    [
        (["test.py"], "{junit} test.py"),
        (["my app/tests.py", "shop/tests.py"], "{junit} 'my app/tests.py' shop/tests.py"),
        (["shop/test.py", "tests/test_shop.py"], "{junit}"),
    ],
)
def test_test_files_that_pytest_would_not_find_are_named(paths, ending):
    assert detected({"setup.py": ""} | dict.fromkeys(paths, "")).test.endswith(ending)
