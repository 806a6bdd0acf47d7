"""The machine's figures, from the sampler's counters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from ...module_utils.placement import Placement
from ..results.records import SystemTrack

Sample = Mapping[str, Any]


def reduce(
    samples: Sequence[Sample], placement: Placement, siblings: frozenset[int], opened: float
) -> SystemTrack | None:
    """`siblings` is the server's CPUs with their idle siblings, and `opened` is on the clock of the
    machine under test.
    """
    if len(samples) < 2:
        return None
    first, last = samples[0], samples[-1]

    def rate(name: str) -> float:
        return float((last[name] - first[name]) / (last["time"] - first["time"]))

    roles = {
        "workers": placement.worker_cpus,
        "reserved": placement.server_cpus - placement.worker_cpus,
        "siblings": siblings - placement.server_cpus,
        "loadgen": placement.loadgen_cpus,
    }
    ours = rate("server_cpu_s") + (rate("harness_cpu_s") if placement.housekeeping_cpus & siblings else 0)
    frequencies = [sample["frequency_mhz"] for sample in samples if sample["frequency_mhz"]]
    return SystemTrack(
        cpu_percent={int(cpu): round(_percent(first, last, [int(cpu)]), 1) for cpu in last["busy_s"]},
        role_cpu_percent={role: _percent(first, last, cpus) for role, cpus in roles.items() if cpus},
        other_work_cores=max(0, _percent(first, last, siblings) / 100 * len(siblings) - ours),
        steal_percent=_percent(first, last, placement.server_cpus, "steal_s"),
        throttled_percent=100 * rate("throttled_s"),
        swap_mib_per_s=rate("swapped_mib"),
        sampler_cpu_percent=100 * rate("sampler_cpu_s"),
        frequency_mhz=fmean(frequencies) if frequencies else None,
        server_memory_mib=max(sample["server_memory_mib"] for sample in samples),
        node_used_mib={int(node): mib for node, mib in last["node_used_mib"].items()},
        package_watts=None if last["energy_j"] is None else rate("energy_j"),
        timeline={
            "t_s": [(before["time"] + after["time"]) / 2 - opened for before, after in pairwise(samples)],
            **{
                f"{role}_cpu_percent": [_percent(*pair, cpus) for pair in pairwise(samples)]
                for role, cpus in roles.items()
                if cpus
            },
        },
    )


def _percent(before: Sample, after: Sample, cpus: Iterable[int], counter: str = "busy_s") -> float:
    """The mean over these CPUs."""
    spent_s = [after[counter].get(str(cpu), 0) - before[counter].get(str(cpu), 0) for cpu in cpus]
    return float(100 * fmean(spent_s) / (after["time"] - before["time"]))
