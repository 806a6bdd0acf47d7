"""Latency samples as a histogram that is small to store and exact to merge."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

_BIN = math.log(1.004)  # a percentile is within 0.2% of the sample that it stands for
_SMALLEST = 1e-6
_SAMPLES_BEYOND = 2


def samples_needed(percent: float) -> int:
    """A percentile is shown only with two samples beyond it: 4 in all for P50, 40 for P95 and 200 for P99."""
    return math.ceil(round(_SAMPLES_BEYOND * 100 / (100 - percent), 6))


@dataclass(frozen=True)
class Distribution:
    count: int
    total: float
    bins: tuple[int, ...]  # bin i holds the values nearest to 1.004 ** i
    counts: tuple[int, ...]

    @classmethod
    def of(cls, values: Iterable[float]) -> Distribution:
        samples = list(values)
        return cls._counted(Counter(round(math.log(max(value, _SMALLEST)) / _BIN) for value in samples), sum(samples))

    @classmethod
    def merged(cls, parts: Iterable[Distribution]) -> Distribution:
        counts: Counter[int] = Counter()
        total = 0.0
        for part in parts:
            counts.update(dict(zip(part.bins, part.counts)))
            total += part.total
        return cls._counted(counts, total)

    @classmethod
    def _counted(cls, counts: Counter[int], total: float) -> Distribution:
        bins = tuple(sorted(counts))
        return cls(sum(counts.values()), total, bins, tuple(counts[each] for each in bins))

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def percentile(self, percent: float) -> float | None:
        return self.ranked(self.count * percent / 100) if self.count >= samples_needed(percent) else None

    def ranked(self, rank: float) -> float:
        """The sample with this rank from the smallest, or the largest if there are not that many."""
        rank = min(rank, self.count)
        return next(math.exp(each * _BIN) for each, seen in zip(self.bins, accumulate(self.counts)) if seen >= rank)
