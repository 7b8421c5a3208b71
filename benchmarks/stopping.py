"""What planned looks save and how often they err, in simulated trials that the product's own rule decides.

    python benchmarks/stopping.py errors|plans [--trials N]
    python benchmarks/stopping.py dollars|more-pairs RESULTS.csv [--trials N]

RESULTS.csv has several systems on the same tasks, in the columns arm, task, resolved and cost_usd. A simulated
trial draws those tasks with replacement. Each command prints a table of docs/statistics.md.
"""

import argparse
import csv
import functools
import itertools
from collections import defaultdict
from statistics import fmean

import numpy as np
from calibration import ALPHA, POPULATIONS, print_table

import harness
from harness.analysis.comparison import Evidence
from harness.analysis.effect import measure_effect
from harness.analysis.mechanism.record import RunMechanism
from harness.analysis.pairs import Pair
from harness.analysis.runs import RunSummary
from harness.analysis.stopping.forecasts import pairs_to_settle
from harness.analysis.stopping.planned import PlannedLooksRule
from harness.config.protocol import FrozenArm, FrozenTask, FrozenTrial
from harness.config.tables import GIVE_UP_BELOW, Claim
from harness.ledger.tally import Tally
from harness.ledger.trial_events import RunKey
from harness.stats.early_power import Question, simulate_looks
from harness.stats.effects import binary_interval_is_below, effect_sequence
from harness.stats.looks import look_alphas, look_sizes
from harness.stats.power import USUAL_POWER, chance_to_decide, fewest

PLANS = [(0.3, 0.1, 0.3), (0.3, 0.1, 0.0), (0.4, 0.1, -0.3), (0.2, -0.1, 0.0), (0.8, 0.0, 0.7)]
LEAST_Z = 1.8
"""Nearer to its limit than this many standard errors, no look can settle a claim. Skipping those saves time."""


@functools.cache
def _run(score):
    free = Tally(0)
    return RunSummary(
        RunKey("", "", 1),
        {},
        free,
        free,
        free,
        free,
        RunMechanism(roles={}),
        resolved=score == 1,
        score=score,
    )


def _pairs(differences):
    """Return pairs with these differences in score. Only the differences bear on the effect's interval."""
    return {
        str(task): [Pair(_run(max(0.0, -difference)), _run(max(0.0, difference)))]
        for task, difference in enumerate(differences)
    }


class Design:
    """A frozen trial of one claim, which decides any results as the scheduler and the report would."""

    def __init__(self, tasks, min_effect, stop="early", **claim):
        looks = {"looks": "planned"} if stop == "early" else {}
        self.claim = Claim(
            baseline="a", candidate="b", min_effect=min_effect, metric="score", stop=stop, **looks, **claim
        )
        self.protocol = FrozenTrial(
            name="simulated",
            claims=[self.claim],
            arms=dict.fromkeys("ab", FrozenArm(policy="imported")),
            tasks=[FrozenTask(id=str(task)) for task in range(tasks)],
        )
        self.rule = PlannedLooksRule(self.protocol)
        self.sizes = [*sorted(self.rule.looks), tasks] if stop == "early" else [tasks]
        self._decided = {}

    def at_look(self, differences):
        """Return the verdict if the trial ends at the look that reads these tasks, or else None."""
        key = np.sort(differences).tobytes()
        if key not in self._decided:
            self._decided[key] = self._decide(differences.tolist())
        return self._decided[key]

    def _decide(self, differences):
        tasks = len(differences)
        last = tasks == self.sizes[-1]
        evidence = Evidence(self.protocol, [], interim=not last, prefix=tasks, looked=tasks)
        pairs = _pairs(differences)
        if not last:
            ending = self.rule.ending(evidence, 0, pairs)
            if ending is None or ending.cause == "gave_up":
                return ending and "inconclusive"
        return evidence.verdict(pairs, self.claim)

    def run(self, differences):
        """Return a trial's verdict, and the number of tasks that it ran."""
        return next((verdict, size) for size in self.sizes if (verdict := self.at_look(differences[:size])))


def _shares(discordance, effect):
    return np.clip([(discordance - effect) / 2, 1 - discordance, (discordance + effect) / 2], 0, 1)


def exact_false_refutations(tasks, discordance, effect):
    """Sum the chances of all yes/no results that refute a true `effect` at some look, never giving up."""
    loss, tie, gain = _shares(discordance, effect)
    sizes = look_sizes(tasks)
    levels = dict(zip(sizes, look_alphas(sizes, ALPHA), strict=True))
    chances = np.zeros((tasks + 1, tasks + 1))  # By the number of losses, and of gains.
    chances[0, 0] = 1.0
    false = 0.0
    for size in range(1, tasks + 1):
        chances = tie * chances + loss * np.roll(chances, 1, axis=0) + gain * np.roll(chances, 1, axis=1)
        if size in levels:
            losses, gains = np.nonzero(chances > 1e-14)
            below = binary_interval_is_below(losses * 1.0, gains * 1.0, size, effect, levels[size])
            false += chances[losses[below], gains[below]].sum()
            chances[losses[below], gains[below]] = 0
    return false


def worst_exact(sizes):
    """Return the highest such chance on a grid of truths. It is symmetric, so it covers false support too."""
    truths = [
        (discordance, round(discordance * tilt, 6))
        for discordance in (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
        for tilt in (-1, -0.7, -0.4, -0.2, 0, 0.2, 0.4, 0.7, 1)
        if discordance * abs(tilt) < 1
    ]
    return max(exact_false_refutations(tasks, *truth) for tasks in sizes for truth in truths)


def false_verdicts(population, tasks, repeats, trials, extended_to=0):
    """Return the shares of trials that support, and that refute, a claim whose limit is at the truth.

    Every look counts, as if the trial never ended. If it is extended, so does a confidence sequence at any length.
    """
    truth = population.effect
    design = Design(tasks, truth, give_up_below=0.0)
    random = np.random.default_rng([7, tasks, repeats])
    found = []
    for _ in range(trials):
        baseline, candidate, _ = population.draw(random, max(tasks, extended_to), repeats)
        differences = (candidate - baseline).mean(axis=1).round(9)
        leads = differences - truth
        z = leads.cumsum() / np.sqrt((leads**2).cumsum() + 1e-12)
        verdicts = {design.at_look(differences[:size]) for size in design.sizes if abs(z[size - 1]) > LEAST_Z}
        for far in (z > LEAST_Z, z < -LEAST_Z):
            if extended_to and far.any():  # A sequence remembers what it ruled out, so one reading finds all.
                verdicts.add(_by_sequence(differences[: np.flatnonzero(far)[-1] + 1], truth))
        found.append(["supported" in verdicts, "refuted" in verdicts])
    return np.mean(found, axis=0)


def _by_sequence(differences, min_effect):
    """Return the verdict on an extended trial."""
    interval = effect_sequence(differences, ALPHA)
    if interval.low >= min_effect:
        return "supported"
    return "refuted" if interval.high < min_effect else "inconclusive"


def print_errors(trials):
    spans = [range(1, 31), range(31, 101, 3), (150, 200, 250)]
    rows = [[f"{sizes[0]} to {sizes[-1]}", f"{worst_exact(sizes):.2%}"] for sizes in spans]
    print_table("The worst case for yes/no grades, exactly", ["tasks", "false verdicts of one kind"], rows)
    rows = []
    for (name, population), repeats in itertools.product(POPULATIONS.items(), (1, 3)):
        cells = [false_verdicts(population, tasks, repeats, trials) for tasks in (12, 50, 200)]
        cells.append(false_verdicts(population, 100, repeats, trials // 2, extended_to=400))
        rows.append([name, repeats, *(f"{max(cell):.1%}" for cell in cells)])
    header = ["grades", "repeats", "12 tasks", "50 tasks", "200 tasks", "100, extended to 400"]
    print_table("False verdicts of the commoner kind", header, rows)


def planned_and_run(discordance, min_effect, effect, trials):
    """Return a plan, the share of its trials with the right verdict, and their mean length."""
    plan = harness.plan_trial(discordance, min_effect, effect, stop="early")
    design = Design(plan.max_pairs, min_effect)
    draws = np.random.default_rng(8).choice(
        [-1.0, 0.0, 1.0], (trials, plan.max_pairs), p=_shares(discordance, effect)
    )
    verdicts, lengths = zip(*map(design.run, draws), strict=True)
    return plan, verdicts.count("supported" if effect > min_effect else "refuted") / trials, fmean(lengths)


def print_plans(trials):
    rows = []
    for question in PLANS:
        plan, right, length = planned_and_run(*question, trials)
        sizes = [plan.pairs_to_decide, plan.max_pairs, plan.expected_pairs]
        rows.append([*question, *sizes, f"{length:.0f}", f"{right:.1%}"])
    header = [
        "discordance",
        "min effect",
        "true effect",
        "fixed",
        "max_pairs",
        "expected_pairs",
        "ran",
        "decided",
    ]
    print_table("Plans at 80% power", header, rows)


def read_contrasts(path):
    """Return each two systems' differences and joint dollars by task, with the better as the candidate."""
    rows = defaultdict(dict)
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            rows[row["arm"]][row["task"]] = (float(row["resolved"]), float(row["cost_usd"]))
    systems = [np.array([tasks[task] for task in sorted(tasks)]).T for tasks in rows.values()]
    systems.sort(key=lambda system: system[0].mean())
    return [(two[0] - one[0], one[1] + two[1]) for one, two in itertools.combinations(systems, 2)]


def _resampled(design, contrasts, trials):
    """Return the share of trials that are supported, and their mean pairs and dollars."""
    random = np.random.default_rng(9)
    found = []
    for differences, dollars in contrasts:
        for tasks in random.integers(len(differences), size=(trials, design.sizes[-1])):
            verdict, size = design.run(differences[tasks])
            found.append([verdict == "supported", size, dollars[tasks[:size]].sum()])
    return np.mean(found, axis=0)


def print_dollars(path, trials):
    contrasts = read_contrasts(path)

    def apart(least, most):
        return [each for each in contrasts if least <= round(each[0].mean(), 9) <= most]

    truths = [(np.abs(differences).mean(), differences.mean()) for differences, _ in apart(0.08, 0.12)]

    def fixed_suffices(pairs):
        return fmean(chance_to_decide(pairs, d, 0.0, effect) for d, effect in truths) >= USUAL_POWER

    def early_suffices(pairs):
        questions = (Question(d, 0.0, effect, ALPHA, GIVE_UP_BELOW) for d, effect in truths)
        return fmean(simulate_looks(question, pairs)[0] for question in questions) >= USUAL_POWER

    fixed = Design(fewest(fixed_suffices), 0.0, stop="fixed")
    early = Design(fewest(early_suffices), 0.0)
    groups = {"all": (0, 1), "0 to 3": (0, 0.03), "8 to 12": (0.08, 0.12), "15 or more": (0.15, 1)}
    rows = []
    for name, span in groups.items():
        group = apart(*span)
        each = max(1, trials // len(group))
        fixed_share, _, fixed_dollars = _resampled(fixed, group, each)
        share, pairs, dollars = _resampled(early, group, each)
        saved = 1 - dollars / fixed_dollars
        rows.append([name, len(group), f"{fixed_share:.1%}", f"{share:.1%}", f"{pairs:.0f}", f"{saved:.1%}"])
    header = [
        "points apart",
        "contrasts",
        "supported, fixed",
        "supported, early",
        "mean pairs",
        "dollars saved",
    ]
    print_table(f"{fixed.sizes[-1]} fixed pairs against at most {early.sizes[-1]}", header, rows)


def settled_by_more_pairs(draw, tasks, min_effect, trials, chance=0.8):
    """Extend inconclusive trials by `more_pairs`. Return the share that is settled, and the median asked for.

    `draw(random)` chooses a truth, and returns a function that draws any number of differences from it.
    """
    design = Design(tasks, min_effect, stop="fixed")
    random = np.random.default_rng([10, tasks])
    settled = []
    asked = []
    while len(settled) < trials:
        more_like_these = draw(random)
        first = more_like_these(tasks)
        if design.at_look(first) != "inconclusive":
            continue
        pairs = _pairs(first.tolist())
        effect = measure_effect(list(pairs.values()), "score", ALPHA, sequential=False, seed=None)
        if more := pairs_to_settle(design.claim, pairs, effect, ALPHA, cost_holds=True, chance=chance):
            asked.append(more)
            settled.append(
                _by_sequence(np.append(first, more_like_these(more)), min_effect) != "inconclusive"
            )
    return fmean(settled), np.median(asked)


def print_more_pairs(path, trials):
    contrasts = read_contrasts(path)

    def real(random):
        differences = contrasts[random.integers(len(contrasts))][0] * random.choice([-1, 1])
        return lambda tasks: random.choice(differences, tasks) + 0.0

    def scores(random):
        effect = random.uniform(-0.3, 0.3)
        return lambda tasks: random.normal(effect, 0.3, tasks).clip(-1, 1).round(1)

    rows = []
    for name, draw, min_effect in [
        *(("real", real, limit) for limit in (0.0, 0.05, 0.1)),
        ("synthetic scores", scores, 0.05),
    ]:
        for chance in (0.8, 0.5):
            cells = [
                settled_by_more_pairs(draw, size, min_effect, trials // 5, chance) for size in (12, 50, 200)
            ]
            rows.append(
                [name, min_effect, chance, *(f"{share:.0%} ({asked:,.0f})" for share, asked in cells)]
            )
    header = ["results", "min effect", "promised", "12 tasks", "50 tasks", "200 tasks"]
    print_table("Settled by more_pairs (and its median)", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=["errors", "plans", "dollars", "more-pairs"])
    parser.add_argument("results", nargs="?", help="a table of several systems' results")
    parser.add_argument("--trials", type=int, default=2000, help="simulated trials per figure")
    options = parser.parse_args()
    if options.table in ("errors", "plans"):
        {"errors": print_errors, "plans": print_plans}[options.table](options.trials)
    elif options.results:
        {"dollars": print_dollars, "more-pairs": print_more_pairs}[options.table](
            options.results, options.trials
        )
    else:
        parser.error(f"{options.table} needs a table of results")


if __name__ == "__main__":
    main()
