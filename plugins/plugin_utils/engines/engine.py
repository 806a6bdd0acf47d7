"""What the rest of the collection needs to know of an inference engine."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...module_utils.placement import Server


@dataclass(frozen=True)
class Launch:
    """One server to start."""

    model_path: str
    served_name: str
    server: Server
    address: str
    port: int
    dtype: str
    kv_cache_gib: int
    max_tokens: int
    prefix_cache: bool
    cache_dir: str  # outlives the server
    offline: bool  # throughput matters and latency does not
    most_running: int  # requests that must be able to run at once
    keyed: bool  # the key is in the environment, and our bundle is on PYTHONPATH


@dataclass(frozen=True)
class CacheState:
    tokens: int | None
    prefix_cache: bool | None


class Engine(ABC):
    native_command: ClassVar[tuple[str, ...]]
    container_options: ClassVar[tuple[str, ...]]
    ready_path: ClassVar[str] = "/health"
    worker_title: ClassVar[str]  # a pattern for the processes that compute
    metrics: ClassVar[Mapping[str, str]]  # our name for each sample in /metrics
    planned: ClassVar[Mapping[str, str]]  # flags and variables that the plan sets, with the variable that governs each
    failures: ClassVar[Mapping[str, str]]  # patterns in the log of a server that died, with what to do

    @abstractmethod
    def image(self, architecture: str) -> str: ...

    @abstractmethod
    def native_packages(self, architecture: str) -> list[str]: ...

    @abstractmethod
    def cpu_problem(self, architecture: str, isa: Sequence[str]) -> str | None: ...

    @abstractmethod
    def arguments(self, launch: Launch) -> list[str]: ...

    @abstractmethod
    def environment(self, launch: Launch) -> dict[str, str]: ...

    @abstractmethod
    def cache_state(self, labels: Mapping[str, str]) -> CacheState:
        """From the labels of the `cache_config` metric."""

    def advice(self, log: str) -> str:
        return next((advice for pattern, advice in self.failures.items() if re.search(pattern, log)), "")
