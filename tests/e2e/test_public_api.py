"""The public API is a promise. A name may join this list, and none may leave it."""

import subprocess
import sys

import harness
import harness.testing

PUBLIC = """
Agent AgentStopped Api Arm BadInput Brief CheckFailed DamagedLedger Delegation Findings Halted Judge
PairtrialError Report Run Shell Stream Tally Task TaskSource Tool ToolCall ToolSpec Turn UnreadableFile Usage Work
Workspace check_tasks diagnose_trial dry_run export_trial freeze_trial import_results init_trial json_schema
judge_trial list_tasks load_report mine_tasks plan_trial render_report replay_trial run_demo run_trial view_trial
write_page
"""


def test_the_public_names_are_these_and_each_is_there():
    assert harness.__all__ == PUBLIC.split()
    assert [getattr(harness, name).__name__ for name in harness.__all__] == harness.__all__


def test_the_testing_names_are_these():
    assert harness.testing.__all__ == ["Reply", "Request", "Result", "bash", "try_arm"]


def test_the_command_starts_without_loading_a_heavy_library():
    code = "import sys, harness.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "typer" in loaded and not loaded & {"pydantic", "numpy", "httpx", "rich", "asyncio"}
