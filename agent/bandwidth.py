"""How fast some cores, all at once, can read the memory of their own nodes."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy

from ..plugins.module_utils import cpulist, jobs, processes
from ..plugins.module_utils.files import numbered, read, write_json
from ..plugins.module_utils.locks import cpu_folder

_LEAST_BYTES = 2**30
_TIMES_THE_CACHE = 8
_ROUNDS = 4
_ROUND_S = 0.2
_PATIENCE_S = 120


def buffer_bytes(cpus: frozenset[int]) -> int:
    """For all these cores together: far more than the caches that they can reach."""
    caches = (cache for cpu in cpus for cache in cpu_folder(cpu).glob("cache/index*"))
    kib = {
        (cache.name, read(cache / "shared_cpu_list")): int(read(cache / "size").rstrip("K") or 0) for cache in caches
    }
    return max(_LEAST_BYTES, _TIMES_THE_CACHE * 1024 * sum(kib.values()))


def _read(cpu: int, size: int, together: Any, answers: Any) -> None:
    os.sched_setaffinity(0, {cpu})
    processes.bind_memory(numbered(cpu_folder(cpu), "node"))
    values: Any = numpy.ones((2, size // 8), numpy.float32)
    # One stream of loads and two: which comes nearer the limit depends on the CPU's prefetchers.
    kernels = (values.view(numpy.int32).max, lambda: values[0] @ values[1])
    rates = []
    for number in range(_ROUNDS):
        together.wait(_PATIENCE_S)
        began, laps = time.perf_counter(), 0
        while (spent_s := time.perf_counter() - began) < _ROUND_S:
            kernels[number % len(kernels)]()
            laps += 1
        rates.append(laps * values.nbytes / spent_s)
    answers.put(rates)


def gb_per_s(cpus: frozenset[int]) -> float:
    context = multiprocessing.get_context("fork")
    shared = (buffer_bytes(cpus) // len(cpus), context.Barrier(len(cpus)), answers := context.Queue())
    for cpu in cpus:
        context.Process(target=_read, args=(cpu, *shared), daemon=True).start()
    rounds = zip(*(answers.get(timeout=_PATIENCE_S) for cpu in cpus))
    return float(max(map(sum, rounds)) / 1e9)


if __name__ == "__main__":
    write_json(Path(sys.argv[1], jobs.BANDWIDTH), gb_per_s(cpulist.parse(sys.argv[2])))
