"""Inspect at its lightest: the plain tool loop, the "local" sandbox, no scorer and no display. Its log is on.

usage: python with_inspect.py URL RUNS AT_ONCE [--stream]
"""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

url, runs, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
task = inspect_ai.Task(
    dataset=[Sample(input="Count.") for _ in range(runs)],
    solver=[use_tools(bash()), generate()],
    sandbox="local",
)
[log] = inspect_ai.eval(
    task,
    model="openai-api/scripted/scripted",
    model_base_url=url,
    model_args={"api_key": "dummy", "stream": "--stream" in sys.argv},
    max_connections=at_once,
    max_samples=at_once,
    display="none",
)
sys.exit(log.status != "success" and str(log.error))
