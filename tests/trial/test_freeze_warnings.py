"""What a freeze says about the tasks before anything is spent."""

from support.trials import GOLD, make_task, make_trial, pairtrial, write

CLEAR = "The file answer.txt holds the wrong word. Make it hold the right one.\n"


def test_flagged_prompts_are_named_and_their_tasks_are_still_frozen(tmp_path):
    trial = make_trial(tmp_path, "http://127.0.0.1:9/v1", tasks=0)
    code = "answer = compute(right_value, 42)"
    gold = f"{GOLD}--- /dev/null\n+++ b/answer.py\n@@ -0,0 +1 @@\n+{code}\n"
    make_task(tmp_path / "tasks/clear", {"prompt.md": CLEAR})
    make_task(tmp_path / "tasks/terse", {"prompt.md": "Fix edge cases\n"})
    make_task(tmp_path / "tasks/telling", {"prompt.md": f"{CLEAR}Add `{code}`.\n", "gold.patch": gold})

    done = pairtrial("freeze", trial, "--out", tmp_path / "out")

    assert done.returncode == 0, done.stderr
    assert sorted(line for line in done.stderr.splitlines() if "flagged" in line) == [
        'warning: read the prompt of telling: flagged "gives the fix away"',
        'warning: read the prompt of terse: flagged "thin prompt"',
    ]
    assert (tmp_path / "out/trial.jsonl").read_text().count('"event":"calibrated"') == 3

    write(tmp_path / "tasks", {"terse/prompt.md": CLEAR, "telling/prompt.md": CLEAR})
    edited = pairtrial("freeze", trial, "--out", tmp_path / "edited")
    assert edited.returncode == 0 and "flagged" not in edited.stderr
