"""The page of `why`. What was inherited is read from the source trial and the server's own count."""

import re

import pytest

import harness
from support.pages import WrittenPage

TESTING = "roles.reviewer.instructions=Test it."


def branches(page):
    """The markup of each opened pair's control, and then that of its changed run."""
    return re.findall("<article.*?</article>", page.html, re.DOTALL)


def test_each_change_stands_beside_its_control_with_the_inherited_part_set_off(lab):
    roles = lab.lose(1).arms["team"].roles
    lab.why(TESTING, "roles.coder.max_steps=1", "fix_rounds=3")
    page = WrittenPage(lab.out)
    control, changed, *_ = branches(page)

    def agents(markup):
        return re.findall(
            r'<b>(\w+\.\d)</b> <span class="gist">[^<]*<span class="badge plain">([^<]+)', markup
        )

    shared = [("planner.1", "inherited"), ("reviewer.1", "new"), ("coder.1", "inherited")]
    assert agents(control) == shared and agents(changed)[:4] == [*shared, ("coder.2", "new")]
    assert "without the change" in control and "Still wrong." not in control and "Still wrong." in changed
    inherited = roles["planner"].tokens.total + roles["coder"].tokens.total
    assert all(f"It inherited {inherited:,} tokens" in markup for markup in (control, changed))
    new = sum(call.input + call.output for call in lab.server.served if call.run.split("/")[1].endswith("1"))
    assert f"inherited, and not paid for: {2 * inherited:,}new: {new:,}" in page.text

    assert "1 against 0 of 1 lost pair" in page.text and "Resolved only with the change 1" in page.text
    assert "Where reviewer.1's system prompt differs" in page.text
    replaced, tried = re.findall("<mark>(.*?)</mark>", page.html, re.DOTALL)
    assert replaced.startswith("You review a change") and tried == "Test it"
    assert "fix_rounds=3 alters nothing" in page.text and page.tasks() == ["t1", "t1"]
    assert "steps inherited from the lost run" in branches(page)[2] and "resumed from here" not in page.text
    ids = re.findall(r' id="([^"]+)"', page.html)
    assert len(ids) == len(set(ids)) and "plot" not in re.findall('<figure class="([^"]+)', page.html)


def test_a_branch_that_has_not_begun_is_not_called_cut_off(lab):
    lab.lose(2, tables="[limits]\nconcurrency = 1\n")
    with pytest.raises(harness.Halted):
        lab.why(TESTING, max_cost_usd=1e-6)
    waiting = [markup for markup in branches(WrittenPage(lab.out)) if "has not begun" in markup]

    assert len(waiting) >= 2 and not any("cut off" in markup for markup in waiting)
