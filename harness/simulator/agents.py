"""The agents behind [simulation]. They know the gold patch, and get each of its files right by seeded chance.

The chance depends on the task and the file but not on the role, so no arm is favoured. A team differs from one
agent only by what its mechanics add (second tries, reviews) or lose (requirements, failed workers).
"""

import random
import re
import shlex
from collections.abc import Generator, Mapping
from dataclasses import replace

from harness.config.protocol import FrozenTrial
from harness.config.tables import Role, Simulation
from harness.config.task import Task
from harness.simulator.gold_patch import Change, SimulatedTask
from harness.simulator.script import Reply, Request, bash

DIFFICULTY_SPREAD = 1.0
"""The standard deviation of tasks' log-odds of being solved."""
VISIBLE_TEST_RATE = 0.25
"""The share of coders that run the visible test. It is low because the test takes most of a run's CPU time."""
TESTING_REVIEW_SKILL = 0.9
"""The least chance that a reviewer sees what is wrong, if its role's instructions speak of testing."""

_REMINDER = "Only tool calls change files: code in a reply is not applied."
_CUT_OFF = "[This command was cut off before it finished"

Steps = Generator[Reply, list[str], str]
"""An agent's behaviour: a generator that yields tool calls, is sent their results, and returns its answer."""


class SimulatedAgents:
    """A script for the simulated endpoint that plays every agent of a trial.

    Like a model, it answers from the request alone, so a run that is resumed goes on as it would have.
    """

    def __init__(self, protocol: FrozenTrial, tasks: Mapping[str, Task]) -> None:
        self._protocol = protocol
        self._tasks = {id: SimulatedTask(task) for id, task in tasks.items()}

    def __call__(self, request: Request) -> Reply:
        if _is_reminded(request):
            return Reply("No change is needed.")
        agent = _Agent(self._protocol, self._tasks[request.run.rsplit("/", 2)[0]], request)
        steps = agent.act()
        try:
            reply = next(steps)
            for results in request.rounds:
                if not any(_CUT_OFF in result for result in results):
                    reply = steps.send(results)
        except StopIteration as end:
            reply = Reply(end.value)
        pace = agent.rng(f"pace/{request.agent}/{request.step}").uniform(0.5, 1.5)
        return replace(reply, seconds=agent.settings.latency_seconds * pace)


def _is_reminded(request: Request) -> bool:
    """Return whether the latest message is the loop's reminder, which must not earn an agent a second draw."""
    return not request.results and _REMINDER in request.asked[-1]


class _Agent:
    """One agent's response to its latest message. Its tools and its role's name decide how it behaves."""

    def __init__(self, protocol: FrozenTrial, task: SimulatedTask, request: Request) -> None:
        self.settings = protocol.simulation or Simulation()
        task_id, arm, repeat = request.run.rsplit("/", 2)
        self._task = task
        self._request = replace(request, asked=[text for text in request.asked if _REMINDER not in text])
        self._arm = protocol.arms[arm].settings
        self._instructions = "\n".join(self._request.asked)
        self._task_seed = f"{protocol.seed}/{task_id}"
        shared = random.Random(f"{self._task_seed}/{repeat}/shared").random() < self.settings.shared_luck
        # Each branch of an experiment is a fresh draw, as it would be with a real model.
        self._seed = f"{self._task_seed}/{repeat}/{'' if shared and not protocol.why else arm}"
        self._role = protocol.arms[arm].roles.get(request.role, Role())

    def rng(self, purpose: str) -> random.Random:
        """Return a random generator that depends only on the run and on `purpose`, not on the order of calls."""
        return random.Random(f"{self._seed}/{purpose}")

    def act(self) -> Steps:
        role = self._request.role.lower()
        if "spawn_worker" in self._request.tools:
            return self._supervise()
        for pattern, behaviour in (
            ("plan|architect", self._plan),
            ("review|critic|verif", self._review),
            ("judge|select", self._choose),
            ("test", self._write_test),
        ):
            if re.search(pattern, role):
                return behaviour()
        return self._code()

    def _supervise(self) -> Steps:
        yield from self._look(self._task.changes)
        briefs = [f"{self._restated_task()}\n\nFile: {change.path}" for change in self._task.changes]
        if self._arm.get("delivery") == "pick_one" or not briefs:
            briefs = [self._restated_task()] * self._arm.get("max_workers", 1)
        yield Reply(calls=[("spawn_worker", {"brief": brief}) for brief in briefs])
        yield from self._run("git status --short")
        return "The workers have finished."

    def _plan(self) -> Steps:
        yield from self._look(self._task.changes)
        parts = [f"implementer\nFile: {change.path}" for change in self._task.changes]
        if ": tester" in self._instructions:
            parts.append("tester\nAdd tests.")
        return "\n\n".join(
            [self._restated_task(), *(f"## Part {n}: {part}" for n, part in enumerate(parts, 1))]
        )

    def _code(self) -> Steps:
        changes, draw = self._assignment()
        yield from self._look(changes)
        for change in changes:
            hunks = self._task.known_hunks(change, self._instructions)
            rng = self.rng(f"{change.path}/{draw}")
            if rng.random() >= self._chance_per_file() and hunks:
                hunks.remove(rng.choice(hunks))
            yield from self._run(change.make(hunks))
        if self._arm.get("write_tests"):
            yield from self._write_test()
        finishing = self._task.changes[-1:] == changes[-1:]
        if self._task.visible_test and finishing and self.rng("test").random() < VISIBLE_TEST_RATE:
            [output] = yield from self._run(self._task.visible_test)
            return "I made the change, but tests fail." if "[exit code" in output else "Done. The tests pass."
        return "Done. The change is complete."

    def _assignment(self) -> tuple[list[Change], str]:
        """Return the files that this agent should change, and the name of the draw that decides its success.

        The first try at a file uses draw "1" in every arm, so that all arms have the same luck.
        """
        request = self._request
        changes = self._task.changes
        number, retry = re.findall(r"\.(\d+)((?:\.try\d+)?)$", request.agent)[0]
        fresh = f"{request.agent}/{len(request.asked)}"
        for label, draw in (("Mend", fresh), ("File", f"1{retry}")):
            if paths := re.findall(rf"^{label}: (.+)$", request.asked[-1], re.M):
                return [change for change in changes if change.path in paths], draw
        if peers := self._arm.get("peers"):  # Peers split the files, as a race would not be repeatable.
            return changes[int(number) - 1 :: peers], "1"
        if len(request.asked) > 1:
            return changes, fresh
        return changes, number + retry

    def _chance_per_file(self) -> float:
        """Return the chance of getting one file right, such that all are right with the task's own chance."""
        ease = random.Random(f"{self._task_seed}/ease").lognormvariate(0, DIFFICULTY_SPREAD)
        skill = self.settings.skill
        chance_per_task = skill * ease / (skill * ease + 1 - skill)
        return float(chance_per_task ** (1 / len(self._task.changes)))

    def _review(self) -> Steps:
        if self._arm.get("write_tests") and len(self._request.asked) == 1:
            yield from self._write_test("$TMPDIR/acceptance")
            return "The acceptance tests are written."
        wrong = []
        for change in self._task.changes:
            hunks = self._task.known_hunks(change, self._instructions)
            results = yield from self._run(change.check(hunks))
            if results[0].startswith("wrong\n"):
                wrong.append(f"Mend: {change.path}\n")
        if wrong and self._is_alert():
            quoted = [f"{text}\n" for text in self._task.requirements if text in self._instructions]
            return f"This does not do all that was asked.\n{''.join(quoted + wrong)}VERDICT: CHANGES"
        return "The change does what was asked.\nVERDICT: APPROVE"

    def _choose(self) -> Steps:
        yield from self._look(self._task.changes)
        diffs = re.split(r"(?m)^\W*Candidate \d+\W*$", self._instructions)[1:]
        gold_lines = [self._task.gold_lines_in(diff) for diff in diffs]
        if gold_lines and self._is_alert():
            return f"CHOICE: {gold_lines.index(max(gold_lines)) + 1}"
        return "CHOICE: 1"

    def _is_alert(self) -> bool:
        """Draw whether a reviewer or a selector notices what is wrong this time."""
        skill = self.settings.review_skill
        if "test" in (self._role.instructions or "").lower():
            skill = max(skill, TESTING_REVIEW_SKILL)
        return self.rng(f"alert/{len(self._request.asked)}").random() < skill

    def _write_test(self, folder: str = "tests") -> Steps:
        name = re.sub(r"\W", "_", self._request.agent.rpartition("/")[2])
        test = shlex.quote("import os\n\n\ndef test_the_checkout_has_files():\n    assert os.listdir()\n")
        yield from self._run(f"mkdir -p {folder} && printf %s {test} >{folder}/test_{name}.py")
        return "I added a test."

    def _restated_task(self) -> str:
        """Return the task's prompt as a brief would pass it on, with each requirement lost by chance."""
        text = self._task.prompt
        for index, requirement in enumerate(self._task.requirements):
            if self.rng(f"loss/{index}").random() < self.settings.brief_loss:
                text = text.replace(requirement, "")
        return text

    def _look(self, changes: list[Change]) -> Generator[Reply, list[str], None]:
        paths = shlex.join(change.path for change in changes)
        yield from self._run(f"ls; cat -- {paths} 2>/dev/null; true")

    def _run(self, command: str) -> Generator[Reply, list[str], list[str]]:
        if "bash" not in self._request.tools:
            return [""]
        return (yield bash(command))
