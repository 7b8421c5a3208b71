"""Running an agent program in the sandbox, with a relay that connects it to the gateway outside."""

import math
import shlex
import shutil
from contextlib import aclosing
from pathlib import Path

import anyio

from harness.agents.backend import Program
from harness.agents.stop import AgentStopped, RunStopper
from harness.errors import Halted
from harness.host import remove_tree
from harness.ledger.outcomes import Outcome
from harness.ledger.run_events import Acted
from harness.runtime.checkouts import Checkouts
from harness.runtime.gateway.server import Gateway
from harness.sandbox.base import Mounts
from harness.sandbox.shell import CommandResult, Shell

LAST_TOOLS_SECONDS = 5.0
DETAIL_CHARACTERS = 2000

# -I and -S keep the checkout, which leads PYTHONPATH, and the task's packages out of the relay.
_START_RELAY = "python3 -IS relay.py || python -IS relay.py || perl relay.pl"


async def run_program(
    program: Program, act: Acted, gateway: Gateway, checkouts: Checkouts, stopper: RunStopper, max_bytes: int
) -> None:
    """Run a program, and fill in `act` with its output however it ends. Raise AgentStopped if it fails."""
    gateway_folder = checkouts.new_folder()
    scratch = checkouts.new_folder()
    _write_relay_and_prompt(gateway_folder, program.prompt)
    variables = {
        **program.env,
        **{name: str(folder) for name, folder in program.folders.items()},
        "PAIRTRIAL_PROMPT_FILE": str(gateway_folder / "prompt.md"),
        "PAIRTRIAL_MODEL": program.model,
        "OPENAI_API_KEY": gateway.key,
        "ANTHROPIC_API_KEY": gateway.key,
    }
    # Each folder keeps its own path, since installed programs often name it in their scripts.
    shown = {str(folder): folder for folder in (gateway_folder, *program.folders.values())}
    mounts = Mounts(checkouts[act.workspace].path, scratch, shown=shown, variables=variables)
    try:
        async with (
            gateway.serving(gateway_folder / "gateway.sock"),
            aclosing(checkouts.watched_shell(mounts)) as shell,
        ):
            with gateway.clock.waiting():
                url = await _start_relay(shell, gateway_folder, stopper)
            command = f"export OPENAI_BASE_URL={url}/v1 ANTHROPIC_BASE_URL={url}\n{program.command}"
            try:
                with gateway.program_running():
                    result = await _run_command(shell, command, max_bytes, gateway, stopper)
            except BaseException:
                act.text = shell.cut_output
                raise
            await checkouts.disk_watch.settle(checkouts.disk)
            act.text = result.output + checkouts.disk.notice_for(shell)
            act.exit_code = result.exit_code
    finally:
        with anyio.CancelScope(shield=True):
            for folder in (gateway_folder, scratch):
                await anyio.to_thread.run_sync(remove_tree, folder)
    if result.exit_code is None and checkouts.disk.met_cap:
        raise AgentStopped(
            Outcome.LIMIT_EXCEEDED, "the program was ended for the disk that it used (disk_mb)"
        )
    if not result.ok:
        outcome, cause = gateway.last_failure or (Outcome.CRASHED, "")
        ending = "was ended" if result.exit_code is None else f"exited with {result.exit_code}"
        after = f" after this: {cause}" if cause else ""
        raise AgentStopped(outcome, f"the program {ending}{after}\n{act.text[-DETAIL_CHARACTERS:]}".strip())


def _write_relay_and_prompt(gateway_folder: Path, prompt: str) -> None:
    """Write the files that the program's sandbox reads from the gateway's folder."""
    for relay in Path(__file__).with_name("templates").glob("relay.*"):
        shutil.copyfile(relay, gateway_folder / relay.name)
    (gateway_folder / "prompt.md").write_text(prompt, encoding="utf-8")
    # A container may run as any user. On the host, the parent folder's mode keeps other users out.
    for path in (gateway_folder, *gateway_folder.iterdir()):
        path.chmod(0o755)


async def _start_relay(shell: Shell, gateway_folder: Path, stopper: RunStopper) -> str:
    """Start the relay and return its URL. The system picks the port, because runs may share loopback."""
    started = await shell.run(f"cd {shlex.quote(str(gateway_folder))} && {{ {_START_RELAY}; }}", 120)
    port = started.output.strip().rpartition("\n")[2]
    if not (started.ok and port.isdecimal()):
        cure = "An agent program needs python3 or perl in the task's image, for the relay to its gateway."
        stopper.abort(Halted(f"{cure} It could not start: {started.output.strip()[-500:]}"))
        await stopper.check()
    return f"http://127.0.0.1:{port}"


async def _run_command(
    shell: Shell, command: str, max_bytes: int, gateway: Gateway, stopper: RunStopper
) -> CommandResult:
    """Run the program's command until it exits or the run is stopped.

    If the budget stops the run, the program gets a few seconds to finish the tool calls of replies that
    were already paid for.
    """

    async def end_when_stopped() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            if stopper.cause and stopper.cause.outcome == Outcome.BUDGET_EXHAUSTED:
                with anyio.move_on_after(LAST_TOOLS_SECONDS, shield=True):
                    while gateway.transcript.awaited and result is None:
                        await anyio.sleep(0.02)
            running.cancel()

    result = None
    running = anyio.CancelScope(shield=True)
    async with anyio.create_task_group() as group:
        group.start_soon(end_when_stopped)
        with running:
            result = await shell.run(command, math.inf, max_bytes)
        group.cancel_scope.cancel()
    await stopper.check()
    assert result
    return result
