"""Mining one commit, and reading what its prompt lists."""

import harness
from support.histories import commit


def mine_one(folder, before, after, test, **options):
    """Return the outcome of mining a history of two commits, and the task's prompt if it was kept."""
    commit(folder / "repo", "Start", before)
    commit(folder / "repo", "Make the library do what its users have asked for", after)
    (mined,) = harness.mine_tasks(folder / "repo", folder / "suite", test=test, **options)
    return mined, mined.task and (folder / "suite" / mined.task / "prompt.md").read_text()


def listed_in(prompt):
    """Return the items of a prompt by their heading. All must have been checked."""
    assert "may rely" not in prompt
    lists = [part.splitlines() for part in prompt.split("\n\n") if "\n- " in part]
    return {heading[:-1]: {item[3:-1] for item in items} for heading, *items in lists}
