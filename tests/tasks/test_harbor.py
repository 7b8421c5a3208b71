import pytest

import harness
from harness.tasks.harbor import Harbor
from support.harbor_tasks import make_harbor_task
from support.trials import TWO_ARMS, write


def test_a_task_has_no_canary_in_its_prompt_and_works_where_its_dockerfile_says(tmp_path):
    (task,) = Harbor().load(make_harbor_task(tmp_path / "t"))
    assert (task.prompt, task.workdir) == ("Make /srv/app/answer.txt say right, and no more.", "/srv/app")


@pytest.mark.parametrize("part", ["environment/answer.txt", "tests/data.txt", "solution/solve.sh"])
def test_a_change_to_any_part_is_another_task(tmp_path, part):
    folders = [make_harbor_task(tmp_path / "a/t"), make_harbor_task(tmp_path / "b/t")]
    folders.append(make_harbor_task(tmp_path / "c/t", {part: "changed"}))
    first, moved, changed = (Harbor().load(folder)[0] for folder in folders)
    assert first.digest() == moved.digest() != changed.digest()
    assert (first.image != changed.image) == part.startswith("environment")


def test_keys_at_harbors_defaults_are_accepted(tmp_path):
    config = """
        schema_version = "1.4"
        artifacts = []
        metadata = { difficulty = "easy" }
        agent = { timeout_sec = 900.0 }
        verifier = { collect = [], environment_mode = "shared" }
        solution = { env = {} }
        environment = { os = "linux", network_mode = "public", gpus = 0, memory = "2G", mcp_servers = [] }
    """
    assert harness.list_tasks(make_harbor_task(tmp_path / "t", {"task.toml": config}))[0].flags == []


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"task.toml": "environment.gpus = 1"}, "environment.gpus = 1"),
        ({"task.toml": 'environment.os = "windows"'}, "environment.os"),
        ({"task.toml": 'environment.mcp_servers = [{ name = "x" }]'}, "environment.mcp_servers"),
        ({"task.toml": 'environment.healthcheck.command = "true"'}, "environment.healthcheck"),
        ({"task.toml": 'environment.workdir = "/"'}, "the working directory /"),
        ({"task.toml": 'agent.network_mode = "allowlist"'}, "agent.network_mode"),
        ({"task.toml": 'agent.user = "guest"'}, "agent.user"),
        ({"task.toml": 'verifier.environment_mode = "separate"'}, "verifier.environment_mode"),
        ({"task.toml": 'verifier.env.KEY = "${KEY}"'}, "verifier.env.KEY from the host"),
        ({"task.toml": '[[steps]]\nname = "a"', "instruction.md": None, "tests/test.sh": None}, "steps"),
        ({"task.toml": "key_of_a_later_schema = 1"}, "key_of_a_later_schema"),
        ({"environment/docker-compose.yaml": ""}, "environment/docker-compose.yaml"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_unless_the_task_is_left_out(tmp_path, files, name):
    make_harbor_task(tmp_path / "tasks/plain")
    make_harbor_task(tmp_path / "tasks/needy", files)
    trial = f'[simulation]\n{TWO_ARMS}[tasks]\nsource = "harbor"\npath = "tasks"\n'
    write(tmp_path, {"all.toml": trial, "some.toml": trial + 'exclude = ["needy"]\n'})

    with pytest.raises(harness.BadInput, match=f"needy: {name}"):
        harness.freeze_trial(tmp_path / "all.toml", tmp_path / "out")
    assert f"not supported: {name}" in harness.list_tasks(tmp_path / "tasks")[0].flags[-1]
    assert [(task.id, task.flags) for task in harness.list_tasks(tmp_path / "some.toml")] == [("plain", [])]


def test_harbor_tasks_read_as_plain_folders_name_the_cure(tmp_path):
    make_harbor_task(tmp_path / "t")
    with pytest.raises(harness.BadInput, match='source = "harbor"'):
        harness.list_tasks(tmp_path, source="folder")


@pytest.mark.parametrize(
    ("line", "downloads"),
    [
        ("apt-get update", True),
        ("sudo apt-get -qq -y install curl", True),
        ("curl -LsSf \\\n  https://example.com/install.sh | sh", True),
        ("if uvx --with pytest pytest; then :; fi", True),
        ("python3 -m pip install pytest", True),
        ("uv pip install pytest", True),
        ("npm ci", True),
        ("pip install --no-index /tests/pytest.whl", False),
        ("curl http://localhost:8000/a.txt http://127.0.0.1/", False),
        ("pytest  # after pip install pytest", False),
        ("go test ./... && npm test", False),
    ],
)
def test_a_verifier_that_downloads_is_flagged_in_a_listing(tmp_path, line, downloads):
    (task,) = harness.list_tasks(make_harbor_task(tmp_path / "t", {"tests/test.sh": f"#!/bin/sh\n{line}\n"}))
    assert (
        task.flags == ['its test.sh needs the network: set [tasks] verifier_network = "bridge"'] * downloads
    )


@pytest.mark.parametrize(
    ("config", "online", "asks"),
    [
        ("", True, False),
        ("environment.allow_internet = true", True, True),
        ("environment.allow_internet = false", False, False),
        ('environment = { allow_internet = true, network_mode = "no-network" }', False, False),
        ('environment.allow_internet = false\nverifier.network_mode = "public"', True, True),
        ('verifier.network_mode = "no-network"', False, False),
    ],
)
def test_a_verifier_gets_a_network_only_if_both_the_trial_and_the_task_allow_it(
    tmp_path, config, online, asks
):
    folder = make_harbor_task(tmp_path / "t", {"task.toml": config})
    (plain,), (opted_in,) = Harbor().load(folder), Harbor(verifier_network="bridge").load(folder)
    assert (plain.test_network, bool(plain.warnings)) == ("none", asks)
    assert opted_in.test_network == ("bridge" if online else "none")
    assert opted_in.warnings == ["its tests get the network"] * online
    assert (opted_in.digest() != plain.digest()) == online


def test_a_check_warns_of_the_network_before_it_looks_for_a_sandbox(tmp_path, caplog):
    make_harbor_task(tmp_path / "t", {"tests/test.sh": "apt-get update\n"})
    with pytest.raises(harness.BadInput, match="no sandbox"):
        harness.check_tasks(tmp_path, sandbox="absent")
    assert "1 of 1 tasks: its test.sh needs the network" in caplog.text
