"""Laying servers and their ranks over the cores that the server was given."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from .cpulist import render
from .errors import Refusal
from .isolation import Wishes, divide
from .kv_cache import sharding_problem
from .topology import Core, Topology

Domain = list[Core]  # the server's cores on one node of one socket


@dataclass(frozen=True)
class Rank:
    cpus: frozenset[int]
    node: int


@dataclass(frozen=True)
class Server:
    ranks: tuple[Rank, ...]
    reserved_cpus: frozenset[int]

    @property
    def cpus(self) -> frozenset[int]:
        return self.reserved_cpus.union(*(rank.cpus for rank in self.ranks))

    @property
    def nodes(self) -> frozenset[int]:
        return frozenset(rank.node for rank in self.ranks)


@dataclass(frozen=True)
class Placement:
    isolation: str
    servers: tuple[Server, ...]
    loadgen_cpus: frozenset[int]
    reasons: tuple[str, ...]

    @property
    def layout(self) -> str:
        if len(self.servers) > 1:
            return "replicas"
        return "tensor_parallel" if len(self.servers[0].ranks) > 1 else "single"

    @property
    def server_cpus(self) -> frozenset[int]:
        return frozenset(cpu for server in self.servers for cpu in server.cpus)

    @property
    def worker_cpus(self) -> frozenset[int]:
        return frozenset(cpu for server in self.servers for rank in server.ranks for cpu in rank.cpus)

    @property
    def housekeeping_cpus(self) -> frozenset[int]:
        """Where our own work on the machine under test runs."""
        return self.loadgen_cpus or self.server_cpus - self.worker_cpus or self.server_cpus

    def to_facts(self) -> dict[str, Any]:
        return {
            "isolation": self.isolation,
            "layout": self.layout,
            "server_cores": len(self.server_cpus),
            "loadgen": {"cpus": render(self.loadgen_cpus)},
            "housekeeping_cpus": render(self.housekeeping_cpus),
            "servers": [
                {
                    "reserved_cpus": render(server.reserved_cpus),
                    "ranks": [{"cpus": render(rank.cpus), "node": rank.node} for rank in server.ranks],
                }
                for server in self.servers
            ],
            "reasons": list(self.reasons),
        }


def place(topology: Topology, wishes: Wishes) -> Placement:
    division = divide(topology, wishes)
    reasons = list(division.reasons)
    # Cores that share an L3 cache are neighbours in this order, so a rank spans as few caches as it can.
    ordered = sorted(division.server, key=lambda core: (core.socket, core.node, core.l3 or 0, min(core.cpus)))
    domains = [list(cores) for dummy, cores in groupby(ordered, lambda core: (core.socket, core.node))]
    if wishes.server_cores is not None and not 0 < wishes.server_cores <= len(ordered):
        raise Refusal(
            f"cpubench_server_cores is {wishes.server_cores}, but the server can have 1 to {len(ordered)} "
            "physical cores."
        )
    shape, reason = _shape(domains, wishes)
    servers = _fill(shape, wishes)
    reasons += [reason, *_explain(servers, domains, wishes)]
    return Placement(division.isolation, servers, division.loadgen_cpus, tuple(reasons))


def _shape(domains: list[Domain], wishes: Wishes) -> tuple[list[list[Domain]], str]:
    """For each server, the domain of each of its ranks; and why."""
    ranks, replicas = wishes.tensor_parallel, wishes.replicas
    if wishes.layout == "single":
        if max(ranks or 1, replicas or 1) > 1:
            raise Refusal("cpubench_layout is single, but cpubench_tensor_parallel or cpubench_replicas is above 1.")
        return _counted(domains, 1, 1, wishes), "One server with one rank, as asked."
    if ranks or (replicas and wishes.layout != "tensor_parallel"):
        ranks = ranks or 1
        if not replicas:
            nodes = Counter(domain[0].socket for domain in _needed(domains, wishes)).values()
            replicas = 1 if wishes.layout == "tensor_parallel" else max(1, sum(count // ranks for count in nodes))
        return _counted(domains, replicas, ranks, wishes), f"{replicas} x {ranks} (servers x ranks), as asked."
    if wishes.layout == "auto":
        domains = _needed(domains, wishes)
    elif wishes.server_cores and not wishes.server_cpus:
        domains = _best(domains, min(len(domains), wishes.server_cores))
    if replicas:
        ranks = max(1, len(domains) // replicas)
        return _counted(domains, replicas, ranks, wishes), f"{replicas} servers as asked, with one rank for each node."
    if len(domains) == 1:
        more = (
            ""
            if wishes.layout == "auto"
            else " For more on that node, set cpubench_tensor_parallel or cpubench_replicas."
        )
        return [domains], f"The server's cores lie on one NUMA node, so it is one server with one rank.{more}"
    if wishes.layout == "replicas":
        return [[domain] for domain in domains], "One replica for each NUMA node, as asked."
    return _by_socket(domains, wishes)


def _by_socket(domains: list[Domain], wishes: Wishes) -> tuple[list[list[Domain]], str]:
    sockets = [list(each) for dummy, each in groupby(domains, lambda domain: domain[0].socket)]
    if len(sockets) == len(domains):
        if wishes.layout == "auto":
            return sockets, "One replica for each socket, so that no tensor crosses between sockets."
        return _counted(domains, 1, len(domains), wishes), "Tensor parallel across the sockets' nodes, as asked."
    problems = (_sharding_problem(len(each), wishes) for each in sockets)
    problem = next(filter(None, problems), None)
    if len(set(map(len, sockets))) > 1:
        problem = "the sockets would have servers with unequal numbers of ranks"
    if problem is None:
        return sockets, "Tensor parallel within each socket, with one rank for each NUMA node."
    if wishes.layout == "auto":
        return [[domain] for domain in domains], f"One replica for each NUMA node, because {problem}."
    raise Refusal(f"With one rank for each node, {problem}. Set cpubench_tensor_parallel or cpubench_layout: replicas.")


def _sharding_problem(ranks: int, wishes: Wishes) -> str | None:
    if ranks > 1 and not wishes.shards:
        return "this engine has no tensor parallelism"
    return sharding_problem(ranks, wishes.attention_heads, wishes.kv_heads)


def _best(domains: list[Domain], count: int) -> list[Domain]:
    """The `count` largest domains, from one socket where one has enough, in their original order."""
    per_socket = Counter(domain[0].socket for domain in domains)
    roomy = [socket for socket, size in per_socket.items() if size >= count]
    pools = [[domain for domain in domains if domain[0].socket == socket] for socket in roomy] or [domains]
    choices = [sorted(pool, key=len)[-count:] for pool in pools]
    chosen = max(reversed(choices), key=lambda choice: len(choice[0]))
    return [domain for domain in domains if any(domain is each for each in chosen)]


def _needed(domains: list[Domain], wishes: Wishes) -> list[Domain]:
    """The fewest domains that hold the cores asked for in equal shares, preferring shares that leave none over."""
    cores = wishes.server_cores
    if cores is None:
        return domains
    choices = (_best(domains, count) for count in range(1, min(cores, len(domains)) + 1))
    fitting = [choice for choice in choices if min(map(len, choice)) * len(choice) >= cores]
    return next((choice for choice in fitting if cores % len(choice) == 0), fitting[0] if fitting else domains)


def _counted(domains: list[Domain], replicas: int, ranks: int, wishes: Wishes) -> list[list[Domain]]:
    if problem := _sharding_problem(ranks, wishes):
        raise Refusal(f"Cannot place the server: {problem}. Change cpubench_tensor_parallel or cpubench_layout.")
    total = replicas * ranks
    if total < len(domains) and wishes.server_cpus:
        raise Refusal(
            f"cpubench_server_cpus spans NUMA nodes {render(domain[0].node or 0 for domain in domains)} but there are "
            f"only {total} ranks, and a rank must not run across nodes. List one node's CPUs, or change "
            "cpubench_layout."
        )
    if total <= len(domains):
        servers: list[list[Domain]] = []
        for dummy in range(replicas):  # one at a time, so that each stays on a socket where it can
            servers.append(_best([each for each in domains if not any(each in server for server in servers)], ranks))
        return sorted(servers, key=lambda server: domains.index(server[0]))
    shared = _needed(domains, wishes) if replicas == 1 else domains
    slots = [shared[index * len(shared) // total] for index in range(total)]
    return [slots[start : start + ranks] for start in range(0, total, ranks)]


def _fill(shape: list[list[Domain]], wishes: Wishes) -> tuple[Server, ...]:
    tenants = Counter(id(domain) for server in shape for domain in server)
    total = sum(tenants.values())
    taken: Counter[int] = Counter()
    servers = []
    for domains in shape:
        room = min(len(domain) // tenants[id(domain)] for domain in domains)
        share = wishes.server_cores // total if wishes.server_cores else room
        if share > room and total > 1 and len(tenants) == total and not (wishes.tensor_parallel or wishes.replicas):
            share = room  # uneven nodes; the reasons say how many cores the server really has
        reserved = min(1, share - 1) if wishes.reserved_cores is None else wishes.reserved_cores
        if not 0 <= reserved < share <= room:
            raise Refusal(
                f"Each of {total} ranks needs {max(share, reserved + 1, 1)} cores ({max(reserved, 0)} reserved) within "
                f"one NUMA node, and can have {min(room, share)}. Change cpubench_server_cores, cpubench_layout, "
                "cpubench_tensor_parallel, cpubench_replicas or cpubench_reserved_cores."
            )
        ranks = []
        spare: list[int] = []
        for domain in domains:
            start = taken[id(domain)]
            taken[id(domain)] += share
            cpus = [min(core.cpus) for core in domain[start : start + share]]
            spare += cpus[:reserved]
            ranks.append(Rank(frozenset(cpus[reserved:]), domain[0].node or 0))
        servers.append(Server(tuple(ranks), frozenset(spare)))
    return tuple(servers)


def _explain(servers: tuple[Server, ...], domains: list[Domain], wishes: Wishes) -> list[str]:
    used = frozenset(cpu for server in servers for cpu in server.cpus)
    reasons = []
    if any(len(core.cpus) > 1 for domain in domains for core in domain):
        reasons.append("Each physical core runs one thread, and its sibling stays idle.")
    if reserved := render(cpu for server in servers for cpu in server.reserved_cpus):
        reasons.append(f"CPUs {reserved} are reserved for the server's API and scheduler processes.")
    if wishes.reserved_cores is None and not all(server.reserved_cpus for server in servers):
        reasons.append(
            "A rank of one core is too small to spare a reserved core: the server's other processes share it."
        )
    if wishes.server_cores and len(used) != wishes.server_cores:
        reasons.append(
            f"Ranks are of equal size, so the server has {len(used)} of the {wishes.server_cores} cores asked for."
        )
    why = "cpubench_server_cores" if wishes.server_cores else "this layout's equal ranks"
    for domain in domains:
        idle = [min(core.cpus) for core in domain if not core.cpus & used]
        if len(idle) == len(domain):
            reasons.append(f"Node {domain[0].node} (CPUs {render(idle)}) stays idle, as it is not needed for {why}.")
        elif idle:
            reasons.append(f"CPUs {render(idle)} of node {domain[0].node} stay idle, as they are not needed for {why}.")
    return reasons
