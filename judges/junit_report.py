"""Reads the test cases in a JUnit XML report, as real runners write it."""

import codecs
import re
from dataclasses import dataclass
from xml.parsers import expat

MAX_MESSAGE_CHARACTERS = 2000
_MAX_SUITE_DEPTH = 50
_NOT_RUN = ("notrun", "disabled", "skipped")

_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding=[\"']([\w.-]+)")
_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COLOUR = re.compile("\x1b\\[[0-9;]{0,60}m")
_REFERENCE = re.compile(r"&#(?:x([0-9a-fA-F]{1,4})|([0-9]{1,5}));")


@dataclass(slots=True)
class Case:
    """One `testcase` element."""

    name: str
    classname: str
    file: str
    suites: tuple[str, ...]
    """The names of the suites around it, outermost first. A suite that is the whole report is left out."""
    by_pytest: bool
    passed: bool | None
    message: str = ""
    todo: bool = False
    """Whether Node was told to expect a failure. Such a test is skipped, however it ends."""


@dataclass(frozen=True, slots=True)
class _Place:
    """What an element takes over from those around it."""

    suites: tuple[str, ...] = ()
    file: str = ""
    by_pytest: bool = False


class ReportReader:
    """Collects the cases of one or more reports.

    The code under test can write anything in a report, so it is streamed through expat with a cap on its
    elements. A JUnit library would build the whole tree in memory.
    """

    def __init__(self, max_elements: int) -> None:
        self.cases: list[Case] = []
        self._max_elements = max_elements
        self._elements = 0
        self._open: list[tuple[_Place, Case | None]] = []
        self._failing: Case | None = None
        """The case whose failure's text is being read."""

    def read(self, report: bytes) -> None:
        """Add a report's cases. Raise ExpatError, ValueError or LookupError if it cannot be read."""
        self._open = [(_Place(), None)]
        parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler = self._opened
        parser.EndElementHandler = self._closed
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = _refuse_entities
        parser.Parse(_well_formed(report), True)

    def _opened(self, tag: str, attributes: dict[str, str]) -> None:
        self._elements += 1
        if self._elements > self._max_elements:
            raise ValueError(f"it has more than {self._max_elements:,} elements")
        place, parent = self._open[-1]
        name = attributes.get("name", "")
        file = attributes.get("file", place.file)
        case = None
        if tag in ("testsuite", "testsuites"):
            named = tag == "testsuite" and 1 < len(self._open) < _MAX_SUITE_DEPTH
            by_pytest = place.by_pytest or name in ("pytest", "pytest tests")
            place = _Place((*place.suites, name) if named else place.suites, file, by_pytest)
        elif tag == "testcase":
            classname = attributes.get("classname", "")
            # pytest leaves a case with no name where it was interrupted.
            ran = bool(name or classname) and attributes.get("status") not in _NOT_RUN
            case = Case(name, classname, file, place.suites, place.by_pytest, ran or None)
            self.cases.append(case)
        elif parent and tag == "skipped":
            parent.todo = attributes.get("type") == "todo"
            parent.passed = False if parent.passed is False else None
            parent.message = parent.message or attributes.get("message", "")[:MAX_MESSAGE_CHARACTERS]
        elif parent and tag in ("failure", "error") and parent.passed is not False and not parent.todo:
            # Surefire and Gradle put other tries in `flakyFailure` and `rerunFailure`, which decide nothing.
            parent.passed = False
            parent.message = attributes.get("message", "")[:MAX_MESSAGE_CHARACTERS] + "\n"
            self._failing = parent
        self._open.append((place, case))

    def _closed(self, _: str) -> None:
        self._open.pop()
        self._failing = None

    def _text(self, text: str) -> None:
        if case := self._failing:
            case.message += text[: max(0, MAX_MESSAGE_CHARACTERS - len(case.message))]


def _refuse_entities(*_: object) -> None:
    raise ValueError("it declares entities")


def _well_formed(report: bytes) -> bytes:
    """Return a report as UTF-8, with bad bytes and the characters that XML forbids spelt out, as in `\\x00`.

    Colour codes are dropped, as XML cannot hold them either.
    """
    declared = _DECLARED_ENCODING.match(report)
    encoding = declared[1].decode() if declared else "utf-8-sig"
    if report.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    text = _REFERENCE.sub(_allowed_reference, report.decode(encoding, errors="backslashreplace").lstrip())
    return _FORBIDDEN.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text)).encode()


def _allowed_reference(reference: re.Match[str]) -> str:
    character = chr(int(reference[1], 16) if reference[1] else int(reference[2]))
    return character if _FORBIDDEN.match(character) else reference[0]
