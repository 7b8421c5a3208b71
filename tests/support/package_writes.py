"""What holds for writes inside installed packages, in every sandbox that allows them."""

from contextlib import AsyncExitStack, aclosing

import anyio

from harness.checkout.checkout import check_out
from harness.config.tables import Budget
from harness.sandbox.base import Mounts
from support.workbench import contents, task_in

INSTALL = (
    "mkdir -p node_modules/dep/old && cd node_modules/dep && for file in index.js patched gone old/file"
    ' "$VIRTUAL_ENV/site.py"; do echo installed >$file; done'
)
SETUP = "echo setup >>node_modules/dep/patched && rm node_modules/dep/gone"
LOOK = 'cd node_modules/dep && grep -r . . | sort && cat "$VIRTUAL_ENV/site.py"'
AT_FIRST = "./index.js:installed ./old/file:installed ./patched:installed ./patched:setup installed"
WRITE = (
    "cd node_modules/dep && echo debug >>index.js && mkdir .cache && echo cached >.cache/x && rm -r old patched"
    ' && mkdir old && echo mine >"$VIRTUAL_ENV/site.py"'
)
WRITTEN = "./.cache/x:cached ./index.js:debug ./index.js:installed mine"


def installing_task(folder):
    return task_in(folder, install=INSTALL, setup=SETUP)


async def seen_by(shell):
    return " ".join((await shell.run(LOOK, 60)).output.split())


async def check_writes_stay_with_their_checkout(work_area, task):
    starting_files = await work_area.starting_files(task)
    environment = (await work_area.installed(task)).environment
    in_the_cache = contents(environment)
    checkout = check_out(starting_files)
    async with work_area.run_sandbox(task, Budget()) as run, AsyncExitStack() as stack:

        async def shell_on(folder, **mounts):
            shell = run.shell(Mounts(folder, work_area.new_folder(), **mounts))
            return await stack.enter_async_context(aclosing(shell))

        async def expect(shell, text):
            assert await seen_by(shell) == text

        writer = await shell_on(checkout.path)
        reader = await shell_on(checkout.path, read_only=True)
        # They start together, and the reader has looked every path up before it changes.
        async with anyio.create_task_group() as group:
            for shell in (writer, reader):
                group.start_soon(expect, shell, AT_FIRST)
        assert (await writer.run(WRITE, 60)).output == ""
        await expect(reader, WRITTEN)
        assert "Read-only" in (await reader.run("touch node_modules/dep/x", 60)).output
        await expect(await shell_on(check_out(starting_files).path), AT_FIRST)

        await reader.aclose()
        assert (await writer.run("sleep 60", 0.05)).timed_out
        await expect(writer, WRITTEN)
    assert checkout.patch().content == b""
    assert contents(environment) == in_the_cache
    checkout.remove()
    assert not list(work_area.folder.rglob("x"))
