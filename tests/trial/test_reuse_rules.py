"""Which runs match, and how a claim is then read. The ledgers are written by hand, and no arm runs."""

import itertools
from contextlib import contextmanager

import pytest

import harness
from harness.analysis.stopping.rules import rules_of
from harness.analysis.stopping.watch import Watch
from harness.config.model import Model, Price
from harness.config.protocol import Calibration, FrozenArm, FrozenJudge, FrozenTask, FrozenTrial
from harness.config.tables import Budget, Claim, Faults, Pooling, Race, Role, Simulation
from harness.config.task import Pins
from harness.ledger.trial_events import ClaimEnded, Graded, JudgeChanged, Launched, RunKey
from harness.ledger.writer import open_writer
from harness.stats.effects import effect_sequence
from harness.trial.reuse.copying import create_ledger_with_runs
from harness.trial.reuse.plan import plan_reuse
from harness.trial.reuse.sources import read_sources
from support.ledgers_by_hand import Trial, agent, printed

MODEL = Model(name="m", price=Price(input=1.0, output=2.0, source="the list of May"))
SOLO = FrozenArm(policy="solo", model=MODEL, budget=Budget())
TEAM = SOLO.model_copy(update={"policy": "team"})
TESTS = Calibration(status="calibrated", targets=["a"], kept=["b", "c"])
TASK = FrozenTask(
    id="", digest="1", pins=Pins(), judge=FrozenJudge(name="j", code={"j": "1"}), calibration=TESTS
)


def protocol(tasks="abc", claims=({},), task=None, **fields):
    """A protocol with a task for each letter of `tasks`. Each of `claims` changes a claim of team against solo."""
    fields = {"name": "trial", "sandbox": "auto", "arms": {"solo": SOLO, "team": TEAM}} | fields
    return FrozenTrial(
        tasks=[TASK.model_copy(update={"id": name, **(task or {})}) for name in tasks],
        claims=[Claim(**{"baseline": "solo", "candidate": "team"} | claim) for claim in claims],
        **fields,
    )


def bank(tasks="abc", arms=None, **fields):
    return protocol(tasks, claims=(), arms=arms or {"solo": SOLO}, **fields)


def plan(new, *sources):
    return plan_reuse(new, read_sources(sources))


@pytest.fixture
def begin(tmp_path):
    """Freezes a protocol with what it can reuse, and opens its ledger."""
    numbers = itertools.count()

    @contextmanager
    def begin(new, *sources, url="http://one"):
        (folder := tmp_path / str(next(numbers))).mkdir()
        frozen = plan(new.model_copy(update={"name": f"trial {folder.name}"}), *sources)
        create_ledger_with_runs(folder, frozen, {})
        (folder / "runs").mkdir(exist_ok=True)
        with open_writer(folder) as writer:
            writer.append(
                Launched(version=harness.__version__, limits={}, endpoints=[url], sandbox="bubblewrap")
            )
            yield Trial(writer)

    return begin


@pytest.fixture
def run(begin):
    """Runs a trial to its end, and returns its folder. Only the team resolves a task, and not those it `loses`."""

    def run(new, *sources, loses="", served="m-1", **launch):
        with begin(new, *sources, **launch) as trial:
            done = trial.ledger.finished()
            for task, arm, repeat in itertools.product(
                trial.ledger.protocol.tasks, new.arms, range(new.repeats)
            ):
                if RunKey(task.id, arm, repeat + 1) not in done:
                    resolved = (arm == "team") != (task.id in loses)
                    trial.run(task.id, arm, resolved, agent(arm, 100, served=served), repeat=repeat + 1)
        return trial.ledger.folder

    return run


def compared(folder):
    return harness.load_report(folder).comparisons[0]


def solo(**changes):
    return {"arms": {"solo": SOLO.model_copy(update=changes)}}


def model(**changes):
    return solo(model=MODEL.model_copy(update=changes))


def calibrated(**changes):
    return {"task": {"calibration": TESTS.model_copy(update=changes)}}


MATTERS = {
    "seed: 1 → 2": {"seed": 2},
    "loop_version: 1 → 2": {"loop_version": 2},
    "simulation: added": {"simulation": Simulation()},
    "faults.solo": {"faults": {"solo": Faults(failure_rate=0.5)}},
    "sandbox: 'bubblewrap' → 'none'": {"sandbox": "none"},
    "model.temperature: None → 0.5": model(temperature=0.5),
    "model.tools_version": model(tools_version=2),
    "model.price.input: 1.0 → 3.0": model(price=Price(input=3.0, output=2.0)),
    "budget.max_steps: 250 → 9": solo(budget=Budget(max_steps=9)),
    "roles.solo": solo(roles={"solo": Role(tools=["bash"])}),
    "tries: None → 2": solo(settings={"tries": 2}),
    "its code was changed": solo(source_modules={"helper": "2"}),
    "prompts.agent.system was changed": solo(prompts={"agent.system": "Hurry."}),
    "files.AGENTS.md was changed": solo(files={"AGENTS.md": "2"}),
    "base_url_origin": solo(base_url_origin="http://two"),
    "the task was changed": {"task": {"digest": "2"}},
    "pins.packages.numpy: None → '2.0'": {"task": {"pins": Pins(packages={"numpy": "2.0"})}},
    "pins.commit": {"task": {"pins": Pins(commit="f00")}},
    "'bubblewrap' → 'a container'": {"task": {"pins": Pins(image="f00")}},
    "the judge's code was changed": {"task": {"judge": FrozenJudge(name="j", code={"j": "2"})}},
    "other results for 1 test, such as c": calibrated(kept=["b"]),
}
DOES_NOT_MATTER = {
    "the trial's name": {"name": "other"},
    "the arm's name": {"arms": {"renamed": SOLO}},
    "another arm": {"arms": {"team": TEAM, "solo": SOLO}},
    "the order and further tasks": {"tasks": "dcba"},
    "further repeats": {"repeats": 2},
    "pooling": {"pooling": Pooling(latency_share=0.5)},
    "a table of no faults": {"faults": {"solo": Faults()}},
    "another arm's API": {"api_code": {"mine.py:Api": {"mine.py": "1"}}},
    "naming the sandbox that was chosen": {"sandbox": "bubblewrap"},
    "the source of an equal price": model(price=Price(input=1.0, output=2.0)),
    "how the model is reached": model(base_url="http://two", api_key_env="KEY", timeout_seconds=5.0),
    "a test that proves flaky": calibrated(kept=["b"], flaky=["c"]),
}


@pytest.mark.parametrize("named", MATTERS)
def test_a_change_that_could_alter_a_result_is_a_near_miss_and_is_named(run, named):
    planned = plan(bank(**MATTERS[named]), run(bank()))
    (warning,) = planned.warnings
    assert not planned.taken and "3 runs of solo" in warning and named in warning


@pytest.mark.parametrize("change", DOES_NOT_MATTER.values(), ids=DOES_NOT_MATTER)
def test_any_other_change_keeps_the_runs(run, change):
    planned = plan(bank(**change), run(bank()))
    assert (len(planned.taken), planned.warnings) == (3, [])


def test_a_run_that_two_sources_hold_fills_one_slot_and_keeps_its_origin(run):
    first = run(bank())
    second = run(bank(arms={"renamed": SOLO}), first)
    report = harness.load_report(run(bank(arms={"one": SOLO, "two": SOLO}), first, second))
    assert sum(each.reused for each in report.runs) == 3
    assert [(trial.name, trial.digest) for trial in report.reuse.trials] == [
        ("trial 0", harness.load_report(first).digest)
    ]


def test_neither_grades_nor_the_order_of_the_sources_choose_between_two_runs(run):
    sources = [run(bank(), loses="ab"), run(bank(), loses="c")]
    for named in (sources, sources[::-1]):
        assert {each.source.ledger.folder for each in plan(bank(), *named).taken.values()} == {sources[1]}


def test_an_unfinished_source_gives_its_finished_runs_with_all_their_attempts(begin, run):
    with begin(protocol("abcd")) as trial:
        trial.run("a", "solo", None, outcome=None)
        for task, arm in itertools.product("ac", ("solo", "team")):
            trial.run(task, arm, True)
        trial.run("b", "solo", None, outcome=None)
    planned = plan(protocol("edcba"), trial.ledger.folder)
    assert [task.id for task in planned.protocol.tasks] == list("abced")
    assert len(planned.taken) == 4 and "1 unfinished run" in planned.warnings[0]
    assert [len(each.attempts) for each in planned.taken.values()] == [2, 1, 1, 1]
    # A run that was taking long when the trial stopped says something about its task.
    assert compared(run(protocol("ac"), trial.ledger.folder)).verdict == "exploratory"


@pytest.mark.parametrize(
    ("change", "grades"),
    [
        ({}, 3),
        (calibrated(kept=["b"], flaky=["c"]), 0),
        ({"repeats": 2, "task": {"visible_test": "true"}}, 0),
    ],
)
def test_grades_are_copied_unless_this_trial_would_grade_otherwise(begin, run, change, grades):
    with begin(bank(**change), run(bank())) as trial:
        assert (len(trial.ledger.finished()), len(trial.ledger.all(Graded))) == (3, grades)


def test_another_served_model_and_another_endpoint_are_warned_of(run):
    text = printed(run(protocol(), run(bank()), served="m-2", url="http://two"))
    assert "m was answered by m-1, m-2" in text and 'The runs from "trial 0" called http://one' in text


def test_a_claim_against_a_banked_baseline_is_read_as_usual_but_not_on_wall_time(run):
    new = protocol("abcdefghijkl", [{"cost": "wall_seconds", "max_cost_ratio": 9.0}])
    banked = run(bank("abcdefghijkl"))
    assert "limits wall time" in plan(new, banked).warnings[0]
    comparison = compared(run(new, banked))
    assert (comparison.effect.method, comparison.extension) == ("sign", None)
    assert comparison.findings == {"effect": "holds", "cost": "open"}


def test_an_extension_reads_the_sequence_over_the_old_tasks_and_then_the_new(run):
    second = run(protocol("fedcba"), run(protocol("abc"), loses="ab"), loses="f")
    interval = compared(run(protocol("ghabcdef"), second)).effect.across_tasks
    expected = effect_sequence([-1, -1, 1, -1, 1, 1, 1, 1], 0.05)
    assert (interval.low, interval.high) == (expected.low, expected.high)


def test_a_race_on_wall_time_takes_no_runs(run):
    with pytest.raises(harness.BadInput, match="start together"):
        plan(protocol(claims=(), race=Race(cost="wall_seconds")), run(bank()))


def test_a_claim_that_was_given_up_goes_on_as_an_extension(begin):
    hopeless = protocol([f"t{n}" for n in range(60)], [{"stop": "early", "looks": "planned"}])

    def play(*sources):
        with begin(hopeless, *sources) as trial:
            watch = Watch(trial.ledger, trial.append, rules_of(trial.ledger.protocol))
            for number in range(len(trial.ledger.finished()) // 2, 60):
                trial.pairs([(number % 2 == 0, number % 2 == 1)], start=number)
                watch.catch_up()
                if trial.ledger.all(ClaimEnded):
                    break
        return trial.ledger.folder

    first = compared(given_up := play())
    assert first.look.gave_up and first.pairs.tasks < 60
    second = compared(play(given_up))
    assert (second.effect.method, second.pairs.tasks, second.look, second.alpha) == (
        "sequence",
        60,
        None,
        0.05,
    )


NEW = "nopqrstuvwxyz"
AFTER_SEEING = {
    "a dropped task": {"tasks": "ab"},
    "fewer repeats": {"repeats": 1},
    "a task put among the seen": {"claims": [{"seen_tasks": ["c"]}]},
    "another margin": {"claims": [{"min_effect": -0.1}]},
    "another alpha": {"claims": [{"alpha": 0.2}]},
    "another metric": {"claims": [{"metric": "score"}]},
    "a cost limit": {"claims": [{"max_cost_ratio": 50.0}]},
    "the arms exchanged": {"claims": [{"baseline": "team", "candidate": "solo"}]},
}


@pytest.mark.parametrize("change", AFTER_SEEING.values(), ids=AFTER_SEEING)
def test_what_was_chosen_after_seeing_is_exploratory_and_only_new_tasks_give_a_verdict(run, change):
    first = run(protocol(repeats=2))
    change = {"tasks": "abc", "repeats": 2} | change
    assert compared(run(protocol(**change), first)).verdict == "exploratory"

    with_new = run(protocol(**change | {"tasks": change["tasks"] + "xy"}), first)
    assert (compared(with_new).pairs.tasks, compared(with_new).verdict) == (2, "inconclusive")
    # The next trial knows from this one alone which tasks were seen, and that the new ones were not.
    later = compared(run(protocol(**change | {"tasks": change["tasks"] + "xyz"}), with_new))
    assert (later.pairs.tasks, later.extension.seen_tasks) == (3, list(change["tasks"]))


def test_a_drop_cannot_be_hidden_in_a_trial_that_has_no_claim(run):
    trimmed = run(bank("ab"), run(bank("abc")))
    assert compared(run(protocol("ab"), trimmed)).verdict == "exploratory"
    assert "runs that had been seen were left out, on c" in plan(protocol("ab"), trimmed).warnings[0]


def test_a_claim_between_two_banked_arms_is_exploratory(run):
    banks = run(bank()), run(bank(arms={"team": TEAM}))
    assert compared(run(protocol(), *banks)).verdict == "exploratory"


def test_of_two_trials_of_one_claim_only_the_newer_counts(run):
    comparison = compared(run(protocol("abcd"), run(protocol("ab")), run(protocol("cd"))))
    assert comparison.extension.seen_tasks == ["a", "b"]


def test_a_judge_that_was_changed_after_the_runs_makes_their_claim_exploratory(run):
    first = run(protocol())
    with open_writer(first) as writer:
        writer.append(JudgeChanged(judge="j", tasks=list("abc"), sha256="", code={"j": "2"}))
    assert not plan(protocol(), first).taken
    planned = plan(protocol(task={"judge": FrozenJudge(name="j", code={"j": "2"})}), first)
    assert len(planned.taken) == 6 and "the judge was changed after" in planned.warnings[0]


@pytest.mark.parametrize(
    ("steps", "claim", "alphas"),
    [
        ([("a", 1), ("ab", 1), ("abc", 1)], {}, [0.05, 0.05, 0.05]),
        ([("a", 1), ("a", 2), ("ab", 2), ("ab", 3)], {}, [0.05, 0.025, 0.025, 0.0125]),
        ([("a", 3), ("a", 3), ("ab", 3), ("ab", 4)], {"scope": "within_tasks"}, [0.05, 0.05, 0.025, 0.0125]),
        ([("ab", 1), ("acd", 1), ("ace", 1)], {}, [0.05, 0.025, 0.0125]),
    ],
    ids=["tasks", "repeats", "within tasks", "drops"],
)
def test_alpha_is_halved_by_each_extension_that_the_sequence_does_not_cover(run, steps, claim, alphas):
    chain = []
    for tasks, repeats in steps:
        chain.append(run(protocol(tasks, [claim], repeats=repeats), *chain[-1:]))
    assert [compared(folder).alpha for folder in chain] == alphas


RIVALS = {f"rival{n}": TEAM.model_copy(update={"settings": {"coders": n}}) for n in range(3)}


def test_a_candidate_that_was_picked_from_seen_arms_shares_alpha_with_them(run):
    sweep = run(bank("abc", RIVALS | {"team": TEAM}))
    assert "alpha 0.0125, because its candidate is one of 4 arms" in plan(protocol(), sweep).warnings[-1]
    picked = run(protocol(), sweep)
    assert compared(picked).alpha == 0.0125 and "one of 4 arms" in " ".join(printed(picked).split())
    # It makes no difference if the rivals stay, if a trial between hides them, or if the claim goes on.
    assert compared(run(protocol(arms=RIVALS | {"solo": SOLO, "team": TEAM}), sweep)).alpha == 0.0125
    assert compared(run(protocol(), run(bank(arms={"team": TEAM}), sweep))).alpha == 0.0125
    assert compared(run(protocol("abcd"), picked)).alpha == 0.0125
    # Nor if the baseline ran beside them for a while, as in a race that dropped it.
    comparison = compared(run(protocol(), sweep, run(bank("a"))))
    assert (comparison.pairs.tasks, comparison.alpha) == (2, 0.0125)


def test_a_candidate_keeps_all_of_alpha_if_it_had_no_rival_or_none_of_its_seen_runs_count(run):
    assert compared(run(protocol(), run(bank(arms={"team": TEAM})))).alpha == 0.05
    assert compared(run(protocol(), run(bank(arms=RIVALS | {"solo": SOLO})))).alpha == 0.05
    sweep = run(bank(arms=RIVALS | {"solo": SOLO, "team": TEAM}))
    assert compared(run(protocol("abcd"), sweep)).alpha == 0.05


def test_dropping_other_claims_gives_the_last_one_no_more_alpha(run):
    first = run(protocol(claims=[{}, {"min_effect": 0.5}]))
    assert compared(run(protocol("abcd"), first)).alpha == 0.025


@pytest.mark.parametrize("stop", [{}, {"stop": "early", "looks": "planned"}])
def test_a_claim_takes_its_verdict_from_the_tasks_that_it_does_not_name_as_seen(run, stop):
    comparison = compared(run(protocol("abc" + NEW, [{"seen_tasks": list("abc")} | stop]), loses="abc"))
    assert (comparison.verdict, comparison.pairs.tasks, comparison.effect.estimate) == ("supported", 13, 1.0)
    assert compared(run(protocol(claims=[{"seen_tasks": list("abc")} | stop]))).verdict == "exploratory"
    assert "not in this trial: zz" in plan(protocol(claims=[{"seen_tasks": ["zz"]}])).warnings[0]
