"""The loads that each question starts with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...module_utils.load import MAX_CONCURRENCY, MOST_STREAMS, Load, Workload
from .method import targets
from .plan import Host
from .settings import SEARCHES, Settings
from .sizing import Sizer

_FULL_BATCH = 256
_WINDOWS_IN_A_BUDGET = 40  # a noisy machine must not spend the tuner's time on a few long windows
_SHORTEST_TUNING_WINDOW_S = 20


def tunes_one_level(host: Host) -> bool:
    return len(host.settings.concurrency) == 1 or host.settings.mode == "offline"


def first_loads(question: str, host: Host, workloads: Sequence[Workload], sizer: Sizer | None) -> list[Load]:
    """An endpoint has no sizer."""
    settings = host.settings
    window = settings.timing
    if question not in SEARCHES:
        return [
            Load(workload, concurrency, rate, window, settings.stagger)
            for workload in workloads
            for concurrency, rate in [
                *((level, None) for level in settings.concurrency),
                *((None, rate) for rate in settings.rate if workload.phase == 2),
            ]
        ]
    if question == "tune" and window.precision:
        longest_s = max(_SHORTEST_TUNING_WINDOW_S, 60 * settings.tune_budget_minutes / _WINDOWS_IN_A_BUDGET)
        window = replace(window, measure_s=min(window.measure_s, longest_s))
    wanted = () if settings.mode == "offline" else targets(settings.slo)
    loads = []
    for workload in workloads:
        most, cause = _ceiling(question, settings, workload, sizer)
        level = 1 if wanted else most
        if question == "tune" and len(settings.concurrency) == 1:
            level = most = settings.concurrency[0]
            cause = "cpubench_concurrency"
            wanted = wanted if host.given.get("slo") else ()
        loads.append(Load(workload, level, None, window, settings.stagger, wanted, most, cause))
    return loads


def _ceiling(question: str, settings: Settings, workload: Workload, sizer: Sizer | None) -> tuple[int, str]:
    if sizer is None:
        return settings.max_concurrency or _FULL_BATCH, MAX_CONCURRENCY
    # The tuner's layouts differ in their ranks, and must all get the same load.
    each_rank = question == "capacity" and settings.mode == "offline"
    batches = sum(len(server.ranks) for server in sizer.placement.servers) if each_rank else 1
    return sizer.ceiling(workload, settings.max_concurrency or min(MOST_STREAMS, batches * _FULL_BATCH))
