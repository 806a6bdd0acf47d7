"""The process table, as far as finding and ending our own processes needs it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from .files import read


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    parent: int
    session: int
    started: int  # clock ticks since boot; with the pid, it tells a process from a later one with the same number


def boot_id() -> str:
    """The same for every name, namespace and container of one running kernel."""
    return read("/proc/sys/kernel/random/boot_id")


def lookup(pid: int) -> Process | None:
    head, dummy, tail = read(f"/proc/{pid}/stat").rpartition(") ")
    fields = tail.split()
    if not fields or fields[0] == "Z":
        return None
    return Process(pid, head.partition("(")[2], int(fields[1]), int(fields[3]), int(fields[19]))


def table() -> list[Process]:
    return [process for name in os.listdir("/proc") if name.isdigit() and (process := lookup(int(name)))]


def family(root: int) -> list[Process]:
    """A process and all its descendants."""
    everyone = table()
    members = [process for process in everyone if process.pid == root]
    for member in members:  # grows as it is walked
        members.extend(process for process in everyone if process.parent == member.pid)
    return members


def pin(pid: int, cpus: frozenset[int]) -> None:
    """Move every thread of a process."""
    for thread in os.listdir(f"/proc/{pid}/task"):
        os.sched_setaffinity(int(thread), cpus)
