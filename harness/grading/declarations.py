"""Finds the names that a file declares at its top level, in languages whose files need not import each other."""

import re

COMPILED_TOGETHER = (".c", ".cc", ".cpp", ".go", ".kt", ".swift", ".cs", ".scala")

_FUNCTION_OR_TYPE = re.compile(
    r"^(?:(?:type|func) +(\w+)|[A-Za-z][^\n(=;]*?(\w+) *\([^;\n]*?(?:\{.*)?$)", re.MULTILINE
)
_PROGRAM = re.compile(r"\b[Mm]ain *\(")
_C_VALUE = re.compile(
    r"^(?!(?:static|typedef|using|namespace)\b|extern\b[^=\n]*$|(?:struct|class|enum|union) +\w+ *[;{])"
    r"[A-Za-z][\w:<>, *&]*[ *&](\w+) *(?:\[\w*\])* *[=;{]",
    re.MULTILINE,
)
# Kotlin, Swift, C# and Scala often keep constants in a class or an object.
_VALUE_OR_HOLDER = re.compile(
    r"^(?:(?:public|internal|static|final|const|lazy|lateinit|enum) +)*"
    r"(?:val|var|let|class|object|enum|struct) +(\w+)",
    re.MULTILINE,
)

_GO_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`[^`]*`""", re.DOTALL
)
_GO_NAMES = r"\s*(\w+(?:[ \t]*,\s*\w+)*)"
_GO_SINGLE = re.compile(rf"^(?:const|var|type)\b{_GO_NAMES}", re.MULTILINE)
_GO_GROUP = re.compile(r"^(?:const|var|type)[ \t]*\(", re.MULTILINE)
_GO_CONTINUED_LINE = re.compile(r"([-+*/%&|^<>=,.])\s*\n")


def declared_names(text: str, suffix: str, with_values: bool = True) -> set[str]:
    """Return the functions and types of a file that other files could use, and its constants and variables.

    A program's constants and variables are left out, because a scratch program gives them everyday names.
    """
    names = {kind or function for kind, function in _FUNCTION_OR_TYPE.findall(text)}
    if with_values and not _PROGRAM.search(text):
        values = _C_VALUE if suffix in (".c", ".cc", ".cpp") else _VALUE_OR_HOLDER
        names.update(go_declarations(text) if suffix == ".go" else values.findall(text))
    return names - {"main", "init", "func", "import", "const", "var", "type"}


def go_declarations(text: str) -> set[str]:
    """Return the top-level constants, variables and types of a Go file, whether single or in a group."""
    code = _GO_COMMENT_OR_STRING.sub(lambda found: " " if found[0].startswith("/") else '""', text)
    lists = _GO_SINGLE.findall(code)
    for group in _GO_GROUP.finditer(code):
        entries = _GO_CONTINUED_LINE.sub(r"\1", _outer_level(code[group.end() :]))
        lists += re.findall(rf"(?:^|[;\n]){_GO_NAMES}", entries)
    return set(re.findall(r"\w+", " ".join(lists))) - {"_"}


def _outer_level(code: str) -> str:
    """Return the code up to the bracket that closes it, with all inner brackets emptied."""
    kept = []
    depth = 0
    for character in code:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            break
        if depth == 0:
            kept.append(character)
    return "".join(kept)
