"""What every sandbox must do. A test class inherits these and names its sandbox."""

import fnmatch
import os
import secrets
import socket
import subprocess
import tempfile
import zipfile
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

import anyio
import pytest

from harness.checkout.checkout import check_out
from harness.config.tables import Budget
from harness.sandbox import shell as shell_module
from harness.sandbox.base import Mounts
from harness.sandbox.select import choose_sandbox
from harness.sandbox.shell import UnreadableFile
from harness.sandbox.work_area import open_work_area
from support.trials import write
from support.workbench import processes_with, python, soon, task_in, work_area_for

CONNECT = """python3 -c 'import socket; s = socket.socket(socket.%s); s.connect(%s); s.send(b"hello")'"""


def unique_sleep():
    """Return a sleep command that no other process on the machine is running."""
    return f"sleep 9{secrets.randbelow(10**8):08}"


def wheel_in(folder):
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "WHERE = 'installed'\n")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    return path


class Runs:
    """Tests that every sandbox must pass, including "none"."""

    name: str

    @pytest.fixture
    def task(self, tmp_path):
        return task_in(tmp_path / "suite/task", variables={"FROM_TASK": "a 'b'"})

    @pytest.fixture
    def sandbox(self, task):
        return choose_sandbox(self.name, [task])

    @pytest.fixture
    def shells(self, sandbox, task):
        @asynccontextmanager
        async def opened(count=1, budget=None, **mounts):
            with open_work_area(sandbox) as work_area:
                starting_files = await work_area.starting_files(task)
                async with (
                    sandbox.for_run(task, budget or Budget()) as self.run_sandbox,
                    AsyncExitStack() as stack,
                ):
                    self.all_mounts = [
                        Mounts(check_out(starting_files).path, work_area.new_folder(), **mounts)
                        for _ in range(count)
                    ]
                    made = [
                        await stack.enter_async_context(aclosing(self.run_sandbox.shell(v)))
                        for v in self.all_mounts
                    ]
                    yield made if count > 1 else made[0]

        return opened

    async def test_commands_start_in_the_checkout_and_give_their_output_and_status(self, shells):
        async with shells() as shell:
            result = await shell.run("cat answer.txt; echo oops >&2; echo new >made; cd /; exit 3", 60)
            assert (result.output, result.exit_code) == ("wrong\noops\n", 3)
            assert (await shell.run("git status --short", 60)).output == "?? made\n"
            assert (self.all_mounts[0].checkout / "made").read_text() == "new\n"

    async def test_no_text_in_a_command_breaks_the_shell(self, shells):
        async with shells() as shell:
            for command in ("echo 'open", "cat", "cat <<END", "exec >&-", "exit", ")", "echo \0\ud83d", "\\"):
                assert (await shell.run(command, 60)).exit_code is not None
            assert (await shell.run("printf %s '\x10\x11\x01é'", 60)).output == "\x10\x11\x01é"

    async def test_only_the_tasks_and_the_views_variables_are_set(self, shells, monkeypatch):
        monkeypatch.setenv("MY_KEY", "sk-dummy")
        monkeypatch.setenv("https_proxy", "http://user:sk-dummy@127.0.0.1:9")
        async with shells(variables={"FROM_VIEW": "x"}) as shell:
            seen = (await shell.run("env; cat /proc/$$/environ", 60)).output
        assert "sk-dummy" not in seen
        assert {"FROM_TASK=a 'b'", "FROM_VIEW=x"} <= set(seen.splitlines())

    async def test_a_time_out_ends_the_command_with_its_children_and_the_next_runs(self, shells):
        async with shells() as shell:
            result = await shell.run(f"echo began; {(child := unique_sleep())} & {child}", 1)
            assert result.timed_out and result.exit_code is None and result.output.startswith("began")
            assert soon(lambda: not processes_with(child.split()[1]))
            assert (await shell.run("echo again", 60)).output == "again\n"

    async def test_a_shell_that_is_killed_from_inside_is_replaced(self, shells):
        async with shells() as shell:
            result = await shell.run("kill -9 $PPID $$ 0" if self.name != "none" else "kill -9 0", 60)
            assert result.exit_code is None and not result.timed_out
            assert (await shell.run("echo again", 60)).output == "again\n"

    async def test_closing_ends_a_command_that_is_under_way(self, shells):
        async with shells() as shell, anyio.create_task_group() as group:
            group.start_soon(shell.run, f"touch began; {(child := unique_sleep())}", 600)
            while not (self.all_mounts[0].checkout / "began").exists():
                await anyio.sleep(0.02)
            await shell.aclose()
        assert soon(lambda: not processes_with(child.split()[1]))

    async def test_endless_or_undecodable_output_is_capped(self, shells, monkeypatch):
        monkeypatch.setattr(shell_module, "MAX_OUTPUT_BYTES", 2**22)
        async with shells() as shell:
            result = await shell.run("echo head; seq 100000; printf 'tail\\377'", 60, max_bytes=200)
            assert result.output.startswith("head") and result.output.endswith("tail\ufffd")
            assert len(result.output) < 250
            endless = await shell.run("yes", 120, max_bytes=200)
            assert "ended for printing more than" in endless.output and len(endless.output) < 350

    async def test_a_file_is_read_exactly_while_a_background_process_prints(self, shells):
        async with shells() as shell:
            await shell.run(
                "printf 'a\\r\\n\\0\\377' >f; mkfifo pipe; while :; do echo noise; sleep 0.01; done &", 60
            )
            await anyio.sleep(0.05)
            assert await shell.read("f", 5) == b"a\r\n\0\xff"
            for path, most in (("f", 4), ("pipe", 9), (".", 9), ("absent", 9)):
                with pytest.raises(UnreadableFile):
                    await shell.read(path, most)

    def test_a_killed_harness_leaves_no_process_and_the_next_launch_removes_the_rest(
        self, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(tempfile, "tempdir", str(temporary := write(tmp_path / "tmp", {"other": ""})))
        program = f"""
            import anyio, tempfile
            tempfile.tempdir = {str(temporary)!r}
            async def main():
                with work_area_for(task := task_in(Path({str(tmp_path / "t")!r})), sandbox={self.name!r}) as area:
                    await patch_by(area, task, "sleep 9$FROM & sleep 9$FROM".replace("$FROM", input()))
            anyio.run(main)
        """
        word = unique_sleep().split()[1]
        with subprocess.Popen(python(program), stdin=subprocess.PIPE) as harness:
            try:
                harness.stdin.write(f"{word[1:]}\n".encode())
                harness.stdin.flush()
                assert soon(lambda: len(processes_with(word)) == 2)
                with work_area_for(sandbox="none"):
                    assert len(list(temporary.iterdir())) == 3, "a live harness keeps its folder"
            finally:
                harness.kill()
        assert soon(lambda: not processes_with(word))

        def swept():
            with work_area_for(sandbox=self.name):
                # Other tests' groups vanish meanwhile, which `walk` passes over and `rglob` does not.
                groups = [name for _, names, _ in os.walk("/sys/fs/cgroup") for name in names]
                return not fnmatch.filter(groups, f"pairtrial-*-{harness.pid}-*")

        assert soon(swept)
        assert [path.name for path in temporary.iterdir()] == ["other"]


class Confines(Runs):
    """Further tests for the sandboxes that isolate commands."""

    async def test_nothing_of_the_task_or_the_host_can_be_read(self, shells, task, tmp_path):
        elsewhere = write(tmp_path, {"private": "secret"}) / "private"
        async with shells() as shell:
            for path in (
                task.hidden / "check.sh",
                task.folder / "gold.patch",
                elsewhere,
                __file__,
                "/etc/shadow",
            ):
                assert Path(path).exists() and not (await shell.run(f"cat {path}", 60)).ok
            assert (
                await shell.run("find /workspace /tmp -name check.sh -o -name gold.patch", 60)
            ).output == ""

    async def test_no_write_outside_the_checkout_reaches_the_host_or_another_shell(self, shells, tmp_path):
        name = secrets.token_hex(8)
        folders = ["", "/usr", "/etc", "/tmp", "..", tmp_path, "$(dirname $(command -v python3))"]
        async with shells(2) as (one, other):
            await one.run("; ".join(f"touch {folder}/{name}" for folder in folders), 60)
            assert not (await other.run(" || ".join(f"test -e {folder}/{name}" for folder in folders), 60)).ok
            assert not (self.all_mounts[0].checkout.parent / name).exists()
        assert not any(Path(f"{folder}/{name}").exists() for folder in folders)

    async def test_the_hosts_loopback_is_out_of_reach_but_its_own_works(self, shells):
        serve = "import socket, getpass; getpass.getuser(); s = socket.create_server(('localhost', 0))"
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = CONNECT % ("AF_INET", f'("127.0.0.1", {server.getsockname()[1]})')
            async with shells() as shell:
                assert "ConnectionRefusedError" in (await shell.run(connect, 60)).output
                own = await shell.run(f'python3 -c "{serve}; socket.create_connection(s.getsockname())"', 60)
                assert own.ok, own.output

    async def test_a_read_only_view_can_write_only_to_its_scratch_and_blank_folders(self, shells):
        async with shells(read_only=True, blank=("/logs",)) as shell:
            assert not (await shell.run("echo x >answer.txt || touch new || rm answer.txt", 60)).ok
            assert (await shell.run("touch /tmp/x && mkdir /logs/verifier", 60)).ok

    async def test_a_shown_folder_is_read_only_with_sockets_working_and_tasks_masked(self, shells, task):
        suite = write(task.folder.parent, {"public": "seen"})
        with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{short}/door")
            server.listen()
            async with shells(shown={short: Path(short), "/opt/suite": suite}) as shell:
                assert (await shell.run(CONNECT % ("AF_UNIX", f'"{short}/door"'), 60)).ok
                assert (await shell.run("cat /opt/suite/public; ls -A /opt/suite/task", 60)).output == "seen"
                assert not (await shell.run("touch /opt/suite/new", 60)).ok
            with server.accept()[0] as connection:
                assert connection.recv(5) == b"hello"

    async def test_a_daemon_does_not_outlive_its_shell(self, shells):
        async with shells() as shell:
            await shell.run(f"setsid {(child := unique_sleep())} >/dev/null 2>&1 &", 60)
            assert soon(lambda: processes_with(child.split()[1]))
        assert soon(lambda: not processes_with(child.split()[1]))

    async def test_a_folder_of_the_starting_files_can_be_renamed(self, shells):
        async with shells() as shell:
            assert (await shell.run("""python3 -c 'import os; os.rename(".git", "moved")'""", 60)).ok

    async def test_the_process_cap_is_for_the_whole_run_exactly_if_it_says_so(self, shells):
        start = """python3 -c 'import subprocess as s; [s.Popen(["sleep", "600"]) for _ in range(30)]'"""
        async with shells(2, Budget(processes=60)) as (one, other):
            assert (await other.run(":", 60)).ok and (await one.run(start, 60)).ok
            assert (await other.run(start, 60)).ok == ("processes" not in self.run_sandbox.caps_enforced)

    async def test_the_memory_cap_holds_exactly_if_it_says_so(self, shells, tmp_path, monkeypatch):
        (here := tmp_path / "here").mkdir()
        monkeypatch.chdir(here)
        async with shells(budget=Budget(memory_mb=64)) as shell:
            assert (await shell.run("python3 -c 'b\"x\" * 2**20'", 60)).ok
            capped = {"memory", "memory_per_agent"} & set(self.run_sandbox.caps_enforced)
            assert (await shell.run("python3 -c 'b\"x\" * 2**27'", 60)).ok == (not capped)
        assert not list(here.iterdir()), "nothing is left in the user's folder"
