"""Decides what a report says and in which order. The verdict comes first, and the details last."""

from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.report import mechanism, tables
from harness.report.comparison import facts_of
from harness.report.document import Block, Document, Facts, Headline, Leads, Notes, Section, Table
from harness.report.notes import notes, warnings
from harness.report.sentences import headline

_INTERVAL_DEFINITIONS = {
    "sign": "binary_interval",
    "sign_flip": "bounded_mean_interval",
    "sequence": "effect_sequence",
}


def outline(report: Report) -> Document:
    """Lays a report out as a document, without the blocks and sections that would be empty."""
    sections = []
    for section in _sections(report):
        blocks = [block for block in section.blocks if _has_content(block)]
        if blocks:
            sections.append(Section(section.title, blocks, section.detail))
    return Document(
        headlines=[
            Headline(comparison.verdict, headline(report, comparison)) for comparison in report.comparisons
        ],
        warnings=list(warnings(report)),
        sections=sections,
        footer=list(_footer(report)),
    )


def title_of(comparison: Comparison) -> str:
    """Returns the title of a comparison's section."""
    return f"{comparison.candidate} against {comparison.baseline}"


def _sections(report: Report) -> Iterator[Section]:
    arms = report.arms
    for comparison in report.comparisons:
        yield Section(title_of(comparison), [Facts(list(facts_of(comparison)))])
    yield Section("Why the arms differ", mechanism.findings(report))
    if report.runs:
        yield Section("Arms", [tables.totals(arms), tables.outcomes(arms)])
    yield Section("Notes", [Notes(list(notes(report)))])
    yield Section("Mechanism", list(mechanism.record(report.mechanism)), detail=True)
    yield Section(
        "In detail",
        [tables.unit_costs(arms), tables.token_parts(arms), *tables.populations(arms)],
        detail=True,
    )
    definitions = [report.definitions[name] for name in dict.fromkeys(_methods(report))]
    yield Section("Methods", [Notes(definitions)], detail=True)


def _footer(report: Report) -> Iterator[str]:
    libraries = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    yield f"{report.name} · {libraries}"
    if report.imported:
        credit = report.imported.credit or ", ".join(report.imported.files)
        if credit:
            yield f"imported from {credit}"
    yield f"digest {report.digest}"


def _has_content(block: Block) -> bool:
    if isinstance(block, Leads):
        return bool(block.leads)
    if isinstance(block, Table):
        return len(block.header) > 1
    return bool(block.rows if isinstance(block, Facts) else block.lines)


def _methods(report: Report) -> Iterator[str]:
    """Yields the key in `report.definitions` of each statistic that the report prints."""
    for comparison in report.comparisons:
        effect = comparison.effect
        if effect is None or not comparison.pairs.tasks:
            continue
        yield _INTERVAL_DEFINITIONS[effect.method]
        if comparison.look and comparison.look.looks > 1:
            yield "look_alphas"
        if effect.across_tasks.p is not None and effect.method != "sequence":
            yield f"{effect.method}_test"
        if effect.within_tasks:
            yield "within_tasks_interval"
            if effect.within_tasks.p is not None:
                yield "within_tasks_test"
        if comparison.p_holm is not None:
            yield "holm"
        if "cost" in comparison.findings and comparison.claim and comparison.claim.cost_rule == "capped":
            yield "proven_cap"
        if any(ratio.any_case.low for ratio in comparison.ratios.values()):
            yield "ratio_sequence" if effect.method == "sequence" else "ratio_interval"
