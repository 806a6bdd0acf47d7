"""Means over repeats, with their intervals and grades."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev

GRADES = ((1, "excellent"), (3, "good"), (5, "acceptable"), (math.inf, "poor"))


def t_quantile(probability: float, freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


@dataclass(frozen=True)
class Estimate:
    """Of one metric over the passes. With one pass there is no spread, and with none there is no mean."""

    passes: tuple[float, ...] = ()
    mean: float | None = None
    half_width: float | None = None  # of the 95% interval
    cv_percent: float | None = None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Estimate:
        passes = tuple(value for value in values if value is not None)
        if len(passes) < 2 or not fmean(passes):
            return cls(passes, fmean(passes) if passes else None)
        mean, spread = fmean(passes), stdev(passes)
        return cls(
            passes, mean, t_quantile(0.975, len(passes) - 1) * spread / math.sqrt(len(passes)), 100 * spread / mean
        )

    @property
    def grade(self) -> str:
        cv = self.cv_percent
        return "ungraded" if cv is None else next(grade for bound, grade in GRADES if cv < bound)


def ratio_interval(top: Estimate, bottom: Estimate) -> tuple[float, float] | None:
    """Welch's 95% interval for the ratio of two means, taken on the logarithms."""
    if min(len(top.passes), len(bottom.passes)) < 2 or not top.mean or not bottom.mean:
        return None
    parts = [
        (stdev(map(math.log, each.passes)) ** 2 / len(each.passes), len(each.passes) - 1) for each in (top, bottom)
    ]
    variance = sum(part for part, freedom in parts)
    freedom = variance**2 / sum(part**2 / freedom for part, freedom in parts) if variance else 1
    margin = math.exp(t_quantile(0.975, freedom) * math.sqrt(variance))
    return top.mean / bottom.mean / margin, top.mean / bottom.mean * margin


def paired_ratio_interval(top: Estimate, bottom: Estimate) -> tuple[float, float] | None:
    """The same where each pass sent both sides the same requests, so that what differs between passes cancels."""
    if len(top.passes) != len(bottom.passes) or len(top.passes) < 2 or not top.mean or not bottom.mean:
        return None
    spread = stdev(math.log(a / b) for a, b in zip(top.passes, bottom.passes, strict=True))
    margin = math.exp(t_quantile(0.975, len(top.passes) - 1) * spread / math.sqrt(len(top.passes)))
    return top.mean / bottom.mean / margin, top.mean / bottom.mean * margin
