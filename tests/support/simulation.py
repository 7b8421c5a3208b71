"""Simulated trials on tasks that need only a shell."""

import harness
from support.trials import grades, write


def make_feature(folder, parts):
    """A task with one numbered requirement, one file and one hidden test for each part."""
    names = [f"part_{number}" for number in range(1, parts + 1)]
    case = '<testcase name="$f">$(grep -qx ${f}_done $f || echo "<failure/>")</testcase>'
    files = {
        "task.toml": 'test = "sh check.sh > {junit}"\n',
        "prompt.md": "Finish it.\n\n"
        + "".join(f"{n}. Add `{name}_done`.\n" for n, name in enumerate(names, 1)),
        "hidden/check.sh": f"echo '<testsuite>'\nfor f in {' '.join(names)}; do cat <<END\n{case}\nEND\n"
        "done\necho '</testsuite>'\n",
        "gold.patch": "".join(
            f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-todo\n+{name}_done\n" for name in names
        ),
    }
    write(folder, files | {f"repo/{name}": "todo\n" for name in names})


def simulate(folder, arms, *, tasks=1, repeats=1, parts=2, simulation="", tables="", latency=0.0):
    """Run `arms`, a table's text by name, and return the ledger's folder."""
    for number in range(tasks):
        make_feature(folder / "tasks" / f"t{number}", parts)
    text = f"repeats = {repeats}\n[tasks]\npath = 'tasks'\n[limits]\nconcurrency = 8\n{tables}\n"
    text += f"[simulation]\nlatency_seconds = {latency}\nshared_luck = 1.0\n{simulation}\n"
    text += "".join(f"[arms.{name}]\n{table}\n" for name, table in arms.items())
    harness.run_trial(write(folder, {"trial.toml": text}) / "trial.toml", folder / "out")
    return folder / "out"


def scores(out, arm):
    """By task, for a trial of one repeat."""
    return [grade["score"] for (_, name), grade in sorted(grades(out).items()) if name == arm]
