"""What a report says and in which order: the verdict first, and details only where they apply."""

from collections.abc import Iterator

from harness.analysis.report import Report
from harness.report import mechanism, tables
from harness.report.comparison import facts_of
from harness.report.document import Document, Facts, Headline, Notes, Section, Table
from harness.report.sentences import headline, notes, warnings


def outline(report: Report) -> Document:
    arms, libraries = report.arms, ", ".join(f"{name} {version}" for name, version in report.versions.items())
    credit = report.imported and (report.imported.credit or ", ".join(report.imported.files))
    sections = [
        *(
            Section(
                f"{comparison.candidate} against {comparison.baseline}", [Facts(list(facts_of(comparison)))]
            )
            for comparison in report.comparisons
        ),
        Section("Why the arms differ", [mechanism.findings(report.mechanism)]),
        Section("Arms", [tables.totals(arms), tables.outcomes(arms)] if report.runs else []),
        Section("Notes", [Notes(list(notes(report)))]),
        Section("Mechanism", list(mechanism.record(report.mechanism)), True),
        Section(
            "In detail", [tables.unit_costs(arms), tables.token_parts(arms), *tables.populations(arms)], True
        ),
        Section(
            "Methods", [Notes([report.definitions[name] for name in dict.fromkeys(_methods(report))])], True
        ),
    ]
    return Document(
        headlines=[
            Headline(comparison.verdict, headline(report, comparison)) for comparison in report.comparisons
        ],
        warnings=list(warnings(report)),
        sections=[
            Section(section.title, blocks, section.detail)
            for section in sections
            if (blocks := [block for block in section.blocks if _has_content(block)])
        ],
        footer=[
            f"{report.name} · {libraries}",
            *([f"imported from {credit}"] if credit else []),
            f"digest {report.digest}",
        ],
    )


def _has_content(block: Facts | Table | Notes) -> bool:
    if isinstance(block, Table):
        return len(block.header) > 1
    return bool(block.rows if isinstance(block, Facts) else block.lines)


def _methods(report: Report) -> Iterator[str]:
    """The statistics that this report prints, by their keys in `definitions`."""
    for comparison in report.comparisons:
        if (effect := comparison.effect) is None or not comparison.pairs.tasks:
            continue
        intervals = {
            "sign": "binary_interval",
            "sign_flip": "bounded_mean_interval",
            "sequence": "effect_sequence",
        }
        yield intervals[effect.method]
        if effect.across_tasks.p is not None and effect.method != "sequence":
            yield f"{effect.method}_test"
        if effect.within_tasks:
            yield "within_tasks_interval"
            if effect.within_tasks.p is not None:
                yield "within_tasks_test"
        if comparison.p_holm is not None:
            yield "holm"
        if any(ratio.any_case.low for ratio in comparison.ratios.values()):
            yield "ratio_sequence" if effect.method == "sequence" else "ratio_interval"
