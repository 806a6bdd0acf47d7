"""A sweep is one configuration and workload over its levels. This finds where it saturates, and the likely cause."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from ...module_utils.load import Workload
from ..wording import counted
from .records import Configuration
from .summary import Row, grouped

_SATURATED_BELOW = 0.25  # throughput's growth as a power of the concurrency's; 0.25 is 19% for a doubling
_NEAR_PEAK = 0.8
_FULL_CACHE_PERCENT = 95
_QUEUED_SHARE = 0.1
_PREFILL_SHARE = 0.5
_MEMORY_BOUND_PERCENT = 50


@dataclass(frozen=True)
class Saturation:
    row: Row
    cause: str
    evidence: str


@dataclass(frozen=True)
class Sweep:
    configuration: Configuration
    workload: Workload
    open_loop: bool
    rows: tuple[Row, ...]  # the valid ones, from the lightest load to the heaviest

    @property
    def peak(self) -> Row:
        return max(self.rows, key=rate)

    @cached_property
    def saturation(self) -> Saturation | None:
        """The first level that no later level improves on by much."""
        if self.open_loop or self.rows[0].load.ceiling:  # a search's levels are too close together to tell
            return None
        for index, (row, following) in enumerate(pairwise(self.rows)):
            near_peak = rate(row) >= _NEAR_PEAK * rate(self.peak)
            if near_peak and all(_growth(row, later) < _SATURATED_BELOW for later in self.rows[index + 1 :]):
                return Saturation(row, *self._cause(following))
        return None

    def _cause(self, row: Row) -> tuple[str, str]:
        waiting, cache = row.mean("server.waiting_mean"), row.mean("server.kv_cache_percent_max")
        preemptions = row.mean("server.preemptions")
        at = f"at {row.load.level}"
        if preemptions or (cache or 0) >= _FULL_CACHE_PERCENT:
            return (
                "cache pressure",
                f"{at} the KV cache reached {cache or 0:.0f}%, with {preemptions or 0:.0f} preemptions",
            )
        prefill = self._prefill_share(row)
        if prefill is not None and prefill >= _PREFILL_SHARE:
            return "prefill", f"{at} reading prompts takes about {min(prefill, 1):.0%} of the server's time"
        if waiting is None:
            return "unknown", "the server gave no metrics"
        if waiting >= max(1, _QUEUED_SHARE * (row.load.concurrency or 0)):
            return "queueing", f"{at} an average of {waiting:.1f} requests were waiting for a place in the batch"
        if (share := row.mean("ceiling.percent")) and share < _MEMORY_BOUND_PERCENT:
            return "compute", f"{at} nothing queues, and decoding reaches only {share:.0f}% of the memory ceiling"
        if prefill is None:
            return "prefill or memory bandwidth", "a point with one request at a time would tell which"
        return (
            "memory bandwidth",
            f"{at} nothing queues, the cache has room and prompts take only {prefill:.0%} of the time",
        )

    def _prefill_share(self, row: Row) -> float | None:
        """With one request at a time, TTFT is all prefill, so it gives the time that the engine spends on each
        prompt.
        """
        alone, replicas = self.rows[0], max(1, len(row.replica_shares))
        if (alone.load.concurrency or 0) > replicas:
            return None
        return (row.mean("client.requests_per_s") or 0) * (alone.latency["ttft_ms"].mean or 0) / 1000 / replicas


def rate(row: Row) -> float:
    return row.throughput.mean or 0


def _growth(row: Row, later: Row) -> float:
    return math.log(rate(later) / rate(row)) / math.log((later.load.concurrency or 1) / (row.load.concurrency or 1))


def sweeps_of(rows: list[Row]) -> list[Sweep]:
    groups = grouped(
        filter(rate, rows), lambda row: (row.configuration, row.load.workload, row.load.concurrency is None)
    )
    return [Sweep(*key, tuple(members)) for key, members in groups.items()]


class Labels:
    """Short names for the rows of one run, which leave out whatever all its rows share."""

    def __init__(self, rows: list[Row]) -> None:
        self._varied = {
            name
            for name in ("host", "engine", "model", "server_cores")
            if len({getattr(row.configuration, name) for row in rows}) > 1
        }
        self._phases = len({row.load.workload.phase for row in rows})

    def of(self, row: Row) -> str:
        configuration, workload = row.configuration, row.load.workload
        if configuration.variant:
            return ", ".join([configuration.host] * ("host" in self._varied) + [configuration.variant])
        parts = [getattr(configuration, name) for name in ("host", "engine", "model") if name in self._varied]
        if "server_cores" in self._varied and configuration.server_cores:
            parts.append(counted(configuration.server_cores, "core"))
        parts.append(workload.name + (f" phase {workload.phase}" if self._phases > 1 else ""))
        if workload.phase == 3 and configuration.prefix_cache is not None:
            parts.append("cache on" if configuration.prefix_cache else "cache off")
        return ", ".join(parts + ["Poisson"] * (row.load.concurrency is None))
