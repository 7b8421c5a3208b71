"""Reading a reviewer's verdict and a judge's choice from a reply that may ignore the format."""

import re
from typing import Annotated, Literal

from pydantic import Field

StrictVerdicts = Annotated[bool, Field(json_schema_extra={"when_absent": False})]

_CHANGES = r"changes?\b|request|reject|needs?\b|not\b|fail"
_APPROVAL = r"approve|accept|lgtm|pass"

_CONDITION = (
    r"if|unless|once|until|provid(?:ed|ing)|assuming|pending|subject to|as long as|on condition|except"
)
_NEGATION = r"not|cannot|\w+n['’]t|never|neither|no(?! (?:\w+ )?(?:change|issue|problem|fault|concern))"
_DOUBT = r"would|could|might|maybe|perhaps|probably|(?:conditional|provisional|tentative|partial)(?:ly)?"
_OBJECTION = r"but|however|(?:al)?though|yet|only|after|when|or|must|should|mostly|(?:miss|fail|reject)\w*"
_FAULT = r"wrong|broken|denied|withheld|with (?:\w+ )?(?:changes|reservations|caveats|conditions|fixes)"
_HEDGE_BEFORE = re.compile(rf"\b(?:{_CONDITION}|{_NEGATION}|{_DOUBT}|after|when|second)\b", re.I)
_HEDGE_AFTER = re.compile(rf"\b(?:{_CONDITION}|{_NEGATION}|{_DOUBT}|{_OBJECTION}|{_FAULT})\b|\?", re.I)
_HEDGE_BELOW = re.compile(rf"\W*(?:{_CONDITION}|but|however|only|(?:al)?though)\b", re.I)
_CLAUSE_END = re.compile(r"(?:e?d)?(?: as.is)?(?:\W*\Z|[ *_`\"']*[-–—.,;:!(]| (?:because|since)\b)", re.I)
_ALTERNATIVE = re.compile(r"\W*(?:\d+\W*\Z|changes\W*\Z)", re.I)


def read_verdict(review: str, strict: bool = False) -> Literal["approve", "changes"] | None:
    """Return a review's verdict, or None if it has no clear one.

    The last "verdict" that opens a line wins, and then the last one in prose. Failing those, the last or the
    first line counts if it holds only a verdict, such as "LGTM". With `strict`, an approval that is hedged,
    conditional or negated is not clear.
    """
    words = f"(?:({_CHANGES})|(?P<approval>{_APPROVAL}))"
    verdict = rf"\bverdict\b(?:\W|_|is\b)*{words}"
    in_prose = list(re.finditer(verdict, review, re.I))
    opening_a_line = list(re.finditer(rf"^[ #*>`-]*(?:final )?{verdict}", review, re.I | re.M))
    review = review.strip()
    lines = review.splitlines()
    alone = re.compile(rf"\W*(?:I )?(?:((?:{_CHANGES})\w*(?: \w+)?)|(?P<approval>{_APPROVAL})\w*)\W*", re.I)
    spans = [(0, len(lines[0])), (len(review) - len(lines[-1]), len(review))] if lines else []
    bare = [alone.fullmatch(review, start, end) for start, end in spans]
    found = opening_a_line or in_prose or [match for match in bare if match]
    if not found:
        return None
    if not found[-1]["approval"]:
        return "changes"
    return None if strict and _is_hedged(found[-1], "approval") else "approve"


def read_choice(text: str, count: int, strict: bool = False) -> int | None:
    """Return the number from 1 to `count` that a judge's reply chooses, or None if that is not clear.

    With `strict`, a choice that is hedged, conditional or negated is not clear.
    """
    prose = r"\b(?:choice|winner|choose|pick|best)\b(?:\W|is|candidate)*(\d{1,9})"
    in_prose = list(re.finditer(prose, text, re.I))
    on_own_line = list(re.finditer(r"^[ #*>`-]*choice\W*(\d{1,9})", text, re.I | re.M))
    mentioned = list(re.finditer(r"(?:candidate\W*|\A\W*(?=\d+\W*\Z))(\d{1,9})", text, re.I))
    found = on_own_line or in_prose
    if not found and len({match[1] for match in mentioned}) == 1:
        found = mentioned
    if not found or (strict and _is_hedged(found[-1], 1)):
        return None
    number = int(found[-1][1])
    return number if 1 <= number <= count else None


def _is_hedged(match: re.Match[str], group: int | str) -> bool:
    """Return whether the words around a verdict or a choice qualify it.

    It must end its clause, as "pass" does not in "passes the old tests". A mistake here costs only one more
    question, so the lists of words are generous.
    """
    text = match.string
    sentence_before = re.split(r"[.!?]\s|\n", text[: match.start(group)])[-1]
    rest_of_line, _, below = text[match.end(group) :].partition("\n")
    return bool(
        not _CLAUSE_END.match(rest_of_line)
        or _ALTERNATIVE.match(rest_of_line)
        or _HEDGE_BEFORE.search(sentence_before)
        or _HEDGE_AFTER.search(rest_of_line)
        or _HEDGE_BELOW.match(below)
    )
