"""What the tests of the page share: a written page, hostile text in every place, and a running `view`."""

import csv
import json
import re
import signal
import subprocess
from contextlib import contextmanager
from html.parser import HTMLParser
from itertools import product

import harness
from harness.config.protocol import Calibration, FrozenTask
from harness.ledger import run_events as events
from support.ledgers_by_hand import agent, imported, trial
from support.trials import PAIRTRIAL

MARKUP = """</pre></title></style>"'><img src=x onerror=alert(1)><script>alert(2)</script><!--{{ 7*7 }}&lt;"""


class WrittenPage(HTMLParser):
    """A page's text, and the names of its elements and attributes."""

    def __init__(self, folder, **options):
        super().__init__()
        harness.write_page(folder, file := folder.parent / "page.html", **options)
        self.html, self.names, self._parts = file.read_text(encoding="utf-8"), set(), []
        self.feed(self.html)
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self._parts.append(data)

    def tasks(self):
        return re.findall(r'<summary class="row"><span class="task">([^< ]+)', self.html)

    def numbers(self, pattern):
        return [float(found) for found in re.search(pattern, self.html).groups()]


def hostile(place):
    """It names its place, so that a test can find it again."""
    return f"{place}:{MARKUP}\u202e\x1b[2J\0"


def as_shown(place):
    return f"{place}:{MARKUP}\\u202e\\x1b[2J\\x00"


PLACES = (
    "task arm prompt role system brief reply reasoning tool argument output error patch test reason cause "
    "message"
)


def hostile_trial(folder):
    task, arm, worker = hostile("task"), hostile("arm"), f"lead.1/{hostile('agent')}"
    call = events.ToolCall(id="1", name=hostile("tool"), arguments=json.dumps({"a": hostile("argument")}))
    reply = events.Turn(text=hostile("reply"), reasoning=hostile("reasoning"), tool_calls=[call])
    about = {"agent": worker, "role": hostile("role"), "parent": "lead.1"}
    lines = [
        *agent("lead.1", 100),
        events.AgentStarted(**about, system=hostile("system"), model=hostile("model")),
        events.Asked(agent=worker, text=hostile("brief") + "\n" + "x" * 1500),
        events.CallStarted(t=1, call=2, **about, max_tokens=500),
        events.CallEnded(t=2, call=2, seconds=1, error=hostile("error")),
        events.CallStarted(t=3, call=3, **about, max_tokens=500, queue_seconds=1),
        events.CallEnded(t=4, call=3, seconds=1, usage=events.Usage(input=90, output=10), reply=reply),
        events.ToolUsed(t=5, agent=worker, call_id="1", tool=call.name, output=hostile("output"), seconds=1),
        events.RunEnded(
            t=5,
            outcome="crashed",
            detail=hostile("cause"),
            wall_seconds=5,
            patch=f"+{hostile('patch')}\n".encode() + b"\xff",
        ),
    ]
    frozen = FrozenTask(id=task, prompt=hostile("prompt"), calibration=Calibration(status="calibrated"))
    with trial(folder, [frozen], claims=[{"candidate": arm}], arms=("solo", arm)) as made:
        made.run(task, "solo", True)
        made.run(task, arm, False, agent("lead.1", 100), outcome=None)
        made.run(
            task,
            arm,
            False,
            lines,
            outcome="crashed",
            failed=[hostile("test")],
            messages={hostile("test"): hostile("message")},
            reason=hostile("reason"),
        )
    return folder


def hostile_table(folder):
    """Imported cells. A table holds no control characters but by mistake, so these are markup only."""
    folder.mkdir()
    with (folder / "runs.csv").open("w", newline="") as file:
        rows = [
            [f"task:{MARKUP}", arm, f"role:{MARKUP}", 10, arm == "solo", f"outcome:{MARKUP}"]
            for arm in ("solo", f"arm:{MARKUP}")
        ]
        csv.writer(file).writerows([["task", "arm", "role", "tokens", "resolved", "outcome"], *rows])
    harness.import_results(
        [folder / "runs.csv"], folder / "out", name=f"name:{MARKUP}", credit=f"credit:{MARKUP}"
    )
    return folder / "out"


def six_arms(folder, tasks):
    """An import in which arm aN resolves N + 3 tasks in ten. It loses the others to a limit if N + task is odd."""
    rows = []
    for task, arm in product(range(tasks), range(6)):
        resolved = task % 10 < arm + 3
        outcome = "step_limit" if not resolved and (task + arm) % 2 else "delivered"
        name = f"{('django', 'Sympy', 'click')[task % 3]}-{task}"
        rows.append(
            {
                "task": name,
                "arm": f"a{arm}",
                "resolved": resolved,
                "outcome": outcome,
                "tokens": 3**arm * 1000,
            }
        )
    return imported(folder, rows)


def talk(name, steps, words=400):
    """An agent that works for `steps` steps."""
    lines = [events.AgentStarted(agent=name, role=name)]
    for n in range(steps):
        call = events.ToolCall(id=str(n), name="bash", arguments=json.dumps({"command": f"echo step-{n}-"}))
        usage, reply = events.Usage(input=900, output=100), events.Turn(text="Next.", tool_calls=[call])
        lines += [
            events.CallStarted(t=2 * n, call=n, agent=name, role=name, max_tokens=2000),
            events.CallEnded(t=2 * n + 1, call=n, seconds=1, usage=usage, reply=reply),
            events.ToolUsed(
                t=2 * n + 2, agent=name, call_id=str(n), tool="bash", output="word " * words, seconds=1
            ),
        ]
    return lines


@contextmanager
def viewing(folder, *options):
    """The address of a `pairtrial view`, which must end cleanly at Ctrl-C."""
    command = [PAIRTRIAL, "view", str(folder), *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=_heed_ctrl_c
    ) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield address
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
    assert (process.returncode, errors) == (0, "")


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
