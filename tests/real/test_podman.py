import os
import secrets
import subprocess
from contextlib import aclosing
from pathlib import Path

import pytest

import harness
from harness.checkout.checkout import check_out
from harness.config.tables import Budget
from harness.grading.calibration import calibrate
from harness.grading.grade import grade_patch
from harness.sandbox.base import MaskedFolders, Mounts
from harness.sandbox.container import Containers
from harness.sandbox.select import choose_sandbox
from harness.sandbox.work_area import open_work_area
from harness.simulator.script import Reply, bash, by_role
from harness.simulator.server import Simulator
from support.conformance import Confines, wheel_in
from support.grading import resolved
from support.package_writes import check_writes_stay_with_their_checkout, installing_task
from support.trials import FIX, grades, lines, make_trial, write
from support.workbench import patch_by, task_in

pytestmark = pytest.mark.real

IMAGE = "localhost/pairtrial-test"


@pytest.fixture(autouse=True)
def default_image(monkeypatch):
    subprocess.run(["podman", "image", "exists", IMAGE], check=True)  # so that no test ever pulls
    monkeypatch.setenv("PAIRTRIAL_IMAGE", IMAGE)


@pytest.fixture(scope="module")
def podman():
    """One for all tests, so that the engine is tried out once."""
    return Containers("podman")


def owners(*folders):
    return {path.lstat().st_uid for folder in folders for path in [folder, *folder.rglob("*")]}


class TestPodman(Confines):
    name = "podman"

    @pytest.fixture
    def sandbox(self, podman, task):
        podman.secrets = MaskedFolders([task.folder])
        return podman


def test_a_supervisor_trial_runs_in_containers_when_a_task_names_an_image(tmp_path):
    spawn = Reply(calls=[("spawn_worker", {"brief": "a"}), ("spawn_worker", {"brief": "b"})])
    worker = bash(f"test -x /bin/busybox && test ! -e /usr/share/doc && {FIX}")
    with Simulator(by_role(solo=[bash("ls")], supervisor=[spawn], worker=[worker])) as server:
        trial = make_trial(tmp_path, server.url)
        write(tmp_path, {"tasks/t1/task.toml": f'test = "sh check.sh"\nimage = "{IMAGE}"\n'})
        harness.run_trial(trial, out := tmp_path / "out")
    assert {arm: grade["resolved"] for (_, arm), grade in grades(out).items()} == {
        "solo": False,
        "supervisor": True,
    }
    assert all(line["caps_enforced"] for line in lines(out, event="run_started"))


def test_an_mcp_server_runs_in_a_container_from_a_laid_file(tmp_path):
    source = Path(__file__).parents[1] / "support/mcp_server.py"
    arms = '[arms.solo]\npolicy = "solo"\n[arms.served]\npolicy = "solo"\n'
    arms += f'files."server.py" = "{source}"\nmcp.small.command = "python3 -IS server.py"\n'
    calls = [("small__die", {}), ("small__sh", {"command": f"test -x /bin/busybox && {FIX}"})]
    with Simulator(by_role(solo=[Reply(calls=calls)])) as server:
        trial = make_trial(tmp_path, server.url, arms=arms, claim="", top='sandbox = "podman"')
        harness.run_trial(trial, out := tmp_path / "out")
    assert lines(out, "served", "run_ended")[0]["changed"] == ["answer.txt"]
    assert grades(out)["t1", "served"]["resolved"]


async def test_starting_files_come_from_the_image_with_build_products_but_no_history(tmp_path, podman):
    task = task_in(tmp_path, image=IMAGE, workdir="/testbed").model_copy(update={"files": None})
    look = (
        "git log --all --format=%s >seen; cat library.built >>seen; echo 2 | tee forced.built library.built"
    )
    with open_work_area(podman) as work_area:
        patch = await patch_by(work_area, task, f"{look}; {FIX}")
        assert b"+Starting files\n+product\n" in patch and b"future" not in patch
        assert b"forced.built" in patch and b"library.built" not in patch
        assert (await grade_patch(work_area, task, await calibrate(work_area, task), patch)).resolved


async def test_an_image_is_built_and_its_requirements_are_installed_once(tmp_path, podman, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    wheel = wheel_in(context := write(tmp_path / "context", {"Dockerfile": f"FROM {IMAGE}\nCOPY *.whl /\n"}))
    image = f"localhost/pairtrial-built:{secrets.token_hex(4)}"
    task = task_in(tmp_path / "t", image=image, image_context=context, requirements=[f"/{wheel.name}"])
    try:
        with open_work_area(podman) as work_area:
            first = podman.fingerprint(task)
            async with work_area.shell(task, check_out(await work_area.starting_files(task)).path) as shell:
                assert (
                    await shell.run("python -c 'import tiny; print(tiny.WHERE)'", 60)
                ).output == "installed\n"
            assert podman.fingerprint(task) == first
    finally:
        subprocess.run(["podman", "image", "rm", image], capture_output=True)


def test_a_trial_keeps_its_image_when_the_tag_moves_and_is_refused_once_it_is_gone(tmp_path, monkeypatch):
    def build(answer):
        recipe = {"Dockerfile": f"FROM {IMAGE}\nCOPY answer /\n", "answer": f"{answer} {tag}\n"}
        command = ["podman", "build", "--quiet", "--tag", tag, write(tmp_path / answer, recipe)]
        built.append(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1])

    tag, built = f"localhost/pairtrial-moving:{secrets.token_hex(4)}", []
    monkeypatch.setenv("PAIRTRIAL_IMAGE", tag)
    try:
        with Simulator(by_role(solo=[bash(FIX)])) as server:
            trial = make_trial(tmp_path, server.url, top='sandbox = "podman"')
            write(tmp_path, {"tasks/t1/hidden/check.sh": "grep -q right answer.txt /answer\n"})
            build("wrong")
            harness.freeze_trial(trial, out := tmp_path / "out")
            assert built[0] in (out / "protocol.json").read_text()
            build("right")
            harness.run_trial(trial, out)
        assert [grades(out)["t1", arm]["resolved"] for arm in ("solo", "supervisor")] == [True, False]
        subprocess.run(["podman", "image", "rm", built[0]], check=True, capture_output=True)
        with pytest.raises(harness.BadInput, match=f"task t1: its frozen image {built[0][:12]} is not on"):
            harness.judge_trial(out, again=True)
    finally:
        subprocess.run(["podman", "image", "rm", "--ignore", *built], capture_output=True)


def test_a_command_that_passes_the_disk_cap_is_ended_in_a_container(tmp_path):
    flood = "exec 3>/tmp/out; rm /tmp/out; head -c 50000000 /dev/zero >&3; sleep 100"
    with Simulator(by_role(solo=[bash(flood), bash(FIX)])) as server:
        trial = make_trial(tmp_path, server.url, top='sandbox = "podman"', tables="[budget]\ndisk_mb = 2\n")
        harness.run_trial(trial, out := tmp_path / "out")
    ended = lines(out, "solo", "tool_used")[0]
    assert "disk_mb = 2" in ended["output"] and "exit_code" not in ended
    assert grades(out)["t1", "solo"]["resolved"]


async def test_commands_are_root_in_a_tasks_image_and_their_files_go_to_the_hosts_user(tmp_path):
    """Podman, run as root, stands in for ordinary Docker, and 4242 for a user who is not root."""
    sandbox = Containers("podman")
    sandbox.engine.user = "4242:4242"
    task = task_in(tmp_path, image=IMAGE)
    with open_work_area(sandbox) as work_area:
        checkout, scratch = check_out(await work_area.starting_files(task)).path, work_area.new_folder()
        subprocess.run(["chown", "-R", "4242:4242", checkout, scratch], check=True)
        untouched = (checkout / "answer.txt").stat().st_ctime_ns
        async with (
            sandbox.for_run(task, work_area.budget) as run,
            aclosing(run.shell(Mounts(checkout, scratch))) as shell,
        ):
            private = "umask 077; mkdir -p a/b /tmp/c; touch a/b/d /etc/e; ln -s /bin/sh f; chown 7 a/b"
            result = await shell.run(f"{private}; id -u; echo ~; git log --format=%s; exit 3", 60)
            assert (result.output, result.exit_code) == ("0\n/root\nStarting files\n", 3)
            assert owners(checkout, scratch) == {4242}
            late = "mkdir late /tmp/late; chown 7 /tmp/late; setsid sh -c 'while :; do touch late/$((++n)); done'"
            assert (await shell.run(late, 0.5)).timed_out
            assert (checkout / "late/1").exists() and owners(checkout, scratch) == {4242}
        assert (checkout / "answer.txt").stat().st_ctime_ns == untouched


async def test_the_engine_is_not_left_to_make_folders_in_a_shells_tmp(tmp_path, podman):
    """Docker makes them as root, and an ordinary user could then never delete the work area."""
    write(tmp_path, {"checkout/file": "", "scratch/file": "", "shown/file": "seen"})
    scratch, shown = tmp_path / "scratch", {"/tmp/a/b/shown": tmp_path / "shown"}
    mounts = Mounts(tmp_path / "checkout", scratch, shown=shown, downloads=tmp_path / "shown")
    async with podman.for_run(task_in(tmp_path / "t"), Budget()) as run, aclosing(run.shell(mounts)) as shell:
        made = set(scratch.rglob("*"))
        assert (await shell.run("cat /tmp/a/b/shown/file", 60)).output == "seen"
    assert {path.parent for path in scratch.rglob("*")} <= {scratch, *made}


async def test_a_docker_command_that_runs_podman_is_driven_as_podman(tmp_path, monkeypatch):
    (write(tmp_path / "bin", {"docker": '#!/bin/sh\nexec podman "$@"\n'}) / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HTTPS_PROXY", "http://user:password@127.0.0.1:1")
    task = task_in(tmp_path / "t")
    with open_work_area(choose_sandbox("docker", [task])) as work_area:
        async with work_area.shell(task, check_out(await work_area.starting_files(task)).path) as shell:
            assert (await shell.run('echo "proxy: $HTTPS_PROXY"', 60)).output == "proxy: \n"


async def test_a_rootless_engine_leaves_no_file_to_another_user(tmp_path, podman, monkeypatch):
    """Podman, run as root, stands in for a rootless one, whose user could not read or delete such a file."""

    def give_away(*folders):
        return f"mkdir -p {' '.join(folders)} && chown 7 {' '.join(folders)}"

    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "geteuid", lambda: 4242)
    install = give_away("deps/a", "$VIRTUAL_ENV/b", "$XDG_CACHE_HOME/c") + " && touch deps/a/file"
    task = task_in(tmp_path / "t", {"repo/src/unread": ""}, install=install, setup=give_away("d"))
    with open_work_area(podman) as work_area:
        checkout = check_out(await work_area.starting_files(task)).path
        async with work_area.shell(task, checkout) as shell:
            result = await shell.run(give_away("e", "/tmp/f", "$VIRTUAL_ENV/g"), 60)
            assert result.ok and owners(checkout) == {os.getuid()}
            assert (await shell.run(f"{give_away('late')}; sleep 100", 0.5)).timed_out
            assert owners(work_area.folder, tmp_path / "cache") == {os.getuid()}
        assert not (await work_area.installed(task)).record.sources


async def test_an_install_command_runs_in_a_container_with_the_hosts_network(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    check = "grep -qx right answer.txt && [ $(readlink /proc/self/ns/net) != $(cat deps/a/net) ] && tool"
    install = 'mkdir -p deps/a "$VIRTUAL_ENV/bin" && readlink /proc/self/ns/net >deps/a/net'
    install += ' && echo : >"$VIRTUAL_ENV/bin/tool" && chmod +x "$VIRTUAL_ENV/bin/tool"'
    task = task_in(tmp_path / "t", {"hidden/check.sh": check}, install=install, image=IMAGE)
    assert await resolved(task, FIX, sandbox="podman") == [True]
    (seen,) = tmp_path.glob("cache/installations/*/environment/checkout/deps/a/net")
    assert seen.read_text().strip() == os.readlink("/proc/self/ns/net")


async def test_writes_in_installed_packages_stay_with_their_checkout(tmp_path, podman, monkeypatch):
    monkeypatch.setenv("PAIRTRIAL_CACHE", str(tmp_path / "cache"))
    task = installing_task(tmp_path / "t")
    with open_work_area(podman) as work_area:
        await check_writes_stay_with_their_checkout(work_area, task)
    volumes = subprocess.run(
        ["podman", "volume", "ls", "--quiet"], capture_output=True, text=True, check=True
    )
    assert f"-{os.getpid()}-" not in volumes.stdout
