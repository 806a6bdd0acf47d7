"""Dividing a machine between the server and the load generator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .cpulist import render
from .errors import Refusal
from .topology import Core, Topology, cpus_of

ISOLATIONS = ["auto", "node", "socket", "cores"]
LAYOUTS = ["auto", "single", "tensor_parallel", "replicas"]
_MOST_LOADGEN_CORES = 4


@dataclass(frozen=True)
class Wishes:
    """What the user asked of the placement. None leaves it to the plan."""

    isolation: str = "auto"
    layout: str = "auto"
    server_socket: int | None = None
    server_cores: int | None = None
    server_cpus: frozenset[int] | None = None
    loadgen_cpus: frozenset[int] | None = None
    allow_shared_cpus: bool = False
    tensor_parallel: int | None = None
    replicas: int | None = None
    reserved_cores: int | None = None
    attention_heads: int | None = None
    kv_heads: int | None = None
    shards: bool = True  # whether the engine can spread a model over ranks


@dataclass(frozen=True)
class Division:
    isolation: str
    server: tuple[Core, ...]
    loadgen_cpus: frozenset[int]
    reasons: tuple[str, ...]


def divide(topology: Topology, wishes: Wishes) -> Division:
    problems = cpu_problems(topology, "cpubench_server_cpus", wishes.server_cpus)
    problems += cpu_problems(topology, "cpubench_loadgen_cpus", wishes.loadgen_cpus)
    if problems:
        raise Refusal(*problems)
    cores = _usable_cores(topology)
    candidates, reasons = _server_candidates(topology, cores, wishes)
    if wishes.isolation == "node":
        reasons.append("Node isolation: the load comes from another machine, so the server may use every socket.")
        return Division("node", tuple(candidates), frozenset(), tuple(reasons))

    if not wishes.server_cpus:
        free = [core for core in candidates if not core.cpus & (wishes.loadgen_cpus or frozenset())]
        candidates = _socket_under_test(free or candidates, cores, wishes)
    loadgen = wishes.loadgen_cpus or _loadgen_cpus(cores, candidates, wishes)
    if not wishes.server_cpus:
        candidates = [core for core in candidates if not core.cpus & loadgen] or candidates
    isolation = _achieved(candidates, [core for core in cores if core.cpus & loadgen], wishes)
    reasons.append(
        {
            "socket": "Socket isolation: the load generator and housekeeping get CPUs {}, "
            "which share no L3 cache or memory controller with the server.",
            "cores": "Core isolation: the load generator and housekeeping get CPUs {}. "
            "They share cache or memory bandwidth with the server, which is weaker than socket isolation.",
            "none": "Not isolated: the load generator (CPUs {}) shares cores with the server, "
            "as cpubench_allow_shared_cpus permits.",
        }[isolation].format(render(loadgen))
    )
    return Division(isolation, tuple(candidates), loadgen, tuple(reasons))


def cpu_problems(topology: Topology, variable: str, cpus: frozenset[int] | None) -> list[str]:
    online = topology.online_cpus
    problems = []
    if cpus and (absent := cpus - online):
        problems.append(
            f"{variable} names CPUs {render(absent)}, which are offline or unknown. Online: {render(online)}."
        )
    if cpus and (denied := (cpus & online) - topology.allowed_cpus):
        problems.append(
            f"{variable} names CPUs {render(denied)}, but this user's cpuset allows only "
            f"{render(topology.allowed_cpus)}."
        )
    return problems


def _usable_cores(topology: Topology) -> list[Core]:
    cores = [replace(core, cpus=core.cpus & topology.allowed_cpus) for core in topology.cores_of(topology.allowed_cpus)]
    if not topology.nodes:  # a kernel without NUMA support has one implicit node
        cores = [replace(core, node=0) for core in cores]
    if len({core.socket for core in topology.cores}) == len(topology.cores):
        # Hypervisors often present each virtual CPU as a socket. The nodes are then the only real boundary.
        cores = [replace(core, socket=core.node or 0, l3=None) for core in cores]
    return cores


def _server_candidates(topology: Topology, cores: list[Core], wishes: Wishes) -> tuple[list[Core], list[str]]:
    with_memory = {node.id for node in topology.nodes if node.memory_mib != 0} & topology.allowed_nodes
    bindable = with_memory if topology.nodes else {0}
    reasons = []
    if listed := wishes.server_cpus:
        cores = [replace(core, cpus=core.cpus & listed) for core in cores if core.cpus & listed]
        if len(cores) < len(listed):
            reasons.append("cpubench_server_cpus names sibling threads; one thread of each core is used.")
    if stranded := cpus_of(core for core in cores if core.node not in bindable):
        problem = f"CPUs {render(stranded)} have no NUMA node with memory that a worker could be bound to"
        if listed or stranded == cpus_of(cores):
            raise Refusal(f"{problem}. Choose other CPUs, or change the NUMA mode in the firmware.")
        reasons.append(f"{problem}, so the server does not use them.")
    if cpuless := [node.id for node in topology.nodes if node.memory_mib and not node.cpus]:
        reasons.append(f"Memory node {render(cpuless)} has no CPUs and stays idle: a worker binds to its CPUs' node.")
    return [core for core in cores if core.node in bindable], reasons


def _socket_under_test(candidates: list[Core], cores: list[Core], wishes: Wishes) -> list[Core]:
    sockets: dict[int, list[Core]] = {}
    for core in sorted(candidates, key=lambda core: core.socket):
        sockets.setdefault(core.socket, []).append(core)
    if wishes.server_socket is not None:
        if wishes.server_socket not in sockets:
            raise Refusal(
                f"cpubench_server_socket is {wishes.server_socket}, but the server can use only socket "
                f"{render(sockets)}."
            )
        return sockets[wishes.server_socket]
    # The last socket, because the kernel and most devices favour the first; but not one too small to divide.
    roomy = [
        each for each in sockets.values() if len(each) > 1 or (wishes.isolation != "cores" and _apart(cores, each))
    ]
    return (roomy or list(sockets.values()))[-1]


def _apart(cores: Sequence[Core], server: Sequence[Core]) -> list[Core]:
    """The cores that share no socket, memory node or L3 cache with the server."""
    sockets = {core.socket for core in server}
    nodes = {core.node for core in server}
    caches = {core.l3 for core in server} - {None}
    return [core for core in cores if core.socket not in sockets and core.node not in nodes and core.l3 not in caches]


def _loadgen_cpus(cores: list[Core], server: list[Core], wishes: Wishes) -> frozenset[int]:
    if wishes.isolation != "cores" and (apart := _apart(cores, server)):
        first = min(core.socket for core in apart)
        return cpus_of(core for core in apart if core.socket == first)
    taken = cpus_of(server)
    others = [core for core in cores if not core.cpus & taken]
    neighbours = [core for core in others if core.socket == server[0].socket]
    pool = neighbours or (others if wishes.server_cpus or len(server) == 1 else server) or server
    count = min(_MOST_LOADGEN_CORES, max(1, (len(server) + len(neighbours)) // 8))
    if wishes.server_cores and pool is server:
        count = max(1, min(count, len(server) - wishes.server_cores))
    return cpus_of(pool[:count])


def _achieved(server: list[Core], loadgen: list[Core], wishes: Wishes) -> str:
    """The isolation that these cores really have, refused if it is less than was asked for."""
    if shared := cpus_of(server) & cpus_of(loadgen):
        if not wishes.allow_shared_cpus:
            raise Refusal(
                f"The server and the load generator overlap on the physical cores of CPUs {render(shared)}; each needs "
                "its own. Change cpubench_server_cpus or cpubench_loadgen_cpus, or add a loadgen host. "
                "cpubench_allow_shared_cpus: true runs anyway, and marks the results as not isolated."
            )
        achieved = "none"
    else:
        achieved = "socket" if len(_apart(loadgen, server)) == len(loadgen) else "cores"
    if wishes.isolation == "socket" and achieved != "socket":
        raise Refusal(
            "cpubench_isolation is socket, but the load generator has no socket with its own memory and "
            "L3 cache, apart "
            "from the server's. Use cpubench_isolation: cores, or add a loadgen host for node isolation."
        )
    return achieved
