"""Run the examples that plant a cause of failure, and check that the report names that cause and no other.

usage: python benchmarks/planted_causes.py [CASE...]

Each case is a simulated trial on the whole starter suite. Exits with 1 if any case has other findings.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import harness

EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Case:
    example: str
    causes: list[str]
    review_skill: float = 0.0


CASES = {
    "lost-requirements": Case("lost-requirements.toml", ["lost_requirements"]),
    "lax-reviewer": Case("lax-reviewer.toml", ["lax_review", "failed_workers"]),
    "strict-reviewer": Case("lax-reviewer.toml", ["failed_workers"], review_skill=1.0),
}


def causes_found(case: Case) -> list[str]:
    """Run the case's trial, and return the causes that its report gives for lost pairs."""
    text = (EXAMPLES / case.example).read_text()
    with tempfile.TemporaryDirectory() as scratch:
        trial = Path(scratch, "trial.toml")
        trial.write_text(text.replace("review_skill = 0.0", f"review_skill = {case.review_skill}"))
        report = harness.run_trial(trial, Path(scratch, "out"))
    return [finding.cause for finding in report.mechanism.findings if finding.lost]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: all)")
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f'there is no case "{unknown[0]}". Choose from: {", ".join(CASES)}.')

    status = 0
    for name in names:
        planted, found = CASES[name].causes, causes_found(CASES[name])
        print(f"{name}: planted {', '.join(planted)}; found {', '.join(found) or 'nothing'}")
        if found != planted:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
