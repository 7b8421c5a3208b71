"""The soak's tasks, and its scripted agents. An agent finds its place in its request alone, as a model must.

Each command prints a mark once it has finished, and a summary names the last. So an agent gives a command
again if it is told that the command was cut off.
"""

import json
import re

from harness.simulator.script import Reply, bash

STEPS = 4
PADDING_BYTES = 5000
TASK = {
    "task.toml": 'test = "sh check.sh"\n',
    "prompt.md": "Make answer.txt right.\n",
    "repo/answer.txt": "wrong\n",
    "hidden/check.sh": "sleep 0.05; grep -qx right answer.txt\n",
    "gold.patch": "--- a/answer.txt\n+++ b/answer.txt\n@@ -1 +1 @@\n-wrong\n+right\n",
}
TASKS = ("fixed", "random")
"""On the first, a command that ran twice or not at all changes the patch. On the second, they write random data."""
SETTINGS = {
    "solo": "",
    "supervisor": "",
    "best_of_k": "k = 2",
    "team": "coders = 2",
    "split": "",
    "specialists": "",
    "swarm": "peers = 2",
}
TRIAL = """
tasks = {{ path = "tasks" }}
limits = {{ concurrency = 2, max_attempts = 20 }}

[model]
base_url = "{url}"
name = "scripted"
api = "{api}"
context_tokens = 5000
max_output_tokens = 500
"""
ANSWERS = {
    "planner": "## Part 1: code\nFix it.\n## Part 2: tests\nTest it.",
    "reviewer": "Verdict: approve",
    "judge": "Choice: 2",
}
MARK = re.compile(r"mark-(\d+):(\w+):(\w+)\.")
"""A step's number, and the digests of the files before and after it."""
_REACHED = re.compile(r"(?:mark|reached)-(\d+)")
_SPAWN = 2
"""The step at which a supervisor spawns its workers."""


def write_trial(folder, url, api, arms, tasks=TASKS):
    files = {f"tasks/{task}/{name}": text for task in tasks for name, text in TASK.items()}
    tables = [f'[arms.{arm}]\npolicy = "{arm}"\n{SETTINGS[arm]}\n' for arm in arms]
    files["trial.toml"] = TRIAL.format(url=url, api=api) + "".join(tables)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "trial.toml"


def solves(task, arm):
    return task == "fixed" or arm != "solo"


def is_for_a_summary(request):
    return request.headers.get("x-pairtrial-purpose") == "compaction"


def script(request):
    if request.role in ANSWERS or not request.run:  # A probe belongs to no run.
        return Reply(ANSWERS.get(request.role, "Done."))
    reached = max(map(int, _REACHED.findall(json.dumps(request.body))), default=0)
    step = reached + 1
    if is_for_a_summary(request):
        return Reply(f"reached-{reached}")
    if (request.role, step) == ("supervisor", _SPAWN):
        return Reply(f"reached-{step}", calls=[("spawn_worker", {"brief": "Fix it."})] * 2)
    return bash(_command(request, step)) if step <= STEPS else Reply("Done.")


def _command(request, step):
    task, arm, _ = request.run.split("/")
    own = request.agent.replace("/", "-")
    data = "head -c 200 /dev/urandom" if task == "random" else f"echo {step}"
    if arm == "swarm":  # Peers share a checkout, so a part of a cut-off command may be kept.
        work = f"{data} > {own}.{step}"
        before, after = (_digest(f"-name '{own}.[0-{last}]'") for last in (step - 1, step))
    else:
        work = f"{data} >> {own}; mkdir -p {own}.d; ln -s $(wc -c < {own}) {own}.d/{step}; chmod +x {own}"
        before = after = _digest("")
    if step == 1:
        work += "; { sleep 600 >/dev/null 2>&1 & }"
    if step == STEPS:
        work += f"; echo {'right' if solves(task, arm) else 'no'} > answer.txt"
    mark = f"mark-$(({step})):$before:$({after})."
    # The pause lets a kill fall within a command. A compaction may keep either end of the output.
    output = f'mark="{mark}"; echo $mark; printf %{PADDING_BYTES}s; echo $mark'
    return f"before=$({before}); {work}; sleep 0.05; {output}"


def _digest(which):
    """Return a command that hashes the names, modes, link targets and contents of the checkout's files."""
    files = f"find . -path ./.git -prune -o {which}"
    listing = f"{files} ! -type d -printf '%p %y %l\\n' -type f -exec cksum {{}} + -executable -print"
    return f"{listing} | sort | md5sum | cut -c-16"
