"""How much KV cache a deployment needs, and how much its nodes have room for."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from ...module_utils import kv_cache
from ...module_utils.architecture import Architecture
from ...module_utils.load import MAX_CONCURRENCY, MEMORY, MOST_STREAMS, SHARED_PREFIXES, Load, Workload
from ...module_utils.placement import Placement
from ...module_utils.topology import Topology
from ..engines import ENGINES
from ..engines.engine import Weights
from .settings import Settings

PROCESS_GIB = 2  # what a rank and its share of the server's other processes hold besides weights and cache
_OPEN_LOOP_STREAMS = 32  # the cache is sized for at least this many when arrivals set the concurrency
_RETAINED_PREFIXES = 2  # phase 3 sizes the cache for this many times the requests in flight
_USABLE_SHARE = 0.9  # of free memory, when a search takes all that it can


@dataclass(frozen=True)
class Pool:
    """Memory that some ranks must all fit in."""

    name: str
    free_gib: float
    ranks: int


def pools(topology: Topology, placement: Placement) -> list[Pool]:
    ranks = Counter(rank.node for server in placement.servers for rank in server.ranks)
    free_mib = {
        node.id: node.memory_mib if node.available_mib is None else node.available_mib for node in topology.nodes
    }
    found = [(f"Node {node}", free_mib.get(node, topology.available_mib), count) for node, count in ranks.items()]
    found.append(("The cgroup", topology.cgroup.memory_available_mib, ranks.total()))
    return [Pool(name, mib / 1024, count) for name, mib, count in found if mib is not None]


def weights_gib_per_rank(weights: Weights, placement: Placement) -> float:
    return weights.size_bytes / kv_cache.GIB / len(placement.servers[0].ranks)


@dataclass(frozen=True)
class Sizer:
    weights: Weights
    shape: Architecture
    placement: Placement
    topology: Topology
    settings: Settings

    def streams_per_server(self, load: Load) -> int:
        streams = load.ceiling or load.concurrency or max([_OPEN_LOOP_STREAMS, *self.settings.concurrency])
        return ceil(streams / len(self.placement.servers))

    def max_tokens(self, loads: Iterable[Load]) -> int:
        """The longest request, filled out to the whole blocks that it occupies anyway."""
        blocks = ceil(max(load.workload.longest_tokens for load in loads) / kv_cache.BLOCK_TOKENS)
        return min(filter(None, [blocks * kv_cache.BLOCK_TOKENS, self.shape.context_tokens]))

    def cache_for(self, load: Load) -> kv_cache.CacheSize:
        requests = self.streams_per_server(load)
        if load.workload.phase == 3:
            requests = max(requests * _RETAINED_PREFIXES, requests + SHARED_PREFIXES)
        return self.size(load.workload, requests)

    def ceiling(self, workload: Workload, wanted: int) -> tuple[int, str]:
        """The highest concurrency, up to the one wanted, that the server has room for, and what keeps it there.

        At least 1, for the checks to refuse.
        """
        settings, servers = self.settings, len(self.placement.servers)
        taken = weights_gib_per_rank(self.weights, self.placement) + PROCESS_GIB
        rooms = [_USABLE_SHARE * pool.free_gib / pool.ranks - taken for pool in pools(self.topology, self.placement)]
        room_gib = settings.kv_cache_gib or min(rooms, default=float("inf"))
        levels = range(1, wanted + 1)
        fits = bisect_right(
            levels, room_gib, key=lambda level: self.size(workload, ceil(level / servers)).gib_per_worker
        )
        limits = [
            (wanted, MAX_CONCURRENCY),
            ((ENGINES[settings.engine[0]].most_running or MOST_STREAMS) * servers, "the engine's slots"),
            (max(1, fits), "cpubench_kv_cache_gib" if settings.kv_cache_gib else MEMORY),
        ]
        return min(limits, key=lambda limit: limit[0])

    def size(self, workload: Workload, requests: int) -> kv_cache.CacheSize:
        ranks = len(self.placement.servers[0].ranks)
        return kv_cache.size(self.shape, workload.longest_tokens, requests, ranks, self.settings.dtype)
