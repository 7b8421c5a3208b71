"""Sorts logs into benchmarks, and names the arms and the tasks."""

from collections import Counter, defaultdict

from harness.errors import BadInput
from harness.importers.inspect_logs.samples import Evaluation, SampleRun
from harness.importers.inspect_logs.variants import Variant, as_text, leaders_of, variant_of
from harness.importers.warning import warn
from harness.text import listed, some

Benchmarks = dict[str, list[Evaluation]]
"""The logs that ran the same samples, by what precedes a sample's ID in the name of its task."""


def benchmarks_of(logs: list[Evaluation]) -> Benchmarks:
    """Group logs by the samples that they ran, and refuse a group whose samples cannot be paired."""
    leaders = leaders_of(logs)
    groups = set(leaders.values())
    prefixes = {leader: f"{_benchmark_name(leader, groups)}/" if len(groups) > 1 else "" for leader in groups}
    benchmarks: Benchmarks = defaultdict(list)
    for log in logs:
        benchmarks[prefixes[leaders[variant_of(log)]]].append(log)
    for members in benchmarks.values():
        _check_same_samples(members)
    return benchmarks


def arm_names(benchmarks: Benchmarks) -> dict[Evaluation, str]:
    """Name each log's arm by the first settings that tell it from the others, or else by its file."""
    settings = {log: _settings(log) for logs in benchmarks.values() for log in logs}

    def distinct(keys: list[str]) -> int:
        return sum(
            len({tuple(settings[log].get(key) for key in keys) for log in logs})
            for logs in benchmarks.values()
        )

    telling: list[str] = []
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        if distinct([*telling, key]) > distinct(telling):
            telling.append(key)
    names = {
        log: " ".join(values[key] for key in telling if key in values)
        or ("default" if telling else log.header.eval.model)
        for log, values in settings.items()
    }
    for logs in benchmarks.values():
        # Logs that are alike are parts of one arm if no run is in both. Otherwise the solver's code may differ.
        runs = Counter((names[log], run.id, run.epoch) for log in logs for run in log.runs)
        clashing = {name for (name, _, _), times in runs.items() if times > 1}
        names |= {log: _file_name(log, logs) for log in logs if names[log] in clashing}
    return names


def _benchmark_name(leader: Variant, leaders: set[Variant]) -> str:
    """Return the task's name, with the arguments that tell this benchmark from the task's others."""
    telling = [
        f"{key}={value}"
        for key, value in leader.arguments
        if any(other.task == leader.task and (key, value) not in other.arguments for other in leaders)
    ]
    return f"{leader.task}({', '.join(telling)})" if telling else leader.task


def _settings(log: Evaluation) -> dict[str, str]:
    spec = log.header.eval
    plan = log.header.plan
    solver = spec.solver or "+".join(step.solver for step in plan.steps)
    settings = {"task": spec.task, "model": spec.model, "solver": solver}
    for kind, values in enumerate((spec.task_args, spec.solver_args or {}, plan.config)):
        for key, value in values.items():
            settings[f"{kind} {key}"] = f"{key}={as_text(value)}"
    return settings


def _file_name(log: Evaluation, logs: list[Evaluation]) -> str:
    is_unique = sum(other.path.stem == log.path.stem for other in logs) == 1
    return log.path.stem if is_unique else f"{log.path.resolve().parent.name}/{log.path.stem}"


def _check_same_samples(logs: list[Evaluation]) -> None:
    """Refuse to pair samples that only share an ID, as Inspect numbers samples that have none."""
    first: dict[str, tuple[Evaluation, SampleRun]] = {}
    reworded = set()
    for log in logs:
        for run in log.runs:
            other_log, other = first.setdefault(run.id, (log, run))
            if other.input_digest == run.input_digest:
                continue
            if other.target_digest != run.target_digest:
                raise BadInput(
                    f'{log.path}: the sample "{run.id}" has another input and target than in {other_log.path}, so '
                    "they cannot be paired. Give the samples IDs of their own, or do not shuffle them."
                )
            reworded.add(run.id)
    if reworded:
        warn(
            f"the logs differ in the input of {some(len(reworded), 'sample')}, which are paired by ID "
            f"all the same: {listed(sorted(reworded))}"
        )
