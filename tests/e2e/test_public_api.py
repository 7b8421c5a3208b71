"""The public API is a promise. A name may join this list, and none may leave it."""

import inspect
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

import harness
import harness.testing
import pairtrial
import pairtrial.testing

PUBLIC = """
Agent AgentStopped Api Arm BadInput Brief CheckFailed DamagedLedger Delegation Findings Halted Judge
PairtrialError Report Run Shell Stream Tally Task TaskSource Tool ToolCall ToolError ToolSpec Turn UnreadableFile
Usage Work
Workspace check_tasks diagnose_trial dry_run export_trial freeze_trial import_results init_trial json_schema
judge_trial list_tasks load_report mine_tasks plan_trial render_report replay_trial run_demo run_trial view_trial
write_page
AgentOptions Answer ArmReport CommandResult Comparison Conditions Diagnosis DryRun EarlyStopping Exclusion Mechanism
MinedCommit Model Origin Plan Provenance RunReport TaskSummary TelemetryGap VisibleTask read_events
FrontArm Location Rank RankingBasis
explain_losses forecast_why Experiment WhyForecast
"""


def test_the_public_names_are_these_and_each_is_there():
    assert harness.__all__ == sorted(PUBLIC.split())
    assert [getattr(harness, name).__name__ for name in harness.__all__] == harness.__all__


def test_the_testing_names_are_these():
    assert harness.testing.__all__ == ["Reply", "Request", "Result", "Simulator", "bash", "try_arm"]


def test_the_command_starts_without_loading_a_heavy_library():
    code = "import sys, harness.cli.commands; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "typer" in loaded and not loaded & {"pydantic", "numpy", "httpx", "rich", "asyncio"}


def test_pairtrial_gives_the_same_objects_and_the_version():
    for ours, original in ((pairtrial, harness), (pairtrial.testing, harness.testing)):
        assert ours.__all__ == original.__all__
        assert all(getattr(ours, name) is getattr(original, name) for name in original.__all__)
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert pairtrial.__version__ == harness.__version__ == project["version"]


def public_signatures():
    """Every public function, class and method. Users never construct a Run or a Shell, so no `__init__`."""
    for module in (harness, harness.testing):
        for name in module.__all__:
            yield (found := getattr(module, name))
            for key, member in vars(found).items():
                if not key.startswith("_") and getattr(member, "__module__", "").startswith("harness"):
                    yield member


def classes_in(hint):
    if isinstance(hint, type) and hint.__module__.startswith("harness"):
        yield hint
    for argument in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from classes_in(argument)


def test_every_type_in_a_public_function_or_in_the_report_can_be_imported():
    public = {name: getattr(m, name) for m in (harness, harness.testing) for name in m.__all__}
    owners = [harness.Report, *filter(inspect.isfunction, public_signatures())]
    hints = [hint for owner in owners for hint in typing.get_type_hints(owner, localns=public).values()]
    used = set(classes_in(hints))
    assert harness.Answer in used and used <= set(public.values())
