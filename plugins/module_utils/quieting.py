"""Quieting a host, and putting back exactly what was changed. Every old value is on disk before the new one is set."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import commands, cpulist, hardware
from .errors import Refusal
from .files import read, read_json, write_json
from .processes import boot_id

RECORD = "var/lib/cpubench/tuning.json"
_DELEGATION = "etc/systemd/system/user@.service.d/cpubench-cpuset.conf"


@dataclass(frozen=True)
class Knob:
    """`kind` is "kernel" for a file in /proc or /sys, "file" for one of ours, "unit" for a service, "cpus"
    for a slice.
    """

    kind: str
    name: str

    def get(self, root: Path) -> str:
        if self.kind == "unit":
            return _systemctl("show", "--value", "--property=ActiveState", self.name)
        if self.kind == "cpus":
            return cpulist.render(cpulist.parse(_systemctl("show", "--value", "--property=AllowedCPUs", self.name)))
        return hardware.selected(read(root / self.name)) if self.kind == "kernel" else read(root / self.name)

    def set(self, root: Path, value: str) -> None:
        path = root / self.name
        if self.kind == "kernel":
            path.write_text(value)
        elif self.kind == "unit":
            _systemctl("start" if value == "active" else "stop", self.name)
        elif self.kind == "cpus":
            # Clearing the property leaves the last CPUs in force, so they are widened first.
            for cpus in [value] if value else [read(root / "sys/devices/system/cpu/online"), ""]:
                _systemctl("set-property", "--runtime", self.name, f"AllowedCPUs={cpus}")
        else:
            _replace_file(path, value)
            if _runs_systemd(root):
                _systemctl("daemon-reload")


def quiet(root: Path, housekeeping_cpus: str, delegate_cpuset: bool, check_mode: bool) -> dict[str, Any]:
    old = _recorded(root)
    wanted = dict(_wanted(root, cpulist.render(cpulist.parse(housekeeping_cpus)), delegate_cpuset))
    found = {knob: knob.get(root) for knob in wanted}
    # An interrupt that refused once is recorded with None, and is not tried again.
    pending = {knob: value for knob, value in wanted.items() if found[knob] != value and old.get(knob, "") is not None}
    changes = {knob: (found[knob], value) for knob, value in pending.items()}
    if pending and not check_mode:
        old.update({knob: found[knob] for knob in pending if knob not in old})
        _record(root, old)
        for knob, value in pending.items():
            if not _apply(knob, root, value):
                old[knob] = None
                del changes[knob]
        _record(root, old)
    return _result(changes, [knob.name for knob, value in old.items() if value is None])


def restore(root: Path, check_mode: bool) -> dict[str, Any]:
    old = {knob: value for knob, value in _recorded(root).items() if value is not None}
    changes = {knob: (now, value) for knob, value in old.items() if (now := knob.get(root)) != value}
    refused = []
    if not check_mode:
        refused = [knob.name for knob in reversed(changes) if not _apply(knob, root, old[knob])]
        _replace_file(root / RECORD, "")
    return _result({knob: change for knob, change in changes.items() if knob.name not in refused}, refused)


def _wanted(root: Path, cpus: str, delegate_cpuset: bool) -> Iterator[tuple[Knob, str]]:
    if _runs_systemd(root):
        if Knob("unit", "irqbalance.service").get(root) == "active":  # first, or it would move the interrupts back
            yield Knob("unit", "irqbalance.service"), "inactive"
        if "cpuset" in read(root / "sys/fs/cgroup/cgroup.controllers").split():
            yield from ((Knob("cpus", unit), cpus) for unit in ("system.slice", "init.scope"))
    if delegate_cpuset:
        yield Knob("file", _DELEGATION), "[Service]\nDelegate=cpu cpuset io memory pids"
    kernel = {
        hardware.GOVERNORS: "performance",
        hardware.NUMA_BALANCING: "0",
        hardware.HUGE_PAGES: "always",
        "proc/irq/*/smp_affinity_list": cpus,
    }
    for pattern, value in kernel.items():
        yield from ((Knob("kernel", str(path.relative_to(root))), value) for path in sorted(root.glob(pattern)))


def _apply(knob: Knob, root: Path, value: str) -> bool:
    """Set the knob and read it back. Only an interrupt may refuse: the kernel manages some of them itself."""
    try:
        knob.set(root, value)
        problem = None if knob.get(root) == value else f"it reads back as {knob.get(root)!r}"
    except OSError as error:
        problem = error.strerror
    if problem and not knob.name.startswith("proc/irq/"):
        raise Refusal(f"Cannot set {knob.name} to {value!r}: {problem}. restore_host.yml undoes what has been changed.")
    return problem is None


def _recorded(root: Path) -> dict[Knob, str | None]:
    record = read_json(root / RECORD) or {"old": []}
    # A reboot has already undone everything but our files.
    same_boot = record.get("boot") == boot_id()
    return {Knob(kind, name): value for kind, name, value in record["old"] if same_boot or kind == "file"}


def _record(root: Path, old: dict[Knob, str | None]) -> None:
    write_json(
        root / RECORD, {"boot": boot_id(), "old": [[knob.kind, knob.name, value] for knob, value in old.items()]}, 1
    )


def _result(changes: dict[Knob, tuple[str, str]], refused: list[str]) -> dict[str, Any]:
    before, after = ({knob.name: change[side] for knob, change in changes.items()} for side in (0, 1))
    return {"changed": bool(changes), "diff": {"before": before, "after": after}, "immovable": refused}


def _replace_file(path: Path, content: str) -> None:
    """No content means no file."""
    if content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")
    else:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder holds other files
            path.parent.rmdir()


def _runs_systemd(root: Path) -> bool:
    return root == Path("/") and Path("/run/systemd/system").is_dir()


def _systemctl(*arguments: str) -> str:
    return commands.run(["systemctl", *arguments])
