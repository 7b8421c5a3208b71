"""Count the hits and false alarms of the hint on dropped clauses.

usage: python benchmarks/dropped_clauses.py

A model wrote the briefs in dropped_clauses.json, and their labels, without seeing the rules. Each task has a
faithful set of briefs and a set that drops one clause. This file cannot measure rules that are adjusted to it.
"""

import json
from pathlib import Path

from harness.analysis.mechanism.clauses import Briefing, dropped_spans
from harness.text import clipped

CASES = Path(__file__).with_suffix(".json")


def main() -> None:
    results = []
    for case in json.loads(CASES.read_text(encoding="utf-8")):
        prompt = case["prompt"]
        spans = dropped_spans(prompt, [Briefing("worker", "", brief) for brief in case["briefs"]])
        if case["faithful"]:
            result = "false alarm" if spans else "quiet"
        else:
            start = prompt.index(case["dropped"])
            end = start + len(case["dropped"])
            if any(span.start < end and start < span.end for span in spans):
                result = "hit"
            else:
                result = "wrong clause" if spans else "miss"
        results.append(result)
        print(f"{case['task']:26}{result:14}{' | '.join(clipped(prompt[slice(*span)]) for span in spans)}")

    for name, kinds in (("lossy", ("hit", "wrong clause", "miss")), ("faithful", ("false alarm", "quiet"))):
        counts = ", ".join(f"{kind} {results.count(kind)}" for kind in kinds)
        print(f"{sum(map(results.count, kinds))} {name} (model-labelled): {counts}")


if __name__ == "__main__":
    main()
