"""Has Inspect write the logs of one task under several arguments. Run it with inspect-ai installed."""

from pathlib import Path

from inspect_ai import Epochs, Task, eval, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes

# The subjects have the same answers in the same order, so that only their questions tell them apart.
QUESTIONS = {
    "math": {"Is seven the next prime?": "yes", "Is nine even?": "no"},
    "law": {"Is theft a crime?": "yes", "Is hearsay the best evidence?": "no"},
}


def reply(messages, tools, tool_choice, config):
    output = ModelOutput.from_content("mockllm", "yes")
    output.usage = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)
    return output


@task
def quiz(subject="math", prompt="", backwards=False):
    samples = [Sample(input=prompt + asked, target=answer) for asked, answer in QUESTIONS[subject].items()]
    return Task(samples[::-1] if backwards else samples, scorer=includes())


def run(name, model, task, **options):
    model = get_model(f"mockllm/{model}", custom_outputs=reply)
    [log] = eval(task, model=model, log_dir="logs", display="none", **options)
    Path(log.location).rename(f"{name}.eval")


run("best-of-two", "a", quiz(), epochs=Epochs(2, "max"))
run("mean-of-two", "b", quiz(), epochs=Epochs(2, "mean"))
for subject in QUESTIONS:
    for model in "ab":
        run(f"{subject}-{model}", model, quiz(subject))
run("prompted", "a", quiz(prompt="Give the answer. "))
run("backwards", "a", quiz(backwards=True))
