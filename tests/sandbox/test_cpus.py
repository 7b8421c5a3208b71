import os

import pytest

from harness.sandbox.cpus import usable_cpus
from support.trials import write
from support.workbench import work_area_for

V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/a/b", {"a/cpu.max": "350000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("3:cpu,cpuacct:/docker/unseen", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "200000\n"}, 2),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, 64),
    ],
)
def test_a_cgroups_quota_bounds_the_cpus(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    write(tmp_path, files | {"membership": membership})
    assert usable_cpus(tmp_path, tmp_path / "membership") == expected


def test_a_process_held_to_one_cpu_runs_one_suite_at_a_time():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with work_area_for(sandbox="none") as work_area:
            assert work_area.test_slots.value == 1
    finally:
        os.sched_setaffinity(0, allowed)
