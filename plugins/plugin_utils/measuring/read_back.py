"""Setting what the kernel and the server report against what was asked of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...module_utils.cpulist import parse, render
from ...module_utils.errors import present
from ...module_utils.kv_cache import GIB
from ...module_utils.placement import Rank, Server
from ..engines.engine import CacheState
from ..planning.plan import Deployment, HostPlan
from . import server_track

_LEAST_CACHE_SHARE = 0.9  # blocks are whole, so a cache holds a little less than its bytes would


@dataclass(frozen=True)
class Verdict:
    found: dict[str, Any]
    reasons: list[str]
    alive: bool = True


def judge(plan: HostPlan, deployment: Deployment, servers: Mapping[str, Any]) -> Verdict:
    found, reasons = {}, []
    for index, server in enumerate(present(deployment.placement).servers):
        name = f"server{index}"
        if name not in servers:
            return Verdict({}, [f"{name} has stopped answering."], alive=False)
        processes = servers[name]["processes"]
        cache = plan.engine.cache_state(server_track.labels(servers[name]["metrics"], plan.engine, "cache_config"))
        found[name] = {"processes": processes, "cache": asdict(cache)}
        faults = [
            *_placement(server, processes, plan.settings.limits["remote_memory_percent"]),
            *_cache(deployment, cache),
        ]
        reasons += [f"Read-back of {name}: {fault}." for fault in faults]
    return Verdict(found, reasons)


def _placement(server: Server, processes: Sequence[Mapping[str, Any]], remote_limit_percent: float) -> Iterator[str]:
    for process in processes:
        if outside := frozenset().union(*map(parse, process["threads"])) - server.cpus:
            yield f"{process['title']} may run on CPUs {render(outside)}, outside the server's {render(server.cpus)}"
    workers = sorted((each for each in processes if each["worker"]), key=lambda each: (each["title"], each["pid"]))
    if len(workers) != len(server.ranks):
        yield f"it has {len(workers)} worker processes where {len(server.ranks)} were planned"
        return
    for number, (rank, worker) in enumerate(zip(server.ranks, workers, strict=True)):
        yield from (f"rank {number} {fault}" for fault in _rank(rank, worker, remote_limit_percent))


def _rank(rank: Rank, worker: Mapping[str, Any], remote_limit_percent: float) -> Iterator[str]:
    # Some OpenMP runtimes bind only the compute threads, and leave a worker's idle helpers on the server's whole set.
    masks = [parse(cpus) for cpus in worker["threads"]]
    if unbound := rank.cpus.difference(*(mask for mask in masks if mask <= rank.cpus)):
        yield (
            f"has no thread bound to CPUs {render(unbound)}; its threads' affinity is {' and '.join(worker['threads'])}"
        )
    mib = {int(node): size for node, size in worker["memory_mib"].items()}
    remote = {node: size for node, size in mib.items() if node != rank.node}
    if remote and (percent := 100 * sum(remote.values()) / sum(mib.values())) > remote_limit_percent:
        yield f"has {percent:.0f}% of its memory on node {render(remote)}, and belongs on node {rank.node}"


def _cache(deployment: Deployment, cache: CacheState) -> Iterator[str]:
    if cache.tokens is None or cache.prefix_cache is None:
        yield "its metrics do not give the cache's size and prefix setting"
        return
    if cache.prefix_cache != deployment.prefix_cache:
        yield f"the prefix cache is {'on' if cache.prefix_cache else 'off'}, against the plan"
    planned = deployment.kv_cache_gib * GIB // present(deployment.cache).bytes_per_token_per_worker
    if cache.tokens < planned * _LEAST_CACHE_SHARE:
        yield f"the KV cache holds {cache.tokens:,} tokens, where {deployment.kv_cache_gib} GiB should hold {planned:,}"
