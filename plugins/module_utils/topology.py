"""A machine's sockets, cores, caches and memory nodes, read from sysfs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from . import cpulist
from .cgroup import Limits, cpuset, limits
from .errors import Refusal
from .files import numbered, read, read_counters, read_int

ISA_FLAGS = (
    *("amx_tile", "amx_bf16", "amx_fp16", "amx_int8", "avx512f", "avx512_bf16", "avx512_fp16", "avx512_vnni"),
    *("avx_vnni", "avx2", "asimd", "bf16", "i8mm", "sve", "sve2", "svebf16"),
)


@dataclass(frozen=True)
class Core:
    cpus: frozenset[int]
    socket: int
    node: int | None
    l3: int | None = None


@dataclass(frozen=True)
class Node:
    id: int
    cpus: frozenset[int]
    memory_mib: int | None
    available_mib: int | None = None
    distances: tuple[int, ...] = ()


@dataclass(frozen=True)
class Topology:
    cores: tuple[Core, ...]
    nodes: tuple[Node, ...]
    allowed_cpus: frozenset[int]
    allowed_nodes: frozenset[int]
    isa: tuple[str, ...] = ()
    available_mib: int | None = None
    cgroup: Limits = field(default_factory=Limits)

    @property
    def online_cpus(self) -> frozenset[int]:
        return cpus_of(self.cores)

    def cores_of(self, cpus: frozenset[int]) -> list[Core]:
        return [core for core in self.cores if core.cpus & cpus]

    def to_facts(self) -> dict[str, Any]:
        sockets = self._cpus_by("socket")
        return {
            "sockets": len(sockets),
            "physical_cores": len(self.cores),
            "online_cpus": cpulist.render(self.online_cpus),
            "allowed_cpus": cpulist.render(self.allowed_cpus),
            "allowed_nodes": cpulist.render(self.allowed_nodes),
            "isa": list(self.isa),
            "available_mib": self.available_mib,
            "cgroup": asdict(self.cgroup),
            "socket_cpus": sockets,
            "l3_cpus": self._cpus_by("l3"),
            "nodes": [
                {**vars(node), "cpus": cpulist.render(node.cpus), "distances": list(node.distances)}
                for node in self.nodes
            ],
            "cores": [{**vars(core), "cpus": cpulist.render(core.cpus)} for core in self.cores],
        }

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> Topology:
        """The inverse of `to_facts`. A hand-written topology needs only `cores` and `nodes`."""
        try:
            cores = tuple(Core(_cpus(c["cpus"]), c["socket"], c["node"], c.get("l3")) for c in facts["cores"])
            nodes = tuple(
                Node(n["id"], _cpus(n["cpus"]), n["memory_mib"], n.get("available_mib"), tuple(n.get("distances", ())))
                for n in facts["nodes"]
            )
        except (KeyError, TypeError) as error:
            raise Refusal(f"The topology is not in the form that topology_facts returns: {error!r}.") from error
        return cls(
            cores=cores,
            nodes=nodes,
            allowed_cpus=_cpus(facts.get("allowed_cpus", "")) or cpus_of(cores),
            allowed_nodes=_cpus(facts.get("allowed_nodes", "")) or frozenset(node.id for node in nodes),
            isa=tuple(facts.get("isa", ())),
            available_mib=facts.get("available_mib"),
            cgroup=Limits(**facts.get("cgroup", {})),
        )

    def _cpus_by(self, level: str) -> list[str]:
        groups: dict[int, set[int]] = {}
        for core in self.cores:
            if getattr(core, level) is not None:
                groups.setdefault(getattr(core, level), set()).update(core.cpus)
        return [cpulist.render(groups[key]) for key in sorted(groups)]


def cpus_of(cores: Iterable[Core]) -> frozenset[int]:
    return frozenset(cpu for core in cores for cpu in core.cpus)


def probe(root: Path) -> Topology:
    system = root / "sys/devices/system"
    folders = numbered(system / "cpu", "cpu")
    if not folders:
        raise Refusal(f"{system}/cpu lists no CPU. sysroot must be the root of a Linux system or of a copy of one.")
    online = cpulist.parse(read(system / "cpu/online")) or frozenset(
        cpu for cpu, folder in folders.items() if read(folder / "online") != "0"
    )
    nodes = _nodes(system / "node", online)
    node_ids = frozenset(node.id for node in nodes)
    flags = cpuinfo(root)
    available_kib = read_counters(root / "proc/meminfo").get("MemAvailable")
    return Topology(
        cores=_cores({cpu: folder for cpu, folder in folders.items() if cpu in online}, nodes),
        nodes=nodes,
        # The cpuset, not this process's affinity: a process may widen its own affinity, but never its cpuset.
        allowed_cpus=online & (cpuset(root, "cpus") or online),
        allowed_nodes=node_ids & (cpuset(root, "mems") or node_ids),
        isa=tuple(flag for flag in ISA_FLAGS if flag in flags.get("flags", flags.get("Features", "")).split()),
        available_mib=None if available_kib is None else available_kib // 1024,
        cgroup=limits(root),
    )


def cpuinfo(root: Path) -> dict[str, str]:
    """The first processor's entry. The kernel writes the file as it is read, which is slow on large machines."""
    path = root / "proc/cpuinfo"
    if not path.exists():
        return {}
    with path.open(encoding="utf-8", errors="replace") as file:
        fields = [line.partition(":") for line in takewhile(str.strip, file)]
    return {name.strip(): value.strip() for name, dummy, value in fields}


def _cpus(value: object) -> frozenset[int]:
    return cpulist.parse(str(value))


def _group(folder: Path, *names: str) -> frozenset[int]:
    """The CPUs in the first of these files that exists. Old kernels have only the masks."""
    for name in names:
        if text := read(folder / name):
            return cpulist.parse(text) if name.endswith("list") else cpulist.parse_mask(text)
    return frozenset()


def _cores(online: Mapping[int, Path], nodes: Iterable[Node]) -> tuple[Core, ...]:
    # A core is a set of siblings. core_id cannot tell cores apart: it restarts on each die.
    found = []
    seen: set[int] = set()
    l3_of: dict[int, int] = {}
    l3_groups = 0
    for cpu, folder in online.items():
        if cpu in seen:
            continue
        names = ("core_cpus_list", "thread_siblings_list", "core_cpus", "thread_siblings")
        siblings = frozenset(each for each in _group(folder / "topology", *names) | {cpu} if each in online)
        seen |= siblings
        if cpu not in l3_of and (sharers := _l3_sharers(folder)):
            l3_of.update(dict.fromkeys(sharers, l3_groups))
            l3_groups += 1
        found.append((siblings, read_int(folder / "topology/physical_package_id") or 0, cpu))
    # Package ids can be arbitrary (36 and 8442 on one Arm server), so sockets are numbered from 0, as lscpu does.
    packages = sorted({entry[1] for entry in found})
    node_of = {cpu: node.id for node in nodes for cpu in node.cpus}
    return tuple(Core(cpus, packages.index(package), node_of.get(cpu), l3_of.get(cpu)) for cpus, package, cpu in found)


def _l3_sharers(cpu_folder: Path) -> frozenset[int]:
    for cache in reversed(numbered(cpu_folder / "cache", "index").values()):
        if read(cache / "level") == "3":
            return _group(cache, "shared_cpu_list", "shared_cpu_map")
    return frozenset()


def _nodes(parent: Path, online: frozenset[int]) -> tuple[Node, ...]:
    folders = numbered(parent, "node")
    nodes = []
    for number, folder in folders.items():
        kib = read_counters(folder / "meminfo")
        reclaimable = ("MemFree", "Active(file)", "Inactive(file)", "SReclaimable")
        distances = tuple(map(int, read(folder / "distance").split()))
        if len(distances) > max(len(folders), *folders):  # the row still has columns for offline nodes
            distances = tuple(distances[other] for other in folders)
        nodes.append(
            Node(
                id=number,
                cpus=_group(folder, "cpulist", "cpumap") & online,
                memory_mib=kib["MemTotal"] // 1024 if kib else None,
                available_mib=sum(kib.get(name, 0) for name in reclaimable) // 1024 if kib else None,
                distances=distances,
            )
        )
    return tuple(nodes)
