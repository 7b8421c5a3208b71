"""Has Inspect write the logs of evaluations that were stopped and retried. Run it with inspect-ai installed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
from inspect_ai import Task, eval, eval_retry, task
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, read_eval_log, write_eval_log
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage, modelapi
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

STOP = sys.argv[1] if __name__ == "__main__" and sys.argv[1:] else None


@modelapi(name="fixed")
class Fixed(ModelAPI):
    """A retry makes its model anew from the log, which cannot hold the mock model's function."""

    async def generate(self, input, tools, tool_choice, config):
        output = ModelOutput.from_content("fixed", "yes")
        output.usage = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)
        return output


@solver
def stopping():
    async def solve(state, generate):
        state = await generate(state)
        if STOP and state.sample_id == 2:
            await anyio.sleep(1)
            os.kill(os.getpid(), signal.SIGINT if STOP == "cancelled" else signal.SIGKILL)
            await anyio.sleep(5)
        return state

    return solve


@task
def stopped():
    return Task(
        [Sample(input=f"Is {n} small?", target="yes") for n in (1, 2)], solver=stopping(), scorer=includes()
    )


if STOP:
    eval(stopped(), model="fixed/model", log_dir=STOP, display="none", max_samples=1, log_buffer=1)
elif __name__ == "__main__":
    for name in ("cancelled", "killed"):
        subprocess.run([sys.executable, __file__, name], check=False)
        [first] = Path(name).glob("*.eval")
        Path(f"{name}.eval").write_bytes(first.read_bytes())
        [retry] = eval_retry(str(first), log_dir="logs", display="none")
        Path(retry.location).rename(f"{name}-retry.eval")
    for name in ("cancelled.eval", "cancelled-retry.eval"):  # A cancellation names the paths of the machine.
        text = read_eval_log(name).model_dump_json()
        for folder in (sys.prefix, sys.base_prefix, os.getcwd()):
            text = text.replace(folder, "")
        Path(name).unlink()
        write_eval_log(EvalLog.model_validate_json(text), name)
