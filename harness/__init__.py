"""Pairtrial's public API: the names in `__all__`, and `harness.testing`. All else is private.

Each name is imported at first use, so that `pairtrial --help` loads no heavy library. The `pairtrial` package
offers the same objects.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.agents.agent import Agent as Agent
    from harness.agents.agent import AgentOptions as AgentOptions
    from harness.agents.agent import Answer as Answer
    from harness.agents.arm import Arm as Arm
    from harness.agents.delegation import Brief as Brief
    from harness.agents.delegation import Delegation as Delegation
    from harness.agents.delegation import Work as Work
    from harness.agents.run import Run as Run
    from harness.agents.run import VisibleTask as VisibleTask
    from harness.agents.stop import AgentStopped as AgentStopped
    from harness.agents.tools import Tool as Tool
    from harness.agents.tools import ToolError as ToolError
    from harness.agents.workspace import Workspace as Workspace
    from harness.analysis.arms import ArmReport as ArmReport
    from harness.analysis.comparison import Comparison as Comparison
    from harness.analysis.conditions import Conditions as Conditions
    from harness.analysis.experiments import Experiment as Experiment
    from harness.analysis.location import Location as Location
    from harness.analysis.mechanism.findings import Mechanism as Mechanism
    from harness.analysis.ranking.front import FrontArm as FrontArm
    from harness.analysis.ranking.ranking import Rank as Rank
    from harness.analysis.ranking.ranking import RankingBasis as RankingBasis
    from harness.analysis.report import Exclusion as Exclusion
    from harness.analysis.report import Report as Report
    from harness.analysis.report import RunReport as RunReport
    from harness.analysis.report import TelemetryGap as TelemetryGap
    from harness.analysis.report import load_report as load_report
    from harness.analysis.reuse.provenance import Provenance as Provenance
    from harness.analysis.stopping.savings import EarlyStopping as EarlyStopping
    from harness.config.model import Model as Model
    from harness.config.protocol import Origin as Origin
    from harness.config.task import Task as Task
    from harness.config.task_source import TaskSource as TaskSource
    from harness.endpoint.apis.base import Api as Api
    from harness.endpoint.apis.base import Stream as Stream
    from harness.endpoint.apis.base import ToolSpec as ToolSpec
    from harness.errors import BadInput as BadInput
    from harness.errors import CheckFailed as CheckFailed
    from harness.errors import DamagedLedger as DamagedLedger
    from harness.errors import Halted as Halted
    from harness.errors import PairtrialError as PairtrialError
    from harness.exporters.export import export_trial as export_trial
    from harness.grading.judge import Findings as Findings
    from harness.grading.judge import Judge as Judge
    from harness.importers.results import import_results as import_results
    from harness.ledger.read_events import read_events as read_events
    from harness.ledger.run_events import ToolCall as ToolCall
    from harness.ledger.run_events import Turn as Turn
    from harness.ledger.run_events import Usage as Usage
    from harness.ledger.tally import Tally as Tally
    from harness.preflight.doctor import Diagnosis as Diagnosis
    from harness.preflight.doctor import diagnose_trial as diagnose_trial
    from harness.preflight.dry_run import DryRun as DryRun
    from harness.preflight.dry_run import dry_run as dry_run
    from harness.preflight.init import init_trial as init_trial
    from harness.preflight.plan import Plan as Plan
    from harness.preflight.plan import plan_trial as plan_trial
    from harness.preflight.schemas import json_schema as json_schema
    from harness.replay.replay import replay_trial as replay_trial
    from harness.report.html.page import write_page as write_page
    from harness.report.html.server import view_trial as view_trial
    from harness.report.render import render_report as render_report
    from harness.sandbox.shell import CommandResult as CommandResult
    from harness.sandbox.shell import Shell as Shell
    from harness.sandbox.shell import UnreadableFile as UnreadableFile
    from harness.suite.check import TaskSummary as TaskSummary
    from harness.suite.check import check_tasks as check_tasks
    from harness.suite.check import list_tasks as list_tasks
    from harness.suite.mine.miner import MinedCommit as MinedCommit
    from harness.suite.mine.miner import mine_tasks as mine_tasks
    from harness.trial.demo import run_demo as run_demo
    from harness.trial.launch import freeze_trial as freeze_trial
    from harness.trial.launch import judge_trial as judge_trial
    from harness.trial.launch import run_trial as run_trial
    from harness.why.forecast import WhyForecast as WhyForecast
    from harness.why.launch import explain_losses as explain_losses
    from harness.why.launch import forecast_why as forecast_why

    __version__: str

_HOMES = {
    # Verbs, and what they return
    "freeze_trial": "trial.launch",
    "run_trial": "trial.launch",
    "judge_trial": "trial.launch",
    "explain_losses": "why.launch",
    "forecast_why": "why.launch",
    "load_report": "analysis.report",
    "read_events": "ledger.read_events",
    "replay_trial": "replay.replay",
    "run_demo": "trial.demo",
    "plan_trial": "preflight.plan",
    "import_results": "importers.results",
    "export_trial": "exporters.export",
    "init_trial": "preflight.init",
    "dry_run": "preflight.dry_run",
    "diagnose_trial": "preflight.doctor",
    "list_tasks": "suite.check",
    "check_tasks": "suite.check",
    "mine_tasks": "suite.mine.miner",
    "render_report": "report.render",
    "json_schema": "preflight.schemas",
    "write_page": "report.html.page",
    "view_trial": "report.html.server",
    "Provenance": "analysis.reuse.provenance",
    "Report": "analysis.report",
    "Tally": "ledger.tally",
    "Rank": "analysis.ranking.ranking",
    "RankingBasis": "analysis.ranking.ranking",
    "FrontArm": "analysis.ranking.front",
    "ArmReport": "analysis.arms",
    "Comparison": "analysis.comparison",
    "Conditions": "analysis.conditions",
    "EarlyStopping": "analysis.stopping.savings",
    "Exclusion": "analysis.report",
    "Location": "analysis.location",
    "Experiment": "analysis.experiments",
    "WhyForecast": "why.forecast",
    "Mechanism": "analysis.mechanism.findings",
    "Origin": "config.protocol",
    "RunReport": "analysis.report",
    "TelemetryGap": "analysis.report",
    "Diagnosis": "preflight.doctor",
    "DryRun": "preflight.dry_run",
    "Plan": "preflight.plan",
    "TaskSummary": "suite.check",
    "MinedCommit": "suite.mine.miner",
    # Writing an arm
    "Arm": "agents.arm",
    "Run": "agents.run",
    "Agent": "agents.agent",
    "AgentStopped": "agents.stop",
    "Workspace": "agents.workspace",
    "Tool": "agents.tools",
    "ToolError": "agents.tools",
    "Delegation": "agents.delegation",
    "Brief": "agents.delegation",
    "Work": "agents.delegation",
    "AgentOptions": "agents.agent",
    "Answer": "agents.agent",
    "CommandResult": "sandbox.shell",
    "VisibleTask": "agents.run",
    # Writing a task source or a judge
    "TaskSource": "config.task_source",
    "Task": "config.task",
    "Judge": "grading.judge",
    "Findings": "grading.judge",
    "Shell": "sandbox.shell",
    "UnreadableFile": "sandbox.shell",
    # Writing a model API
    "Api": "endpoint.apis.base",
    "Stream": "endpoint.apis.base",
    "ToolSpec": "endpoint.apis.base",
    "Turn": "ledger.run_events",
    "ToolCall": "ledger.run_events",
    "Usage": "ledger.run_events",
    "Model": "config.model",
    # Errors
    "PairtrialError": "errors",
    "BadInput": "errors",
    "CheckFailed": "errors",
    "DamagedLedger": "errors",
    "Halted": "errors",
}

if not TYPE_CHECKING:  # This is hidden from type checkers, so that they still refuse a misspelt name.
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("pairtrial")
        if name not in _HOMES:
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        return getattr(importlib.import_module(f"harness.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
