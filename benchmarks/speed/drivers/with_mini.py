"""mini-swe-agent at its lightest: its default agent and local environment, on threads as in its batch runner.

Like that runner, it saves each trajectory once, when the run ends. It has no code to read a stream, so with
--stream its own `model_kwargs` ask LiteLLM to stream the reply and hand it over whole.

usage: python with_mini.py URL RUNS AT_ONCE [--stream]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import litellm.cost_calculator
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

url, runs, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
litellm.telemetry = False
# With a price on record, each call is spared a failed search for one.
price = {"input_cost_per_token": 1e-9, "output_cost_per_token": 1e-9, "litellm_provider": "openai"}
litellm.register_model({"openai/scripted": price | {"mode": "chat"}})


def run(number: int) -> None:
    ending = {"x-last-command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}
    options = {"api_base": url, "api_key": "dummy", "extra_headers": ending}
    if "--stream" in sys.argv:
        options |= {"stream": True, "complete_response": True, "stream_options": {"include_usage": True}}
    model = LitellmModel(model_name="openai/scripted", model_kwargs=options)
    agent = DefaultAgent(model, LocalEnvironment(), system_template="Use bash.", instance_template="{{task}}")
    agent.run("Count.")
    agent.save(Path(f"{number}.json"))


with ThreadPoolExecutor(at_once) as threads:
    list(threads.map(run, range(runs)))
