"""The judge for Harbor tasks."""

import json

from harness import Findings, Judge, Shell, Task, UnreadableFile

REWARDS = "/logs/verifier"
MAX_REWARD_BYTES = 2**20


class Harbor(Judge):
    """Reads the rewards that a task's tests/test.sh writes. A reward of 1 or more is a pass."""

    async def test(self, task: Task, shell: Shell) -> Findings:
        result = await shell.run(f"mkdir -p {REWARDS} && {task.test}", task.timeout_seconds, max_bytes=1000)
        if result.exit_code is None:
            return Findings({}, result.output)
        try:
            rewards = await _rewards(shell)
        except (UnreadableFile, ValueError) as error:
            return Findings({}, f"{result.output}\nno reward ({error})")
        return Findings({name: 1 <= reward < float("inf") for name, reward in rewards.items()}, result.output)


async def _rewards(shell: Shell) -> dict[str, float]:
    """Read the rewards by name from reward.json, or else the single one in reward.txt."""
    try:
        rewards = json.loads(await shell.read(f"{REWARDS}/reward.json", MAX_REWARD_BYTES))
    except UnreadableFile:
        return {"reward": float(await shell.read(f"{REWARDS}/reward.txt", MAX_REWARD_BYTES))}
    if not (isinstance(rewards, dict) and all(isinstance(value, int | float) for value in rewards.values())):
        raise ValueError("reward.json should hold numbers by name")
    # Beside a "reward", other keys are measurements such as a run time.
    return {"reward": rewards["reward"]} if "reward" in rewards else rewards
