"""Testing many metrics for a change for the worse at once, from only a few passes of each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from .stats import t_quantile

_MOST_BORROWED_FREEDOM = 4


@dataclass(frozen=True)
class Change:
    ratio: float  # the candidate over the reference
    interval: tuple[float, float] | None  # 95%, for this one ratio
    significant: bool  # allowing for every other ratio that was tested


def changes(pairs: Sequence[tuple[Sequence[float], Sequence[float]]], false_alarms: float) -> list[Change]:
    """For one metric, from each row's (reference, candidate) passes. `false_alarms` is one-sided, and for all rows.

    This is a t-test on logarithms with a Bonferroni bound. Three passes say little about a row's noise, so each row
    borrows a few degrees of freedom from the noise of the others. Only a few, because the rows of one pass share a
    server and so are not independent.
    """
    logs = [[[math.log(value) for value in side] for side in pair] for pair in pairs]
    freedoms = [len(before) + len(after) - 2 if min(len(before), len(after)) > 1 else 0 for before, after in logs]
    noises = [
        sum(variance(side) * (len(side) - 1) for side in pair) / freedom if freedom else 0
        for pair, freedom in zip(logs, freedoms, strict=True)
    ]
    tested = sum(map(bool, freedoms))
    total_freedom, total_noise = sum(freedoms), math.fsum(n * f for n, f in zip(noises, freedoms, strict=True))
    found = []
    for (before, after), noise, freedom in zip(logs, noises, freedoms, strict=True):
        shift = fmean(after) - fmean(before)
        if not freedom:
            found.append(Change(math.exp(shift), None, False))
            continue
        borrowed = min(_MOST_BORROWED_FREEDOM, total_freedom - freedom)
        others = (total_noise - noise * freedom) / (total_freedom - freedom) if borrowed else 0
        blended = (freedom * noise + borrowed * others) / (freedom + borrowed)
        # A row that is noisier than the rest is taken at its own word.
        error = math.sqrt(max(noise, blended) * (1 / len(before) + 1 / len(after)))
        margin = t_quantile(0.975, freedom + borrowed) * error
        significant = abs(shift) > t_quantile(1 - false_alarms / tested, freedom + borrowed) * error
        found.append(Change(math.exp(shift), (math.exp(shift - margin), math.exp(shift + margin)), significant))
    return found
