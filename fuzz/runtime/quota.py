"""The cores and the memory that poolfuzz may use: the machine's, or less in a container."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from poolfuzz.cases.model.errors import BadInput

_PROC = Path("/proc/self")


def cores() -> int:
    """The default number of jobs. A quota is rounded up, so that all of it is used."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(usable or 1, _cpu_quota(_PROC)))


def memory_limit() -> float:
    """Returns the bytes past which a worker is ended, before the system ends something else."""
    half = min(psutil.virtual_memory().total, _memory_quota(_PROC)) / 2
    try:
        return float(os.environ.get("POOLFUZZ_WORKER_MEMORY", half))
    except ValueError:
        raise BadInput("POOLFUZZ_WORKER_MEMORY must be a number of bytes, such as 8e9") from None


@cache
def _cpu_quota(proc: Path) -> float:
    """Returns the tightest quota of the control groups in cores, or infinity if there is none."""
    quotas = []
    for group in _groups(proc, "cpu"):
        version_1 = f"{_text(group / 'cpu.cfs_quota_us')} {_text(group / 'cpu.cfs_period_us')}"
        for text in (version_1, _text(group / "cpu.max")):
            # "No quota" is -1 in version 1, and "max" in version 2.
            if quota := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", text):
                quotas.append(int(quota[1]) / int(quota[2]))
    return min(quotas, default=math.inf)


@cache  # it is asked for ten times a second while a worker computes
def _memory_quota(proc: Path) -> float:
    """Returns the tightest limit in bytes.

    Without one, that is infinite or far above the memory.
    """
    limits = []
    for group in _groups(proc, "memory"):
        limits += [_text(group / "memory.limit_in_bytes"), _text(group / "memory.max")]
        # Version 1 also tells the limit of the groups above, which a container cannot see.
        limits += re.findall(r"hierarchical_memory_limit (\d+)", _text(group / "memory.stat"))
    return min((int(limit) for limit in limits if limit.isdecimal()), default=math.inf)


def _groups(proc: Path, controller: str) -> Iterator[Path]:
    """The folder of this process's control group, and of each group above it, which binds it too.

    A machine may mount both versions of cgroups, with some controllers in each.
    """
    for line in _text(proc / "cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for top, folder in _mounts(proc, controller if controllers else None):
            # A container mounts only its own part of the tree, but may be told its whole name.
            with suppress(ValueError):
                below = PurePosixPath(name).relative_to(top)
                if ".." not in below.parts:
                    yield from (folder / each for each in (below, *below.parents))


def _mounts(proc: Path, controller: str | None) -> Iterator[tuple[str, Path]]:
    """Each mount's topmost group and its folder, for a controller of version 1, or else of 2."""
    for line in _text(proc / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        fs_type, options = source.split(" ")[0], source.split(" ")[-1].split(",")
        is_version_1 = fs_type == "cgroup" and controller in options
        if is_version_1 or (fs_type == "cgroup2" and not controller):
            top, folder = map(_unescaped, mount.split(" ")[3:5])
            yield top, Path(folder)


def _unescaped(path: str) -> str:
    """The kernel writes a space or a backslash in a mount's path as an octal code."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
