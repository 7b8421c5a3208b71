"""Decides what a report says and in which order. The verdict comes first, and the details last."""

from collections.abc import Iterator

from harness.analysis.comparison import Comparison
from harness.analysis.report import Report
from harness.report import mechanism, tables
from harness.report.comparison import facts_of
from harness.report.decision import abridged, decide, leading_comparisons
from harness.report.document import Block, Document, Facts, Headline, Leads, Notes, Section, Table
from harness.report.notes import notes, warnings
from harness.report.ranking import ranking_blocks, ranking_headline, spend_blocks
from harness.report.sentences import headline, short_headline
from harness.report.why import why_decision, why_headlines, why_sections

RANKING = "Ranking"
TWO_AT_A_TIME = "Two arms at a time"
AT_EQUAL_SPEND = "At equal spend"

_MOST_LONG_HEADLINES = 2

_INTERVAL_DEFINITIONS = {
    "sign": "binary_interval",
    "sign_flip": "bounded_mean_interval",
    "sequence": "effect_sequence",
}


def outline(report: Report, *, full: bool = True) -> Document:
    """Lays a report out as a document. Unless it is `full`, it ends after the decision."""
    sections = []
    all_sections = why_sections(report) if report.experiments else _sections(report)
    for section in all_sections if full else ():
        blocks = [block for block in section.blocks if _has_content(block)]
        if blocks:
            sections.append(Section(section.title, blocks, section.detail))
    decision = why_decision(report) if report.experiments else decide(report)
    return Document(
        headlines=why_headlines(report) or _headlines(report, full),
        warnings=list(warnings(report)),
        decision=decision if full else abridged(decision),
        sections=sections,
        footer=list(_footer(report, full)),
    )


def title_of(comparison: Comparison) -> str:
    """Returns the title of a comparison's section."""
    return f"{comparison.candidate} against {comparison.baseline}"


def _ranking_leads(report: Report) -> bool:
    """Returns whether a ranking comes before the comparisons, as it does unless one of them has a claim."""
    return not any(comparison.claim for comparison in report.comparisons)


def _headlines(report: Report, full: bool) -> list[Headline]:
    comparisons = leading_comparisons(report)
    state = headline if full or len(comparisons) <= _MOST_LONG_HEADLINES else short_headline
    headlines = [Headline(each.verdict, state(report, each), each.claim) for each in comparisons]
    if sentence := ranking_headline(report):
        headlines.append(Headline("exploratory", sentence))
    return headlines


def _sections(report: Report) -> Iterator[Section]:
    arms = report.arms
    results = [Section(title_of(each), [Facts(list(facts_of(each)))]) for each in report.comparisons]
    results.insert(0 if _ranking_leads(report) else len(results), Section(RANKING, ranking_blocks(report)))
    yield from results
    leading = leading_comparisons(report)
    if not (report.ranking_basis and report.ranking_basis.race):
        others = [headline(report, each) for each in report.comparisons if each not in leading]
        yield Section(TWO_AT_A_TIME, [Notes(others)])
    yield Section(AT_EQUAL_SPEND, spend_blocks(report))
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


def _footer(report: Report, full: bool) -> Iterator[str]:
    libraries = ", ".join(f"{name} {version}" for name, version in report.versions.items())
    yield f"{report.name} · {libraries if full else '`pairtrial report --full` has the rest'}"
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
