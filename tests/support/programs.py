"""What the tests of agent programs share: small programs as arms, and the ledger's count by role."""

import json
import textwrap
from collections import Counter

import harness
from support.trials import lines, make_trial

CLIENT = """
import http.client, json, os, select, socket, threading, time

KEY, PATHS = os.environ["OPENAI_API_KEY"], ["/v1/chat/completions", "/v1/responses", "/v1/messages"]

def send(path=PATHS[0], method="POST", key=KEY, raw=None, **fields):
    labels = {f"X-Pairtrial-{name}": fields.pop(name) for name in ("role", "agent", "parent") if name in fields}
    history = {"input" if path == PATHS[1] else "messages": [{"role": "user", "content": "Hello."}]}
    connection = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    headers = {"Authorization": f"Bearer {key}", **labels}
    connection.request(method, path, raw or json.dumps(history | fields), headers)
    return connection.getresponse()

def call(*arguments, **fields):
    response = send(*arguments, **fields)
    return response.status, response.read().decode()
"""


def arms(**programs):
    """A `command` arm for each piece of Python, which may use the names in CLIENT."""
    return "".join(
        f'[arms.{name}]\npolicy = "command"\ncommand = \'python -c "$PROGRAM"\'\n'
        f"env.PROGRAM = {json.dumps(CLIENT + textwrap.dedent(program))}\n"
        for name, program in programs.items()
    )


def run_programs(folder, url, tables_of_arms, **parts):
    harness.run_trial(make_trial(folder, url, arms=tables_of_arms, claim="", **parts), folder / "out")
    return folder / "out"


def spend_by_role(out):
    """Fails on a call whose usage is unknown."""
    totals, roles = Counter(), {}
    for line in lines(out):
        if line["event"] == "call_started":
            roles[line["call"]] = line["role"]
        elif line["event"] == "call_ended":
            totals[roles.pop(line["call"])] += line["usage"]["input"] + line["usage"]["output"]
    assert not roles
    return dict(totals)


def texts(out, arm, event, field):
    return [line[field] for line in lines(out, arm, event)]
