"""The next steps that a report can suggest, each with its command."""

from collections.abc import Iterator

from harness.analysis.loss import OBSTACLES
from harness.analysis.report import Report
from harness.report.advice import commands
from harness.report.document import Advice
from harness.text import some

NEXT = "Next"


def finish(report: Report) -> Advice:
    if not report.pending_runs:
        return Advice(NEXT, "Grade the runs that are waiting:", commands.about(report.location, "judge"))
    when = (
        "Mend any fault that halted it, then resume"
        if report.conditions.halted
        else "If it has stopped, resume"
    )
    return Advice(NEXT, f"{when}. Finished runs are kept:", commands.resume(report.location))


def runs_to_retry(report: Report) -> int:
    """Count the runs that `--retry` would take up."""
    if report.imported:
        return 0
    excluded = {exclusion.task for exclusion in report.excluded}
    runs = [
        run for run in report.runs if (run.task, run.arm, run.repeat) not in report.location.past_the_stop
    ]
    losses = [run.loss for run in runs if run.loss and run.task not in excluded]
    return sum(loss.cause in ("endpoint_failed", "no_grade") for loss in losses)


def retry(report: Report) -> Iterator[Advice]:
    if runs := runs_to_retry(report):
        sentence = f"Take up the {some(runs, 'run')} that the endpoint failed or the judge could not grade:"
        yield Advice(NEXT, sentence, commands.resume(report.location, "--retry"))


def remove_obstacle(report: Report, cause: str) -> Advice:
    """Suggest a new trial without a limit, crash or stall. A changed arm's runs cannot be reused."""
    obstacle = OBSTACLES[cause]
    if report.imported:
        return Advice(NEXT, f"{obstacle.cure} Then run the arms again, and import the new results.")
    if obstacle.setting is None:
        return read_runs(report, obstacle.cure)
    return change_and_run(report, obstacle.cure)


def change_and_run(report: Report, change: str) -> Advice:
    """Suggest a new trial with a change to the trial file, which `change` gives as a sentence."""
    if report.imported:
        return Advice(NEXT, f"{change} Then import the new results.")
    return Advice(
        NEXT,
        f"{change} Then run the edited trial file as a new trial:",
        commands.new_trial(report.location, reuse=False),
    )


def extend(report: Report, how_many: str = "more tasks") -> Advice:
    if not report.location.reusable:
        return change_and_run(report, f"Add {how_many}.")
    sentence = f"Add {how_many}, then extend the trial. The runs so far are not paid for again:"
    return Advice(NEXT, sentence, commands.new_trial(report.location, reuse=True))


def state_a_claim(report: Report) -> Advice:
    if report.imported:
        return Advice(NEXT, "For a verdict, write a trial with a claim and run it:", "pairtrial init")
    return change_and_run(report, "For a verdict, put a [claim] in the trial file, and give it new tasks.")


def why(report: Report, arm: str) -> Iterator[Advice]:
    """Suggest `why` if the arm's lost runs point to a change, as it has nothing to test otherwise."""
    if report.mechanism.changes.get(arm) and report.location.reusable:
        sentence = f"Test which change would mend the runs that {arm} lost (this calls the model):"
        yield Advice(NEXT, sentence, commands.why(report.location, arm))


def explain_losses(report: Report, arm: str) -> Advice:
    return Advice(NEXT, f"See where {arm} lost:", commands.about(report.location, "report", "--full"))


def explain_cost(report: Report, arm: str) -> Advice:
    return Advice(
        NEXT, f"See where {arm}'s extra cost went:", commands.about(report.location, "report", "--full")
    )


def read_runs(report: Report, reason: str) -> Advice:
    return Advice(NEXT, f"{reason} Open the runs:", commands.about(report.location, "view"))


def compare_common_tasks(report: Report, *options: str) -> Advice:
    command = commands.about(report.location, "report", *options, "--common-tasks")
    return Advice(NEXT, "Compare the arms on the work that they share:", command)


def share(report: Report) -> Advice:
    command = commands.about(report.location, "report", "--html", "report.html")
    return Advice(NEXT, "No more runs are needed. To share the result as a page:", command)
