import re

import pytest

from harness.checkout.checkout import check_out
from harness.checkout.saved_patch import read_gold
from harness.grading.calibration import calibrate
from harness.simulator.gold_patch import SimulatedTask
from support.trials import GOLD, write
from support.workbench import contents, sh, starting_files_of, task_in, work_area_for

BEFORE = {"dos.txt": "a\r\nb\r\n", "open.txt": "a\nb", "unix.txt": "é  \nold\n\t\nend\n\n\n"}
AFTER = {"data": b"\0\1", "dos.txt": "a\r\nc\r\n", "open.txt": "a\nc", "unix.txt": "é  \nnew\n\t\nend\n\n\n"}
SAVED = {
    "as git wrote it": lambda text: text.encode(),
    "no last newline": lambda text: text[:-1].encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: re.sub("\r?\n", "\r\n", text).encode(),
    "PowerShell": lambda text: re.sub("\r?\n", "\r\n", text).encode("utf-16"),
    "stripped": lambda text: re.sub("(?m)[ \t]+$", "", text).rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_saved_patch_makes_the_same_files(tmp_path, save):
    starting_files = starting_files_of(tmp_path / "home", BEFORE)
    write((fixed := check_out(starting_files)).path, AFTER)
    task = task_in(tmp_path / "t", gold_patch=save(fixed.patch().content.decode()))
    (checkout := check_out(starting_files)).apply(read_gold(task, starting_files.files))
    assert contents(checkout.path) == contents(fixed.path)


@pytest.mark.parametrize("name", ["no last newline", "PowerShell"])
async def test_calibration_and_simulated_agents_use_it_and_the_task_keeps_its_bytes(tmp_path, name):
    task = task_in(tmp_path / "t", {"gold.patch": (saved := SAVED[name](GOLD))})
    with work_area_for(task) as work_area:
        assert (await calibrate(work_area, task)).status == "calibrated"
        checkout = check_out(await work_area.starting_files(task))
        (change,) = SimulatedTask(task).changes
        assert sh(checkout.path, change.make(change.hunks) + "; cat answer.txt") == "right\n"
    assert task.gold_patch == saved
