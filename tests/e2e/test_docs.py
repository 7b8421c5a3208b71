"""The commands that the docs show, run as a reader would."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WHY = ROOT / "docs/why.md"
GUIDES = [ROOT / f"docs/{name}.md" for name in ("first-trial", "race", "agents-md", "gate")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def clone(tmp_path):
    for name in ("ledgers", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


def run_commands(page, clone):
    script = "make() { :; }  # CI and test_installing.py run the make targets\n" + "".join(blocks(page, "sh"))
    variables = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "TMPDIR": str(clone)}
    done = subprocess.run(["bash", "-ec", script], cwd=clone, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout + done.stderr, done.stderr
    return done.stdout


def follow_guide(page, folder):
    """Follow a guide outside the clone, with two starter tasks in place of mined ones."""
    for task in ("easy-name-typo", "easy-page-count"):
        shutil.copytree(ROOT / "harness/tasks/starter" / task, folder / "my-tasks" / task)
    (folder / "AGENTS.md").write_text("Run the tests before you finish.\n")
    saved = re.findall(r"[Ss]ave this [a-z ]*`([\w.]+)`.*?^```toml\n(.*?)^```", page.read_text(), re.M | re.S)
    for name, text in saved:
        (folder / name).write_text(text)
    return run_commands(page, folder)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh") and page not in (*GUIDES, WHY)],
    ids=lambda page: page.name,
)
def test_a_pages_commands_run(page, clone):
    run_commands(page, clone)


@pytest.mark.parametrize(
    "page",
    [GUIDES[0], *(pytest.param(page, marks=pytest.mark.long) for page in GUIDES[1:])],
    ids=lambda page: page.name,
)
def test_a_guides_rehearsal_ends_in_a_decision(page, tmp_path):
    assert "What to do" in follow_guide(page, tmp_path)


@pytest.mark.long
def test_the_guide_to_why_hints_at_the_cause_that_it_plants_and_confirms_it(tmp_path):
    output = follow_guide(WHY, tmp_path)
    assert "--arm split --try share_task=true" in output
    assert "Confirmed: share_task=true mends these losses." in output


def test_the_api_reference_is_as_the_docstrings_have_it():
    written = runpy.run_path(str(ROOT / "scripts/api_page.py"))["page"]()
    assert (ROOT / "docs/api.md").read_text() == f"{written}\n", "Run `make api`."
    assert [
        name for name in harness.__all__ if not re.search(rf"^\*\*`{name}\b", written, re.MULTILINE)
    ] == []


def test_the_python_example_runs(clone):
    (code,) = blocks(ROOT / "docs/python.md", "python")
    assert "1161836" in subprocess.check_output([sys.executable, "-c", code], cwd=clone, text=True)


def test_the_reference_trial_file_is_valid(clone):
    (clone / "trial.toml").write_text(blocks(ROOT / "docs/trial-file.md", "toml")[0])
    command = [f"{sys.prefix}/bin/pairtrial", "run", "trial.toml", "--dry-run"]
    assert "24 runs" in subprocess.check_output(command, cwd=clone, text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
