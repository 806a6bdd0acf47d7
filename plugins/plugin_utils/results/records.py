"""The stored form of a run: run.json, and a file for each point. docs/results.md describes it.

Everything else in a results folder is derived from these. A field may be added with a default; any other change to
them, or to the classes they hold, needs a new FORMAT and a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...module_utils.client_track import ClientTrack
from ...module_utils.load import Load

FORMAT = 1
Series = dict[str, list[float | None]]


@dataclass(frozen=True)
class Configuration:
    host: str
    engine: str
    model: str
    precision: str | None
    isolation: str
    layout: str | None
    server_cores: int | None
    prefix_cache: bool | None


@dataclass(frozen=True)
class ServerTrack:
    output_tokens_per_s: float | None
    ttft_ms_mean: float | None
    itl_ms_mean: float | None
    e2e_s_mean: float | None
    prompt_tokens_mean: float | None
    output_tokens_mean: float | None
    running_mean: float | None
    waiting_mean: float | None
    kv_cache_percent_max: float | None
    preemptions: float | None
    prefix_hit_percent: float | None
    replica_share_percent: list[float]
    output_tokens: float | None  # between the first scrape and the last
    first_tokens: float | None
    timeline: Series


@dataclass(frozen=True)
class SystemTrack:
    cpu_percent: dict[int, float]  # by CPU
    role_cpu_percent: dict[str, float]  # the mean over each role's CPUs
    other_work_cores: float
    steal_percent: float
    throttled_percent: float
    swap_mib_per_s: float
    sampler_cpu_percent: float
    frequency_mhz: float | None
    server_memory_mib: float
    node_used_mib: dict[int, float]
    package_watts: float | None
    timeline: Series


@dataclass(frozen=True)
class Guard:
    name: str
    value: float
    limit: float


@dataclass(frozen=True)
class PointRecord:
    id: str
    configuration: Configuration
    load: Load
    repeat: int
    reasons: list[str]  # why it is invalid; none if it is valid
    notes: list[str] = field(default_factory=list)
    opened: float | None = None  # Unix time, on the load generator's clock
    warmup_s: float | None = None
    measure_s: float | None = None
    route: str | None = None
    link: dict[str, float] | None = None
    read_back: dict[str, Any] | None = None
    guards: list[Guard] = field(default_factory=list)
    client: ClientTrack | None = None
    client_timeline: Series | None = None
    server: ServerTrack | None = None
    system: SystemTrack | None = None
    precision_percent: dict[str, float] = field(default_factory=dict)  # 95% half-widths within this one window
    abandoned: bool = False  # a search left it, having seen enough to know that it misses the target

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def faulty(self) -> bool:
        return not self.valid and not self.abandoned


@dataclass(frozen=True)
class HostRecord:
    loadgen: str
    settings: dict[str, Any]
    hardware: dict[str, str]
    topology: dict[str, Any]
    software: dict[str, str]
    deployments: list[dict[str, Any]]
    points: list[str]  # the ids of those planned
    skipped: list[str]
    advice: list[str]


@dataclass(frozen=True)
class RunRecord:
    format: int
    run_id: str
    question: str
    started: str
    hosts: dict[str, HostRecord]
    failures: dict[str, list[str]]  # why a host was left out, or stopped early
    finished: str | None = None
