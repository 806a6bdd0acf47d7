"""A session is the programs that one supervisor started on a host, and the folder that records them.

The folder holds `status.json`, a log for each program, and `lease`, whose age says when the controller last called.
"""

from __future__ import annotations

import os
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import containers, processes
from .errors import Refusal
from .files import read_json

STATUS = "status.json"
LEASE = "lease"
HEARTBEAT = "heartbeat"  # the driver touches it, for as long as it is not frozen
_GRACE_S = 5
_BETWEEN_POLLS_S = 70


def status(folder: Path) -> dict[str, Any]:
    return read_json(folder / STATUS) or {"units": {}}


def root_pid(unit: dict[str, Any]) -> int:
    """The first process of the unit's program. A container's is no child of the client that started it."""
    return containers.root_pid(*unit["container"]) if unit["container"] else int(unit["pid"])


def end_units(record: dict[str, Any]) -> None:
    """The containers go last: until its client is dead, one might still be created."""
    units = record["units"].values()
    _end(record, [unit for unit in units if unit["container"]], grace_s=0)
    _end(record, list(units))
    for unit in units:
        if unit["container"]:
            containers.remove(*unit["container"])


def stop(folder: Path) -> None:
    """End everything that the session started, whether or not its supervisor is still alive."""
    record = status(folder)
    if "supervisor" in record:
        _end(record, [record["supervisor"]], grace_s=0)
        end_units(record)


def refuse_if_tended(home: Path, run_id: str) -> None:
    """Where no lock on the controller can tell, a lease does: a live controller renews each at every poll."""
    renewed = {lease: lease.stat().st_mtime for lease in (home / "sessions" / run_id).glob(f"*/{LEASE}")}
    while any(time.time() < moment + _BETWEEN_POLLS_S for moment in renewed.values()):
        time.sleep(0.5)
        if any(not lease.exists() or lease.stat().st_mtime > moment for lease, moment in renewed.items()):
            raise Refusal(f"Another job is still working on {run_id}. Wait for it, or set another cpubench_run_id.")


def clear(home: Path, run_id: str | None, check_mode: bool) -> list[str]:
    """Stop and remove the sessions of one run, or of every run, and return their names."""
    runs = [run for run in sorted(home.glob("sessions/*")) if run_id in (None, run.name)]
    folders = [folder for run in runs for folder in sorted(run.iterdir())]
    if not check_mode:
        for folder in folders:
            stop(folder)
        for run in runs:
            shutil.rmtree(run)
    return [f"{folder.parent.name}/{folder.name}" for folder in folders]


def _end(record: dict[str, Any], leaders: list[dict[str, Any]], grace_s: float = _GRACE_S) -> None:
    if record.get("boot") != processes.boot_id():
        return
    for number, wait_s in ((signal.SIGTERM, grace_s), (signal.SIGKILL, 60)):  # freeing a large cache takes a while
        for pid in _members(leaders):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + wait_s
        while _members(leaders) and time.monotonic() < deadline:
            time.sleep(0.05)


def _members(leaders: list[dict[str, Any]]) -> list[int]:
    """The processes in these leaders' sessions, leaving out a session whose number has since been reused."""
    everyone = processes.table()
    started = {process.pid: process.started for process in everyone}
    ours = {leader["pid"] for leader in leaders if started.get(leader["pid"], leader["started"]) == leader["started"]}
    return [process.pid for process in everyone if process.session in ours]
