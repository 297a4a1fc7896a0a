"""A container's quota, read from files that are laid out as the kernel's are."""

import os

import psutil
import pytest

from poolfuzz.fuzz.runtime import quota
from poolfuzz.fuzz.runtime.quota import cores, memory_limit

MIB = 2**20
NO_LIMIT_1 = 9223372036854771712


def version_1(cpu, memory):
    return {
        "cpu.cfs_quota_us": cpu,
        "cpu.cfs_period_us": 100000,
        "memory.limit_in_bytes": memory,
    }


def version_2(cpu, memory):
    return {"cpu.max": f"{cpu} 100000", "memory.max": memory}


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Gives the jobs and the worker's memory on 64 cores, in the group `name`.

    The group `top` is mounted, and `groups` has the files of each folder in that mount.
    """
    monkeypatch.delenv("POOLFUZZ_WORKER_MEMORY", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(quota, "_PROC", tmp_path)

    def limits(version, name, top, groups):
        mount = tmp_path / "control groups"
        for folder, files in groups.items():
            (mount / folder).mkdir(parents=True, exist_ok=True)
            for file, value in files.items():
                (mount / folder / file).write_text(f"{value}\n")
        start = f"37 36 0:33 {top} " + str(mount).replace(" ", r"\040") + " rw shared:9 -"
        if version == 1:
            member = f"5:cpuset:/other\n4:memory:{name}\n1:cpu,cpuacct:{name}\n0::/\n"
            mounts = f"{start} cgroup cgroup rw,cpu,cpuacct\n{start} cgroup cgroup rw,memory\n"
        else:
            member, mounts = f"0::{name}\n", f"{start} cgroup2 cgroup2 rw,nsdelegate\n"
        (tmp_path / "cgroup").write_text(member)
        (tmp_path / "mountinfo").write_text("1 0 8:1 / / rw - ext4 /dev/sda rw\n" + mounts)
        return cores(), memory_limit()

    return limits


@pytest.mark.parametrize(("version", "files"), [(1, version_1), (2, version_2)])
@pytest.mark.parametrize(
    ("name", "top", "folder"),
    [
        pytest.param("/", "/", ".", id="own namespace"),
        pytest.param("/docker/a", "/docker/a", ".", id="only its part is mounted"),
        pytest.param("/docker/a/job", "/docker/a", "job", id="a group in a container"),
        pytest.param("/pods/a", "/", "pods/a", id="whole tree"),
        pytest.param("/pods/a/job", "/", "pods", id="a group above"),
    ],
)
def test_jobs_and_memory_follow_the_quota(limits, version, files, name, top, folder):
    assert limits(version, name, top, {folder: files(200000, 512 * MIB)}) == (2, 256 * MIB)


@pytest.mark.parametrize(("version", "files"), [(1, version_1), (2, version_2)])
def test_the_tightest_group_counts_and_a_neighbour_does_not(limits, version, files):
    groups = {
        "a": files(300000, 900 * MIB),
        "a/b": files(800000, 600 * MIB),
        "a/c": files(100000, 100 * MIB),
    }
    assert limits(version, "/a/b", "/", groups) == (3, 300 * MIB)


def test_version_1_tells_the_memory_of_a_group_that_is_out_of_sight(limits):
    stat = {"memory.stat": f"cache 0\nhierarchical_memory_limit {512 * MIB}\ntotal_cache 0"}
    assert limits(1, "/a", "/a", {".": version_1(-1, NO_LIMIT_1) | stat}) == (64, 256 * MIB)


@pytest.mark.parametrize(("cpu", "jobs"), [(10000, 1), (150000, 2), (9900000, 64)])
def test_a_quota_is_rounded_up_but_not_past_the_cores(limits, cpu, jobs):
    assert limits(2, "/", "/", {".": version_2(cpu, "max")})[0] == jobs


@pytest.mark.parametrize(
    ("version", "name", "files"),
    [
        (1, "/", version_1(-1, NO_LIMIT_1)),
        (2, "/", version_2("max", "max")),
        (2, "/", {}),
        (2, "/../outside", version_2(100000, MIB)),
    ],
)
def test_without_a_quota_the_machine_is_the_limit(limits, version, name, files):
    assert limits(version, name, "/", {".": files}) == (64, psutil.virtual_memory().total / 2)


def test_the_users_memory_limit_outranks_the_quota(limits, monkeypatch):
    monkeypatch.setenv("POOLFUZZ_WORKER_MEMORY", "8e9")
    assert limits(2, "/", "/", {".": version_2("max", MIB)})[1] == 8e9
