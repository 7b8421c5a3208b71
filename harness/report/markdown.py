"""Renders a document as GitHub's Markdown, for a pull request. Sections of detail are collapsed."""

import html
import re
from collections.abc import Iterator

from harness.report.document import Block, Decision, Document, Facts, Lead, Leads, Notes
from harness.report.terminal import chart_lines
from harness.text import printable

_MARKUP = re.compile(
    r"""[\\`*\[\]|~#$]
    | (?<!\w)_+ | _++(?!\w)    # inside a word, underscores are only text
    | :(?=\S) | (?<=www)\.     # autolinks and emoji codes
    | ^[-+]
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def escape(text: str) -> str:
    """Escapes text so that it cannot become markup, HTML, a link or a mention that notifies someone."""
    text = _MARKUP.sub(_with_backslashes, printable(text).strip())
    text = _LIST_NUMBER.sub(r"\1\\\2", text)
    text = html.escape(text, quote=False)
    return text.replace("@", "@&#8203;")  # A zero-width space breaks a mention.


def _with_backslashes(match: re.Match[str]) -> str:
    return "".join(f"\\{char}" for char in match[0])


def to_markdown(document: Document) -> str:
    parts = [f"**{escape(headline.sentence)}**" for headline in document.headlines]
    if document.warnings:
        parts.append("\n".join(f"> - {escape(warning)}" for warning in document.warnings))
    parts += _decision(document.decision)
    for section in document.sections:
        title = escape(section.title)
        body = "\n\n".join(map(_block, section.blocks))
        if section.detail:
            parts.append(f"<details><summary>{title}</summary>\n\n{body}\n\n</details>")
        else:
            parts.append(f"### {title}\n\n{body}")
    return "\n\n".join([*parts, *map(escape, document.footer)])


def _decision(decision: Decision) -> Iterator[str]:
    yield _block(decision.results)
    yield from map(escape, decision.remarks)
    if decision.chart:
        yield "\n".join(["```text", *chart_lines(decision.chart), "```"])  # It holds no names.
    yield _block(Leads([Lead(f"{label}:", text, [], command) for label, text, command in decision.advice]))


def _lead(lead: Lead) -> str:
    lines = [f"- **{lead.label}** {escape(lead.sentence)}", *(f"  - {escape(line)}" for line in lead.details)]
    if lead.command:
        # The command is one line that begins with a word, so nothing in it can close the fence.
        lines += ["", "  ```sh", f"  {printable(lead.command)}", "  ```"]
    return "\n".join(lines)


def _block(block: Block) -> str:
    if isinstance(block, Leads):
        return "\n".join(map(_lead, block.leads))
    if isinstance(block, Notes):
        return "\n".join(f"- {escape(line)}" for line in block.lines)
    if isinstance(block, Facts):
        return "\n".join(
            f"- **{label}** {escape(text)}" if label else f"  - {escape(text)}" for label, text in block.rows
        )
    header = [escape(cell) for cell in block.header]
    rule = [":--"] + ["--:"] * (len(header) - 1)
    rows = [list(map(escape, row)) for row in block.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
