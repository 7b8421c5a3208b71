"""Template filters that show people's and programs' text as it was written. Each escapes what it is given."""

import re

from markupsafe import Markup

from harness.text import STYLE_CODE, printable

_LINE_OR_COLUMN = re.compile(r"[^\n\t]+")
_QUOTATION = re.compile(r'("[^"]*"|“[^”]*”)')
_EXTENDED_COLOUR = re.compile(r"\b([345]8)(;5;[0-9]+|;2(;[0-9]+){3})")
_COLOURS = {"1": "red", "2": "green", "3": "yellow", "4": "blue", "5": "magenta", "6": "cyan"}


def spelt_out(text: str) -> str:
    """Spells out control characters, which HTML escaping leaves. Line breaks and tabs stay."""
    return _LINE_OR_COLUMN.sub(lambda stretch: printable(stretch[0]), text)


def coloured(output: str) -> Markup:
    """Shows a program's output as a terminal would, in bold and the six basic colours. Other styles are dropped."""
    first, *rest = STYLE_CODE.split(output)
    pieces = [Markup.escape(spelt_out(first))]
    colour = ""
    weight = ""
    for codes, text in zip(rest[::2], rest[1::2], strict=True):
        if codes is not None:
            colour, weight = _restyled(colour, weight, codes)
        piece = Markup.escape(spelt_out(text))
        if text and (colour or weight):
            piece = Markup('<span class="ansi {} {}">{}</span>').format(colour, weight, piece)
        pieces.append(piece)
    return Markup().join(pieces)


def _restyled(colour: str, weight: str, codes: str) -> tuple[str, str]:
    """Applies the codes of one "select graphic rendition" sequence."""
    for padded in _EXTENDED_COLOUR.sub(r"\1", codes).split(";"):
        code = padded.lstrip("0")
        if not code:
            colour = weight = ""
        elif code in ("1", "22"):
            weight = "bold" if code == "1" else ""
        elif len(code) == 2 and code[0] in "39":
            colour = _COLOURS.get(code[1], "")
    return colour, weight


def quotes_apart(sentence: str) -> Markup:
    """Gives each quotation its own direction, so that a Hebrew one keeps its order in an English sentence."""
    pieces = []
    for place, piece in enumerate(_QUOTATION.split(spelt_out(sentence))):
        is_quotation = place % 2 == 1
        pieces.append(Markup("<bdi>{}</bdi>").format(piece) if is_quotation else Markup.escape(piece))
    return Markup().join(pieces)
