"""Decides which logs ran the same samples, and so are arms of one comparison."""

import json
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from harness.importers.inspect_logs.samples import Evaluation, SampleRun


class Variant(NamedTuple):
    """An Inspect task with its arguments, which may choose its samples, or only how they are solved."""

    task: str
    arguments: tuple[tuple[str, str], ...]


def variant_of(log: Evaluation) -> Variant:
    arguments = sorted((key, as_text(value)) for key, value in log.header.eval.task_args.items())
    return Variant(log.header.eval.task, tuple(arguments))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def leaders_of(logs: list[Evaluation]) -> dict[Variant, Variant]:
    """Return, for each variant, the first of those that ran the same samples.

    Any two did if they share a sample, by its ID and its input. Two of one task also did if they ask the same
    questions in other words or in another order.
    """
    samples: defaultdict[Variant, dict[str, SampleRun]] = defaultdict(dict)
    for log in logs:
        samples[variant_of(log)].update((run.id, run) for run in log.runs)
    leaders = {variant: variant for variant in samples}
    for one, other in combinations(samples, 2):
        if leaders[one] == leaders[other]:
            continue
        if _share_a_sample(samples[one], samples[other]) or (
            one.task == other.task and _ask_the_same(samples[one], samples[other])
        ):
            kept, dropped = sorted((leaders[one], leaders[other]))
            leaders = {variant: kept if leader == dropped else leader for variant, leader in leaders.items()}
    return leaders


def _share_a_sample(ours: dict[str, SampleRun], theirs: dict[str, SampleRun]) -> bool:
    return any(ours[id].input_digest == theirs[id].input_digest for id in ours.keys() & theirs.keys())


def _ask_the_same(ours: dict[str, SampleRun], theirs: dict[str, SampleRun]) -> bool:
    """Return whether most samples of the smaller set are in the other. Two subjects may share a few questions.

    Equal IDs and targets do not show it, as Inspect numbers samples that have no ID, and many have no target.
    """
    fewer, more = sorted((ours, theirs), key=len)
    prompts = _words_in_all(fewer) | _words_in_all(more)
    inputs = {run.input_digest for run in more.values()}
    questions = {(run.input_words - prompts, run.target_digest) for run in more.values()}

    def is_shared(run: SampleRun) -> bool:
        words = run.input_words - prompts
        if run.input_digest in inputs or (words, run.target_digest) in questions:
            return True
        twin = more.get(run.id)
        if twin is None or twin.target_digest != run.target_digest:
            return False
        # A prompt may give each sample words of its own, such as a hint.
        return words <= twin.input_words or twin.input_words - prompts <= words

    return 2 * sum(map(is_shared, fewer.values())) > len(fewer)


def _words_in_all(samples: dict[str, SampleRun]) -> frozenset[str]:
    return frozenset.intersection(*(run.input_words for run in samples.values()))
