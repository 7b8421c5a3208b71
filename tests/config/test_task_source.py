import shutil

import pytest

import harness
from support.trials import make_task, write

OWN_SOURCE = """
from harness import Task, TaskSource

class Lines(TaskSource):
    file: str

    def load(self, path):
        ids = self.read_text(self.folder / self.file).split()
        return [Task(id=id, prompt=f"Make a file named {id}.", test=f"test -f {id}") for id in ids]
"""
IDS = [f"{project}-{number}" for project in ("ant", "bee") for number in range(10)]


def selected(folder, table="", top="", ids=IDS):
    trial = f'{top}\n[tasks]\nsource = "own.py:Lines"\nfile = "ids.txt"\n{table}'
    write(folder, {"own.py": OWN_SOURCE, "ids.txt": " ".join(ids), "trial.toml": trial})
    return [task.id for task in harness.list_tasks(folder / "trial.toml")]


def test_ids_and_patterns_choose_and_exclude_takes_away(tmp_path):
    table = 'ids = ["ant-[123]", "bee-7", "ant-1"]\nexclude = ["*-2"]'
    assert selected(tmp_path, table) == ["ant-1", "ant-3", "bee-7"]


def test_a_sample_follows_the_seed_and_not_the_order_of_the_source(tmp_path):
    sample = selected(tmp_path, "sample = 5")
    assert len(sample) == 5
    assert (
        selected(tmp_path, "sample = 5", ids=IDS[::-1])
        == sample
        != selected(tmp_path, "sample = 5", "seed = 2")
    )
    assert set(sample) < set(selected(tmp_path, "sample = 8"))


@pytest.mark.parametrize(
    ("table", "ids", "message"),
    [
        ('ids = ["ant_1"]', IDS, 'Did you mean "ant-1"'),
        ('exclude = ["cat*"]', IDS, "matches no task"),
        ('exclude = ["*"]', IDS, "selects no task"),
        ("sample = 21", IDS, "only 20 tasks"),
        ("sampel = 2", IDS, 'Did you mean "sample"'),
        ("", ["a", "a"], 'two tasks have the ID "a"'),
    ],
)
def test_a_slip_in_the_selection_is_refused(tmp_path, table, ids, message):
    with pytest.raises(harness.BadInput, match=message):
        selected(tmp_path, table, ids=ids)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"task.toml": None}, "task.toml: cannot be read"),
        ({"task.toml": 'test = "x"\ntimeout = 5'}, 'Did you mean "timeout_seconds"'),
        ({"prompt.md": " \n"}, "prompt.md: is empty"),
        ({"repo/answer.txt": None}, "no starting files"),
        ({"task.toml": 'test = "x"\nrepo = ".."'}, "go together"),
        ({"task.toml": 'test = "x"\nrepo = ".."\ncommit = "a"'}, "has both"),
        ({"task.toml": 'test = "x"\nrepo = "gone"\ncommit = "a"', "repo/answer.txt": None}, "is not there"),
    ],
)
def test_a_broken_task_folder_is_an_error_and_not_a_gap(tmp_path, files, message):
    make_task(tmp_path / "good")
    make_task(tmp_path / "bad", files)
    with pytest.raises(harness.BadInput, match=message):
        harness.list_tasks(tmp_path)


@pytest.mark.parametrize(
    "part", ["task.toml", "prompt.md", "repo/answer.txt", "hidden/check.sh", "gold.patch"]
)
def test_the_digest_covers_each_part_of_a_task_and_not_where_it_is_kept(tmp_path, part):
    digest = harness.Task.from_folder(make_task(tmp_path / "t")).digest()
    moved = shutil.copytree(tmp_path / "t", tmp_path / "elsewhere/t")
    assert harness.Task.from_folder(moved).digest() == digest
    write(moved, {part: 'test = "other"\n'})
    assert harness.Task.from_folder(moved).digest() != digest
