"""The limits that control groups, version 1 or 2, put on a process."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from . import cpulist
from .files import read, read_counters, read_int

MIB = 2**20
_UNLIMITED_BYTES = 2**60  # version 1 writes "no limit" as a number near 2**63


@dataclass(frozen=True)
class Limits:
    cpu_limit_cores: float | None = None
    memory_limit_mib: int | None = None
    memory_available_mib: int | None = None


def lineage(root: Path, controller: str, pid: int | str = "self") -> list[Path]:
    """The folder of the process's group for one controller, then those of its ancestors."""
    mounts = [line.split() for line in read(root / "proc/mounts").splitlines()]
    version1 = [mount[1] for mount in mounts if mount[2] == "cgroup" and controller in mount[3].split(",")]
    mount_points = version1 or [mount[1] for mount in mounts if mount[2] == "cgroup2"]
    if not mount_points:
        return []
    memberships = (line.split(":", 2) for line in read(root / f"proc/{pid}/cgroup").splitlines())
    groups = {name: path for dummy, names, path in memberships for name in names.split(",")}
    path = read(root / f"proc/{pid}/cpuset") if controller == "cpuset" else ""
    group = PurePosixPath(path or groups.get(controller if version1 else "", "/"))
    return [root / mount_points[0].lstrip("/") / str(each).lstrip("/") for each in (group, *group.parents)]


def cpuset(root: Path, resource: str) -> frozenset[int] | None:
    """The `cpus` or `mems` that the cpuset grants, or None without a cpuset."""
    for folder in lineage(root, "cpuset"):
        if text := read(folder / f"cpuset.{resource}.effective") or read(folder / f"cpuset.effective_{resource}"):
            return cpulist.parse(text)
    return None


def limits(root: Path) -> Limits:
    """The tightest limits of the group and its ancestors."""
    quotas = [quota for quota in map(_cpu_quota, lineage(root, "cpu")) if quota]
    memory = [pair for pair in map(_memory, lineage(root, "memory")) if pair]
    return Limits(
        cpu_limit_cores=min(quotas, default=None),
        memory_limit_mib=min((pair[0] // MIB for pair in memory), default=None),
        memory_available_mib=min((pair[1] // MIB for pair in memory), default=None),
    )


def throttled_s(folder: Path) -> float:
    stat = read_counters(folder / "cpu.stat")
    return stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9


def _cpu_quota(folder: Path) -> float | None:
    quota, period = read(folder / "cpu.max").split() or (
        read(folder / "cpu.cfs_quota_us"),
        read(folder / "cpu.cfs_period_us"),
    )
    return int(quota) / int(period) if quota.isdigit() else None


def _memory(folder: Path) -> tuple[int, int] | None:
    """The limit and what is left of it, in bytes. Page cache counts as left."""
    limit = read_int(folder / "memory.max") or read_int(folder / "memory.limit_in_bytes")
    if not limit or limit > _UNLIMITED_BYTES:
        return None
    stat = read_counters(folder / "memory.stat")
    return limit, max(0, limit - stat.get("anon", stat.get("total_rss", 0)))
