"""What a host has to offer a run: runtimes, Pythons, disk, ports and free CPUs. Nothing here changes the host."""

from __future__ import annotations

import ipaddress
import os
import platform
import shutil
import socket
import sys
from contextlib import suppress
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import commands, containers, hardware, model_files
from .cpulist import render
from .errors import Refusal
from .files import numbered, read
from .locks import locked_cpus
from .processes import boot_id

_NATIVE_PYTHONS = range(13, 9, -1)  # the minor versions that vLLM and GuideLLM both install on
_PRELOADS = ("tcmalloc_minimal",)
_LISTENING = "0A"


def probe(home: str, runtime: str, folders: list[str], address: str | None, peers: list[str]) -> dict[str, Any]:
    runtimes = {
        name: containers.probe(name)
        for name in containers.RUNTIMES
        if runtime in ("auto", name) and commands.find(name)
    }
    for found in runtimes.values():
        if "storage" in found:
            found["free_mib"] = _free_mib(Path(str(found.pop("storage"))))
    return {
        "machine": boot_id(),
        "network": os.readlink("/proc/self/ns/net"),
        "architecture": platform.machine(),
        "user": f"{os.getuid()}:{os.getgid()}",
        "python": sys.executable,
        "makes_venvs": find_spec("ensurepip") is not None,
        "native_python": _native_python(),
        "home": home,
        "free_mib": _free_mib(Path(home)),
        "installed": sorted(str(path.parent) for path in Path(home).glob("*/*/*cpubench.json")),
        "runtimes": runtimes,
        "haproxy": commands.find("haproxy"),
        "libraries": [name for name in _PRELOADS if find_library(name)] if runtime == "native" else [],
        "listening_ports": _listening_ports(),
        "locked_cpus": render(locked_cpus(numbered(Path("/sys/devices/system/cpu"), "cpu"))),
        "address": _own_address(address, peers),
        "hardware": hardware.describe(Path("/")),
        "folders": {folder: _describe(folder) for folder in folders},
    }


def _describe(folder: str) -> dict[str, Any]:
    try:
        return model_files.describe(folder)
    except Refusal as refusal:
        return {"problem": str(refusal)}


def _free_mib(path: Path) -> int:
    return shutil.disk_usage(next(each for each in (path, *path.parents) if os.path.exists(each))).free // 2**20


def _native_python() -> str | None:
    if sys.version_info.minor in _NATIVE_PYTHONS:
        return sys.executable
    return next(filter(None, (commands.find(f"python3.{minor}") for minor in _NATIVE_PYTHONS)), None)


def _listening_ports() -> list[int]:
    rows = (line.split() for table in ("tcp", "tcp6") for line in read(f"/proc/net/{table}").splitlines()[1:])
    return sorted({int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING})


def _own_address(address: str | None, peers: list[str]) -> str | None:
    """The address that a load generator should use: the inventory's, unless that is not one of this host's own.

    Behind NAT or a jump host it is not, and the address that routes to the load generator is taken. No packet is sent.
    """
    for name, port in [*([(address, 0)] if address else []), *((peer, 9) for peer in peers)]:
        with suppress(OSError):
            found = socket.getaddrinfo(name, port, type=socket.SOCK_DGRAM)[0]
            with socket.socket(*found[:2]) as trial:
                (trial.connect if port else trial.bind)(found[4])
                own = str(trial.getsockname()[0])
            if not ipaddress.ip_address(own).is_loopback:
                return own
    return None
