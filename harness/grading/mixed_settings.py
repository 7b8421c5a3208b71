"""Merges files that configure both a project and its tests, such as pyproject.toml.

An honest fix may change the project's settings, but no patch may change how the tests run. Each merger takes
the text before and after a patch, and returns the patched text with the original test settings.
"""

import json
import re
import tomllib
from collections.abc import Callable

import tomli_w

_INI_SECTION_START = re.compile(r"^(?=\[[^]#;\n]*\][ \t]*(?:[#;].*)?$)", re.MULTILINE)
_INI_TEST_SECTION = re.compile(r"\[[^]]*test")
_JS_TEST_SETTINGS = ("scripts", "jest", "mocha", "ava", "tap", "babel")


def _merge_pyproject(before: str, after: str) -> str:
    old_tools = tomllib.loads(before).get("tool", {})
    merged = tomllib.loads(after)
    tools = {name: table for name, table in merged.pop("tool", {}).items() if name != "pytest"}
    if "pytest" in old_tools:
        tools["pytest"] = old_tools["pytest"]
    if tools:
        merged["tool"] = tools
    return tomli_w.dumps(merged)


def _merge_setup_cfg(before: str, after: str) -> str:
    project = [part.rstrip() for part in _INI_SECTION_START.split(after) if not _INI_TEST_SECTION.match(part)]
    tests = [part.rstrip() for part in _INI_SECTION_START.split(before) if _INI_TEST_SECTION.match(part)]
    return "\n".join(section for section in project + tests if section) + "\n"


def _merge_package_json(before: str, after: str) -> str:
    old = json.loads(before or "{}")
    new = json.loads(after or "{}")
    project = {key: value for key, value in new.items() if key not in _JS_TEST_SETTINGS}
    tests = {key: old[key] for key in _JS_TEST_SETTINGS if key in old}
    return json.dumps(project | tests, indent=2)


MERGERS: dict[str, Callable[[str, str], str]] = {
    "pyproject.toml": _merge_pyproject,
    "setup.cfg": _merge_setup_cfg,
    "package.json": _merge_package_json,
}
"""The merger for each file name."""
