"""Has Inspect write the logs in this folder, against its mock model. Run it with inspect-ai installed."""

import json
import random
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.agent import as_tool, react
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, includes, mean, model_graded_qa, scorer
from inspect_ai.solver import generate, solver, system_message

CHANCE = random.Random(1)
LONG = "Work it out with care, and say nothing but the number. " * 3
SUMS = {"two": "1 + 1", "five": "2 + 3", "nine": "4 + 5"}
ANSWERS = {"1 + 1": "2", "2 + 3": "5", "4 + 5": "9"}


def reply(messages, tools, tool_choice, config):
    asked = next(message.text for message in messages if message.role == "user")
    names = [tool.name for tool in tools]
    if "GRADE" in asked:
        output = ModelOutput.from_content("mockllm", "GRADE: C")
    elif "crash" in asked:
        raise RuntimeError("the model fell over")
    elif "adder" in names and messages[-1].role != "tool":
        output = ModelOutput.for_tool_call("mockllm", "adder", {"input": f"Please add {asked[-5:]}"})
    else:
        answer = ANSWERS.get(asked[-5:], "0") if CHANCE.random() < 0.7 else "0"
        if "submit" in names:
            output = ModelOutput.for_tool_call("mockllm", "submit", {"answer": answer})
        else:
            parts = [ContentReasoning(reasoning=f"<b>Thinking.</b> {LONG}"), ContentText(text=answer)]
            output = ModelOutput.from_content("mockllm", parts)
    fresh, cached, written = (CHANCE.randrange(20, 200) for _ in range(3))
    output.usage = ModelUsage(
        input_tokens=fresh,
        input_tokens_cache_read=cached,
        output_tokens=written,
        reasoning_tokens=written // 2,
        total_tokens=fresh + cached + written,
        total_cost=(fresh + written) / 2**20,
    )
    return output


@scorer(metrics={"style": [mean()], "length": [mean()]})
def rubric():
    async def score(state, target):
        return Score(value={"style": CHANCE.choice(["C", "P", "I"]), "length": 40})

    return score


@scorer(metrics=[accuracy()])
def unsure():
    async def score(state, target):
        return Score(value=float("nan") if state.sample_id == "cached" else "C")

    return score


@solver
def rough():
    failed = set()

    async def solve(state, generate):
        if state.sample_id == "outside":
            return state
        if state.sample_id == "cached":
            await get_model().generate("1 + 1", cache=True)
            await get_model().generate("1 + 1", cache=True)
        state = await generate(state)
        if state.sample_id == "retried" and not failed:
            failed.add(1)
            raise RuntimeError("once")
        while state.sample_id == "endless":
            state = await generate(state)
        return state

    return solve


def run(name, suffix, task, **options):
    model = get_model("mockllm/model", custom_outputs=reply)
    [log] = eval(task, model=model, log_dir="logs", display="none", max_samples=1, **options)
    log = read_eval_log(log.location)
    Path(log.location).rename(f"{name}{suffix}")
    if name == "rough":  # Tracebacks name the paths of the machine.
        for sample in log.samples:
            sample.events = [event for event in sample.events if event.event != "error"]
            sample.attachments = {
                id: text for id, text in sample.attachments.items() if "Traceback" not in text
            }
            calls = [event for event in sample.events if event.event == "model"]
            for retry in sample.error_retries:
                retry.events = None
            for failure in filter(None, [sample.error, *sample.error_retries, *calls]):
                failure.traceback = failure.traceback_ansi = ""
        write_eval_log(log, f"{name}{suffix}")
    return {
        "stats": log.stats.model_dump(include={"model_usage", "role_usage"}, exclude_none=True),
        "scores": {score.name: next(iter(score.metrics.values())).value for score in log.results.scores},
    }


samples = [Sample(id=id, input=f"{LONG}What is {sum}", target=ANSWERS[sum]) for id, sum in SUMS.items()]
adder = react(name="adder", description="Adds numbers.", prompt="You add.")
odd = [
    Sample(id=id, input=id, target="0")
    for id in ("plain", "crash", "retried", "cached", "endless", "outside")
]
grader = {"grader": get_model("mockllm/grader", custom_outputs=reply)}
totals = {
    "solo": run(
        "solo",
        ".eval",
        Task(
            samples,
            name="solo",
            solver=[system_message(LONG), generate()],
            scorer=[includes(), rubric()],
            epochs=2,
        ),
    ),
    "team": run(
        "team",
        ".eval",
        Task(
            samples,
            name="team",
            solver=react(name="lead", tools=[as_tool(adder)]),
            scorer=[includes(), rubric()],
            epochs=2,
        ),
    ),
    "graded": run(
        "graded",
        ".json",
        Task(samples[:1], name="graded", scorer=model_graded_qa()),
        model_roles=grader,
        log_format="json",
    ),
    "rough": run(
        "rough",
        ".eval",
        Task(odd, name="rough", solver=rough(), scorer=unsure(), message_limit=4),
        fail_on_error=False,
        retry_on_error=1,
    ),
}
Path("totals.json").write_text(json.dumps(totals, indent=1) + "\n")
