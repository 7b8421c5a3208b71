"""A document as GitHub's Markdown, for a pull request: the verdict in view, and the details folded."""

import html
import re

from harness.report.document import Document, Facts, Notes, Table
from harness.text import printable

_MARKUP = re.compile(
    r"""[\\`*\[\]|~#$]
    | (?<!\w)_+ | _++(?!\w)    # inside a word, underscores are only text
    | :(?=\S) | (?<=www)\.     # links that make themselves, and emoji codes
    | ^[-+]
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def escape(text: str) -> str:
    """Text that stays text: no markup, no HTML, no link, and no mention that would notify someone."""
    text = _MARKUP.sub(lambda found: "".join(f"\\{char}" for char in found[0]), printable(text).strip())
    return html.escape(_LIST_NUMBER.sub(r"\1\\\2", text), quote=False).replace("@", "@&#8203;")


def to_markdown(document: Document) -> str:
    parts = [f"**{escape(sentence)}**" for _, sentence in document.headlines]
    if document.warnings:
        parts.append("\n".join(f"> - {escape(warning)}" for warning in document.warnings))
    for section in document.sections:
        title, body = escape(section.title), "\n\n".join(map(_block, section.blocks))
        folded = f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
        parts.append(folded if section.detail else f"### {title}\n\n{body}")
    return "\n\n".join([*parts, *map(escape, document.footer)])


def _block(block: Facts | Table | Notes) -> str:
    if isinstance(block, Notes):
        return "\n".join(f"- {escape(line)}" for line in block.lines)
    if isinstance(block, Facts):
        return "\n".join(
            f"- **{label}** {escape(text)}" if label else f"  - {escape(text)}" for label, text in block.rows
        )
    header, *rows = ([escape(cell) for cell in row] for row in (block.header, *block.rows))
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
