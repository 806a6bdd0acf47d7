"""Locks that the kernel frees when their holder dies, so that none is ever stale."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Wait for the folder's lock, and hold it."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def try_lock(folder: Path, shared: bool = False) -> int | None:
    """A descriptor that holds the folder's lock until it is closed, or None if another process has the lock."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        return None
    return handle


def is_locked(folder: Path) -> bool:
    handle = try_lock(folder, shared=True)
    if handle is not None:
        os.close(handle)
    return handle is None


def cpu_folder(cpu: int) -> Path:
    """A CPU is locked through its own sysfs folder, which every user can open and nobody has to clean up."""
    return Path(f"/sys/devices/system/cpu/cpu{cpu}")


def locked_cpus(cpus: Iterable[int]) -> list[int]:
    return [cpu for cpu in cpus if is_locked(cpu_folder(cpu))]
