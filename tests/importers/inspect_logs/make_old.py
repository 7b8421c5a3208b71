"""Has inspect-ai 0.3.80, which compressed with Deflate and had no spans, write old.eval."""

import json
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes

LONG = "Work it out with care, and say nothing but the number. " * 3
output = ModelOutput.from_content("mockllm", "2")
output.usage = ModelUsage(input_tokens=70, output_tokens=30, total_tokens=100)
task = Task([Sample(id="two", input=f"{LONG}What is 1 + 1", target="2")], name="old", scorer=includes())
[log] = eval(task, model=get_model("mockllm/model", custom_outputs=[output]), log_dir="logs", display="none")
Path(log.location).rename("old.eval")
print(json.dumps(log.stats.model_dump()))
