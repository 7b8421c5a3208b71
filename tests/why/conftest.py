"""A team that loses every task because its reviewer approves wrong work, and a server that counts calls."""

import json
from collections import Counter

import pytest

import harness
from harness.simulator.script import Reply, bash
from harness.simulator.server import Simulator
from support.trials import FIX, make_trial

ARMS = '[arms.solo]\npolicy = "solo"\n\n[arms.team]\npolicy = "team"\n'
CLAIM = '[claim]\nbaseline = "solo"\ncandidate = "team"\nmin_effect = 0.1\n'


def lax_team(request):
    """The first coder is wrong. A reviewer sees it only if told to test, or if it is the strong model."""
    if request.role == "planner":
        return Reply("Make the answer right.")
    if request.role == "reviewer":
        is_diligent = "Test it." in json.dumps(request.body) or request.body["model"] == "strong"
        if is_diligent and not request.results:
            return bash("cat answer.txt")
        is_wrong = is_diligent and not request.results[0].startswith("right")
        return Reply("Still wrong.\nVERDICT: CHANGES" if is_wrong else "VERDICT: APPROVE")
    if request.results:
        return Reply("Done.")
    knows = request.role == "solo" or "Still wrong." in request.asked[0]
    return bash(FIX if knows else "echo nearly > answer.txt; echo kept > notes.txt")


class Lab:
    def __init__(self, folder, server):
        self.folder = folder
        self.server = server
        self.source = folder / "source"
        self.out = folder / "why"

    def lose(self, tasks, script=lax_team, arms=ARMS, claim=CLAIM, **options):
        """Run the trial whose losses are tested, and forget its calls."""
        self.server.script = script
        options.setdefault("model", "price = { input = 1.0, output = 2.0 }")
        self.trial = make_trial(self.folder, self.server.url, tasks=tasks, arms=arms, claim=claim, **options)
        report = harness.run_trial(self.trial, self.source)
        self.server.served.clear()
        return report

    def why(self, *changes, **options):
        return harness.explain_losses(self.source, self.out, changes=changes, **options).experiments

    def calls(self, arm):
        """The number of calls that the server answered for each role of an arm."""
        return Counter(call.role for call in self.server.served if call.run.split("/")[1] == arm)

    def tokens(self):
        return sum(self.server.tokens_by_role().values())


@pytest.fixture
def lab(tmp_path):
    with Simulator(lax_team) as server:
        yield Lab(tmp_path, server)


@pytest.fixture(scope="module")
def lost_once(tmp_path_factory):
    """One lost pair, for tests that only read it."""
    with Simulator(lax_team) as server:
        lab = Lab(tmp_path_factory.mktemp("lost"), server)
        lab.lose(1)
        yield lab
