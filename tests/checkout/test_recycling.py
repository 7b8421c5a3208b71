"""A recycled checkout is compared with a plain copy, in everything that its user could look at."""

import contextlib
import mmap
import os
import random
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from harness.checkout.change_log import ChangeLog
from harness.checkout.checkout import check_out
from harness.checkout.laid_files import LaidFile
from harness.checkout.recycling import spares as spares_module
from harness.checkout.recycling import watch as watch_module
from harness.checkout.recycling.spares import Spares
from harness.checkout.starting_files import StartingFiles
from harness.config.task import Pins
from harness.grading.run_tests import run_tests
from harness.sandbox import work_area as work_area_module
from support.trials import GOLD, write
from support.workbench import as_plain_user, sh, task_in, work_area_for

FILES = {
    ".gitignore": "build/\n*.o\n",
    "build/kept.o": "from set-up",
    "-odd name/\udce9\n": "odd",
    **{f"{top}/{inner}/{name}": name for top in "abcd" for inner in "xy" for name in ("one.py", "two.py")},
}
NEW_NAMES = [
    "gold.py",
    "hidden_test.py",
    "z.o",
    "build",
    "node_modules",
    "__pycache__",
    "x",
    "one.py",
    ".git",
]


@pytest.fixture(autouse=True)
def _small_repositories_are_recycled(monkeypatch):
    monkeypatch.setattr(spares_module, "FEWEST_FILES", 0)
    monkeypatch.setattr(spares_module, "ROOM_BYTES", 0)
    monkeypatch.setattr(spares_module, "ROOM_INODES", 0)


def starting_files(home, spares, changes=None):
    files = write(home / "files", FILES | (changes or {}))
    sh(
        files,
        "mkdir -p d/y/empty; ln -s ../a/x b/link; chmod +x c/x/one.py; find . -exec touch -hd 2020-01-01 {} +",
    )
    return StartingFiles(files, home, spares=spares)


def everything(root):
    """Describe every entry, `.git` and ignored files included."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in ["", *folders, *files]):
            status = path.lstat()
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            attributes = os.listxattr(path, follow_symlinks=False)
            found[str(path.relative_to(root))] = status.st_mode, status.st_mtime_ns, content, attributes
    return found


def inodes(root):
    return {path.lstat().st_ino for path in root.rglob("*")}


def meddle(root, seed):
    """Do a few things that an agent or a test could, the same for one seed, and put the dates back at times."""
    chance = random.Random(seed)
    for _ in range(chance.randrange(5)):
        paths = sorted(Path(folder, name) for folder, *names in os.walk(root) for name in names[0] + names[1])
        paths = [path for path in paths if "pack" not in path.name] or [root / "none"]
        folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
        path, other = chance.choice(paths), chance.choice(paths)
        new = chance.choice(folders) / chance.choice(NEW_NAMES)
        act, forges = chance.choice(ACTS), chance.random() < 0.7
        dates = {each: each.lstat() for each in (path, path.parent, new.parent) if os.path.lexists(each)}
        with contextlib.suppress(OSError):
            act(path, other, new)
        for each, status in dates.items() if forges else ():
            with contextlib.suppress(OSError):
                os.utime(each, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def overwrite(path, *_):
    if path.is_file() and path.stat().st_size:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
            mapped[0] ^= 1


def swap(path, other, _):
    if not (path.is_relative_to(other) or other.is_relative_to(path)):
        aside = path.rename(path.with_name("aside"))
        other.rename(path)
        aside.rename(other)


def leave_a_link(path, *_):
    moved = path.rename(path.with_name(f"{path.name}.moved"))
    path.symlink_to(moved.name)


def remove(path, *_):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def replace_with_a_file(path, *_):
    remove(path)
    path.write_text("secret")


def replace_with_a_folder(path, *_):
    remove(path)
    write(path, {"one.py": "secret"})


ACTS = [
    overwrite,
    overwrite,
    swap,
    leave_a_link,
    remove,
    replace_with_a_file,
    replace_with_a_folder,
    lambda path, other, new: path.chmod(path.stat().st_mode ^ 0o011),
    lambda path, other, new: path.is_file() and path.chmod(path.stat().st_mode ^ stat.S_IXUSR),
    lambda path, other, new: os.setxattr(path, "user.note", b"secret"),
    lambda path, other, new: os.utime(path, (1, 1), follow_symlinks=False),
    lambda path, other, new: path.rename(new),
    lambda path, other, new: os.link(path, new, follow_symlinks=False),
    lambda path, other, new: os.path.lexists(new) or new.write_text("secret"),
    lambda path, other, new: os.path.lexists(new) or write(new, {"deep/er.py": "secret"}),
    lambda path, other, new: new.mkdir(),
    lambda path, other, new: os.mkfifo(new),
]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3))])
def test_nothing_that_one_user_did_reaches_the_next_and_every_change_is_in_its_patch(tmp_path, seed):
    chance = random.Random(seed)
    spares = Spares(tmp_path / "spares")
    other_commit = {"a/x/one.py": "ONE.PY", "c/new/three.py": "new", "build/kept.o": "FROM SET-UP"}
    tasks = [
        (
            starting_files(tmp_path / f"task{number}", spares, changes),
            starting_files(tmp_path / f"plain{number}", None, changes),
        )
        for number, changes in enumerate([None, other_commit])
    ]
    for task, plain_task in tasks:  # An index holds inode numbers, and may be moved to where a patch sees it.
        shutil.copy2(task.files / ".git/index", plain_task.files / ".git/index")
    in_use = []
    recycled = 0
    for _ in range(14):
        spare_inodes = inodes(tmp_path / "spares")
        if in_use and chance.random() < 0.5:
            parent, plain_parent = chance.choice(in_use)
            source, checkout, plain = parent.path, parent.fork(), plain_parent.fork()
        else:
            task, plain_task = chance.choice(tasks)
            source, checkout, plain = (
                task.files,
                check_out(task, for_agents=seed % 2 == 0),
                check_out(plain_task),
            )
        assert everything(checkout.path) == everything(source)
        assert inodes(checkout.path).isdisjoint(inodes(source))
        recycled += len(inodes(checkout.path) & spare_inodes) > len(FILES)
        in_use.append((checkout, plain))

        # Parents go on working too. The plain twin, whose scans pass over nothing, has the right patch.
        for ours, twin in (in_use[-1], chance.choice(in_use)):
            log = ChangeLog(ours, ours.snapshot())
            assert log.next_patch() == b""
            before = twin.snapshot().id
            deeds = chance.random()
            meddle(ours.path, deeds)
            meddle(twin.path, deeds)
            assert ours.patch() == twin.patch()
            assert ours.changed() == twin.changed()
            assert bool(log.next_patch()) == (twin.snapshot().id != before)
        while len(in_use) > chance.randrange(3):
            in_use.pop(chance.randrange(len(in_use)))[0].remove()
    assert recycled >= 3


@pytest.mark.parametrize(
    "steps",
    [
        ["ln a/x/one.py b/other; echo new >>b/other"],
        ["ln a/x/one.py b/other; echo new >>b/other; rm b/other"],
        ["ln a/x/one.py b/other; echo new >>b/other; echo >b/plain; mv b/plain b/other"],
        [
            "mkdir -p build/new/er",
            "ln a/x/one.py build/new/er/o; echo new >>build/new/er/o; rm build/new/er/o",
        ],
        ["ln a/x/one.py .git/other; echo new >>.git/other; rm .git/other"],
        ["mv a elsewhere", "mv elsewhere a", "echo new >>a/x/one.py"],
        ["echo new >>build/twin.o; rm build/twin.o"],
        [
            "for n in $(seq $(cat /proc/sys/fs/inotify/max_queued_events)); do :>>build/$((n % 2)); done\n"
            "echo >a/x/one.py"
        ],
    ],
)
def test_a_write_that_the_kernel_reports_under_another_name_or_not_at_all_is_found(tmp_path, steps):
    files = write(tmp_path / "files", FILES)
    if "twin" in steps[0]:
        os.link(files / "a/x/one.py", files / "build/twin.o")
    checkout = check_out(StartingFiles(files, tmp_path, spares=Spares(tmp_path / "spares")))
    for step in steps:
        checkout.patch()
        sh(checkout.path, step)
    assert "a/x/one.py" in checkout.patch().paths


def test_a_write_through_a_live_memory_map_is_in_the_patch_that_is_delivered(tmp_path):
    checkout = check_out(starting_files(tmp_path, Spares(tmp_path / "spares")))
    with (checkout.path / "a/x/one.py").open("r+b") as file, mmap.mmap(file.fileno(), 1) as mapped:
        mapped[0] ^= 1
        checkout.look_at_all_next()
        assert checkout.patch().paths == checkout.patch().paths == ["a/x/one.py"]


@pytest.mark.parametrize("scarce", ["max_user_instances", "max_user_watches"])
def test_agents_keep_their_share_of_the_kernels_watches_and_no_change_is_missed(
    tmp_path, monkeypatch, scarce
):
    monkeypatch.setattr(watch_module, "_allowance", lambda limit: 0 if limit == scarce else 10**6)
    task = starting_files(tmp_path, Spares(tmp_path / "spares"))
    before = open_watches()
    checkout = check_out(task)
    assert open_watches() <= before
    sh(checkout.path, "echo new >>a/x/one.py")
    assert checkout.patch().paths == ["a/x/one.py"]


def open_watches():
    return {link.name for link in Path("/proc/self/fd").iterdir() if "inotify" in os.path.realpath(link)}


def test_a_step_reads_only_the_statuses_that_the_kernel_points_to(tmp_path, monkeypatch):
    checkout = check_out(starting_files(tmp_path, Spares(tmp_path / "spares")))
    watching = open_watches()
    sh(checkout.path, "cat b/x/one.py; echo new >>a/x/one.py; echo new >c/new.py")
    looked_at = set()
    lstat = os.lstat
    with monkeypatch.context() as patched:
        patched.setattr(os, "lstat", lambda path, **options: looked_at.add(path) or lstat(path, **options))
        assert checkout.touched().keys() == {"a/x/one.py", "c"}
    assert looked_at & set(FILES) == {"a/x/one.py"}
    checkout.remove()
    assert open_watches() < watching


def test_a_spare_keeps_no_work_and_no_time_tells_what_its_last_user_read_or_changed(tmp_path):
    task = starting_files(tmp_path, Spares(tmp_path / "spares"))
    first = check_out(
        task, {"AGENTS.md": LaidFile(b"secret"), "a/y/one.py": LaidFile(b"secret")}, for_agents=True
    )
    assert first.patch().paths == first.fork().patch().paths == []
    untouched = (first.path / "d/x/one.py").stat().st_ino
    sh(
        first.path,
        "cat b/x/one.py; echo secret | tee a/x/two.py build/big.o; git add -A; git commit -qm secret",
    )
    first.remove()
    assert sh(tmp_path, "grep -rl secret spares || true") == ""

    second = check_out(task, for_agents=True)

    assert (second.path / "d/x/one.py").stat().st_ino == untouched
    statuses = [(second.path / path).lstat() for path in task.inventory().statuses if path in FILES]
    ctimes = [status.st_ctime_ns for status in statuses]
    assert ctimes == sorted(ctimes)
    assert all(status.st_atime_ns == status.st_mtime_ns for status in statuses)
    assert sh(second.path, "git status --short; git log --format=%s; git fsck") == "Starting files\n"


async def test_agents_never_get_a_graded_folder_nor_one_that_a_sandbox_still_has(tmp_path):
    task = task_in(tmp_path / "task", {f"repo/{path}": text for path, text in FILES.items()})
    with work_area_for(task) as work_area:
        spares = work_area.folder / "spares"
        assert (await run_tests(work_area, task, GOLD.encode())).findings.passed
        [graded] = spares.iterdir()
        assert not (graded / "check.sh").exists()

        checkout = check_out((await work_area.starting_files(task)), for_agents=True)
        assert list(spares.iterdir()) == [graded]

        async with work_area.shell(task, checkout.path) as shell:
            assert (await shell.run("true", 60)).ok
            checkout.remove()
        assert list(spares.iterdir()) == [graded]
    with work_area_for(task, sandbox="none") as work_area:
        assert (await work_area.starting_files(task)).spares is None


def test_no_spare_is_kept_on_a_nearly_full_disk_nor_where_a_write_could_go_unseen(tmp_path, monkeypatch):
    task = starting_files(tmp_path, Spares(tmp_path / "spares"))
    first, second = check_out(task), check_out(task)
    first.remove()
    monkeypatch.setattr(spares_module, "ROOM_BYTES", 2**62)
    second.remove()
    assert not list((tmp_path / "spares").iterdir())

    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        task = starting_files(Path(memory), Spares(Path(memory, "spares")))
        checkout = check_out(task)
        overwrite(checkout.path / "a/x/one.py")
        checkout.remove()
        assert (check_out(task).path / "a/x/one.py").read_text() == "one.py"


def test_modes_that_lock_a_plain_user_out_spoil_no_later_checkout(tmp_path):
    program = f"""
        from checkout.test_recycling import *
        spares_module.FEWEST_FILES = spares_module.ROOM_BYTES = spares_module.ROOM_INODES = 0
        home = Path({str(tmp_path)!r})
        sh(write(home / "files", FILES), "chmod 555 c/y")
        task = StartingFiles(home / "files", home, spares=Spares(home / "spares"))
        for script in ("chmod 0 a/x", "chmod 555 a a/x; chmod 0 a/x/one.py", "echo >c/y/one.py", "chmod 0 .", ":"):
            checkout = check_out(task)
            assert everything(checkout.path) == everything(task.files), script
            sh(checkout.path, f"echo >a/x/two.py; {{script}}")
            if "one.py" in script:
                assert "a/x/two.py" in checkout.patch().paths
            checkout.remove()
    """
    as_plain_user(program)


async def test_a_large_commit_borrows_only_its_own_objects_and_outlives_its_repository(tmp_path, monkeypatch):
    monkeypatch.setattr(work_area_module, "FEWEST_FILES", 0)
    long_text = "".join(f"line {number}\n" for number in range(500))
    repo = write(tmp_path / "repo", FILES | {"long.txt": long_text})
    commit = sh(repo, "git init -q; git add -A; git commit -qm start; git rev-parse HEAD").strip()
    sh(repo, "echo the fix >>long.txt; git commit -qam fix; git repack -adfq")
    before = everything(repo)
    source = {"files": None, "repo": str(repo), "commit": commit, "pins": Pins(commit=commit)}
    task = task_in(tmp_path / "task", setup="echo new >made.txt").model_copy(update=source)
    with work_area_for(task) as work_area:
        built = await work_area.starting_files(task)
        assert everything(repo) == before
        shutil.rmtree(repo)
        await work_area.release(task)
        assert await work_area.starting_files(task) is built

        checkout = check_out(built)
        assert (
            sh(checkout.path, "git fsck --full --unreachable; git status --short; git show :made.txt")
            == "new\n"
        )
        assert "the fix" not in sh(checkout.path, "git cat-file --batch-all-objects --batch")
        sh(checkout.path, "rm long.txt made.txt")
        assert b"-line 499\n" in checkout.patch().content
        assert b"-new\n" in checkout.patch().content


SET_UPS = [
    "",
    "echo later >>a/x/one.py; chmod 600 b/x/one.py; echo later >made.txt; chmod 700 c",
    "mv a/x aside; mv d/y a/x; mv aside d/y",
    "cp -p a/x/one.py /tmp/one; echo LATER. | head -c 6 >a/x/one.py; touch -r /tmp/one a/x/one.py",
]


@pytest.mark.parametrize("setup", SET_UPS)
async def test_starting_files_made_from_another_commits_equal_a_clone(tmp_path, monkeypatch, setup):
    monkeypatch.setattr(work_area_module, "FEWEST_FILES", 0)
    repo = write(tmp_path / "repo", FILES | {"d/y/one.py": "other!", "was-a-file": "", "a" * 200: ""})
    commit = "git add -Af; git commit -qm change; git rev-parse HEAD"
    earlier = sh(repo, f"git init -q; ln -s a/x link; {commit}").strip()
    changes = "echo fix >>c/y/two.py; chmod +x b/y/one.py; rm -r was-a-file d/x link; mkdir was-a-file link"
    later = sh(repo, f"{changes}; touch was-a-file/new link/one.py; {commit}").strip()
    sh(tmp_path, f"git clone -q repo clone; git -C clone checkout -q {earlier}")

    def task_at(name, commit, **settings):
        source = {"id": name, "files": None, "repo": str(repo), "commit": commit, "pins": Pins(commit=commit)}
        return task_in(tmp_path / name, **settings).model_copy(update=source)

    def without_dates(root):
        found = everything(root).items()
        return {path: (mode, *rest) for path, (mode, _, *rest) in found if path.split("/")[0] != ".git"}

    first = task_at("first", later, **{"setup": setup} if setup else {})
    with work_area_for(first) as work_area:
        built = await work_area.starting_files(first)
        assert sh(built.files, "git read-tree HEAD; git status --short") == ""
        untouched = (built.files / "c/x/one.py").stat().st_ino
        await work_area.starting_files(second := task_at("second", later))
        for task in (first, second):
            await work_area.release(task)
        built = await work_area.starting_files(task_at("third", earlier))

        assert (built.files / "c/x/one.py").stat().st_ino == untouched
        assert without_dates(built.files) == without_dates(tmp_path / "clone")
        assert built.tree.id == sh(repo, f"git rev-parse {earlier}^{{tree}}").strip()
        assert len({(built.files / path).lstat().st_mtime_ns for path in built.tree.entries}) == 1
        # Unlike `git status`, this trusts the index, and names every file whose status differs from it.
        assert sh(check_out(built).path, "git diff-files --name-only; git fsck") == ""


async def test_a_generated_file_that_is_committed_is_built_again_only_if_a_patch_changes_its_source(tmp_path):
    sources = {"answer.txt": "wrong\n", "parser.c": "", "parser.y": "", "answer.c": ""}
    repo = write(tmp_path / "repo", FILES | sources)
    commit = sh(repo, "git init -q; git add -A; git commit -qm start; git rev-parse HEAD").strip()
    check = {"hidden/check.sh": "! [ parser.y -nt parser.c ] && [ answer.txt -nt answer.c ]\n"}
    task = task_in(tmp_path / "task", check).model_copy(
        update={"files": None, "repo": str(repo), "commit": commit}
    )
    with work_area_for(task) as work_area:
        assert all((await run_tests(work_area, task, GOLD.encode())).findings.passed.values())
