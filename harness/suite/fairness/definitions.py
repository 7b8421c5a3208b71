"""Finds the names that a change defines and that code in another file could use."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from harness.grading.declarations import go_declarations
from harness.suite.fairness.source import ChangedFile, whole_word

# These say how a test must use a name to depend on its definition. NAME stands for the name.
ANYHOW = r"(?<!\w)NAME(?!\w)"
AS_KEYWORD = r"""(?<![\w.])NAME(=(?!=)|["']\s*:)"""
AS_KEY = r"""(?<![\w.])NAME["']?\s*:|[{,]\s*NAME\s*[,}]"""
AS_MEMBER = rf"""\.NAME(?!\w)|["']NAME["']|\bdef NAME\b|(?<![\w.])NAME\s*[=:(](?!=)|{AS_KEY}"""

_NAME = r"(?P<name>[^\W\d]\w*)"
_DECLARATIONS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"\b(?:function\*?|class|interface|enum|namespace|def|fn|fun|struct|trait|mod)[ \t]+{_NAME}",
        rf"^(?:export |declare |pub(?:\(\w+\))? )*(?:const|let|var|type|static)[ \t]+{_NAME}",
        rf"^func[ \t]+(?:\([^)\n]*\)[ \t]*)?{_NAME}",
        rf"\bexports\.{_NAME}[ \t]*=",
        rf"^export (?:default |async )*\w+\*?[ \t]+{_NAME}",
    )
]
# This also finds a function of C or the shell.
_METHOD = re.compile(
    rf"^[ \t]*(?:[\w<>\[\]*]+[ \t]+){{0,5}}\*?(?!(?:if|for|while|switch|catch|function|constructor)\b){_NAME}"
    r"(?:<[^>\n]*>)?\((?:[^()]|\([^()]*\)){0,400}\)[^;=(){}\n]*\{",
    re.MULTILINE,
)
_EXPORT_LIST = re.compile(r"\b(?:export(?: type)?|exports[ \t]*=)\s*\{([^{}]*)\}")
# A property, field or variant: `name:`, `.name =`, `{ name }`, or a name that begins a line of its own.
_MEMBERS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"(?<![\w.]){_NAME}\??:(?![:=])",
        rf"\.{_NAME}[ \t]*=(?!=)",
        rf"[{{,]\s*{_NAME}(?=\s*[,}}]|[ \t]*=[^=>])",
        rf"^[ \t]+(?:static |readonly |public )*{_NAME}(?:[ \t]*=[^=]|[ \t]+[\w*\[\].]+[ \t]*$)",
    )
]
_IMPORT = re.compile(r"^(?:import\b[^;]{0,2000}?\bfrom\b|.*\brequire\(|use .*)", re.MULTILINE)
_READ_MEMBER = re.compile(rf"\.{_NAME}(?![\w(])")
_RECORD_MAKERS = ("dict", "SimpleNamespace", "update")


class Definition(NamedTuple):
    name: str
    use: str = ANYHOW
    owner: str = ""
    """The class or function that it belongs to, if that is known."""


def new_definitions(file: ChangedFile) -> set[Definition]:
    """Return what the new version of a file defines and the old one does not."""
    if file.new.is_python:
        try:
            return _new_in_python(file)
        except (SyntaxError, ValueError, RecursionError):
            pass  # It is written for another version of Python.
    declared = _newly_declared(file.old.code, file.new.code)
    if file.path.endswith(".go"):
        declared |= go_declarations(file.new.text) - go_declarations(file.old.text)
    found = {Definition(name) for name in declared}
    # Nothing says whose a member is, so one counts only if the file did not have the word.
    imported = " ".join(_IMPORT.findall(file.new.code))
    for pattern, use in [*((pattern, AS_MEMBER) for pattern in _MEMBERS), (_READ_MEMBER, AS_KEY)]:
        for name in {match["name"] for match in file.find_added(pattern, file.new.code)} - declared:
            if not whole_word(name).search(f"{file.old.code} {imported}"):
                found.add(Definition(name, use))
    return found


def _newly_declared(old: str, new: str) -> set[str]:
    """Return the names that are newly declared or exported, and the methods that one more class has."""
    methods = Counter(_METHOD.findall(new)) - Counter(_METHOD.findall(old))
    declared = [{*pattern.findall(new)} - {*pattern.findall(old)} for pattern in _DECLARATIONS]
    return set(methods).union(*declared, _exported(new) - _exported(old))


def _exported(code: str) -> set[str]:
    names = re.findall(r"(?:^|,)\s*(?:type |\w+ as )?(\w+)", ",".join(_EXPORT_LIST.findall(code)))
    return set(names) - {"default"}


def _new_in_python(file: ChangedFile) -> set[Definition]:
    with warnings.catch_warnings(action="ignore"):
        before, after = (
            ast.parse(each.text.encode(errors="surrogateescape")) for each in (file.old, file.new)
        )
    old = _in_module(before, file.path)
    # A class that overrides what it inherits chooses no name.
    for node in after.body:
        if isinstance(node, ast.ClassDef):
            bases = {ast.unparse(base).partition("[")[0] for base in node.bases}
            old |= {each._replace(owner=node.name) for each in old if each.owner in bases}
    return _in_module(after, file.path) - old


def _in_module(module: ast.Module, path: str) -> set[Definition]:
    found = set(_in_scope(module, "", exports_imports=path.endswith("__init__.py")))
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _RECORD_MAKERS:
            found.update(Definition(keyword.arg, AS_MEMBER) for keyword in node.keywords if keyword.arg)
    return {definition for definition in found if not re.fullmatch(r"__\w+__|self|cls", definition.name)}


def _in_scope(scope: ast.AST, owner: str, exports_imports: bool = False) -> Iterator[Definition]:
    """Yield what a module or a class defines. A function's local variables are nobody else's concern."""
    use = AS_MEMBER if owner else ANYHOW
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield Definition(node.name, use, owner)
            path = f"{owner}.{node.name}".lstrip(".")
            yield from _in_scope(node, path) if isinstance(node, ast.ClassDef) else _in_function(node, path)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield Definition(node.id, use, owner)
        elif isinstance(node, ast.ImportFrom) and exports_imports:
            yield from (Definition(alias.asname or alias.name) for alias in node.names if alias.name != "*")
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            yield from _in_scope(node, owner, exports_imports)


def _in_function(function: ast.FunctionDef | ast.AsyncFunctionDef, path: str) -> Iterator[Definition]:
    """Yield a function's parameters, and the attributes that it gives its object."""
    for parameter in [*function.args.args, *function.args.kwonlyargs]:
        yield Definition(parameter.arg, AS_KEYWORD, f"{path.removesuffix('.__init__')}()")
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            yield Definition(node.attr, AS_MEMBER, path.rpartition(".")[0] if is_own else "")
