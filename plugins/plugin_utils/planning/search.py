"""The capacity search: which level to measure next, from the levels measured so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...module_utils.errors import present
from ...module_utils.load import Load, Target
from ..results.records import PointRecord

_RESOLUTION = 0.03  # closer levels differ by less than a window can tell
_FIRST_JUMP, _LONGEST_JUMP = 4, 8  # times the last level
_BROKE = "errors or a crash"
_RATE_STEPS = 8  # a search over rates counts in eighths of one user's rate


@dataclass(frozen=True)
class Reading:
    """`strain` is the latency over its target, for the target that is nearest to being missed.

    Above 1, the level fails.
    """

    level: int
    strain: float
    least: float = 0  # the 95% interval of the strain
    most: float = math.inf
    cause: str = ""


def bracket(readings: Sequence[Reading]) -> tuple[Reading | None, Reading | None]:
    """The last level that passes and the first that fails."""
    failing = min((each for each in readings if each.strain > 1), key=lambda each: each.level, default=None)
    passing = (each for each in readings if each.strain <= 1 and (failing is None or each.level < failing.level))
    return max(passing, key=lambda each: each.level, default=None), failing


def next_level(readings: Sequence[Reading], ceiling: int) -> int | None:
    """Latency is nearly linear in the load, so this fits a line and jumps to where it crosses the target."""
    low, high = bracket(readings)
    if low is None:
        return high.level // 2 or None if high else None
    step = max(1, int(low.level * _RESOLUTION))
    if high is None:
        below = max((each for each in readings if each.level < low.level), key=lambda each: each.level, default=None)
        # One reading gives no slope. Latency grows no faster than the load, so the level over the strain is safe.
        guess = _crossing(below, low) if below else max(_FIRST_JUMP * low.level, low.level / low.strain)
        return (
            min(ceiling, int(max(low.level + step, min(guess, _LONGEST_JUMP * low.level))))
            if low.level < ceiling
            else None
        )
    if high.level - low.level <= step:
        return None
    # Where the line bends, jumps creep up on one side. Two in a row, and the gap is halved instead.
    creeping = len(readings) > 4 and len({each.strain > 1 for each in readings[-3:]}) == 1
    guess = (low.level + high.level) / 2 if creeping or math.isinf(high.strain) else _crossing(low, high)
    return max(low.level + step, min(int(guess), high.level - step))


def sure_levels(readings: Sequence[Reading]) -> tuple[float | None, float | None]:
    """The highest level that passes and the lowest that fails, at the worse end of each interval.

    Levels as close as the bracket's are seldom clear of the target themselves. The slope of the latency says how much
    further off one would be.
    """
    low, high = bracket(readings)
    lightest = min(readings, key=lambda each: each.level)
    ends = [each for each in (low, high) if each and each is not lightest and math.isfinite(each.strain)]
    # The gentler of the two, since a cliff between them says nothing of the levels around it.
    slope = min(((each.strain - lightest.strain) / (each.level - lightest.level) for each in ends), default=0)

    def levels_to_shed(strain: float) -> float:
        return 0 if strain <= 0 else math.ceil(strain / slope) if slope > 0 and math.isfinite(strain) else math.inf

    passing = [each.level - levels_to_shed(each.most - 1) for each in readings if low and each.level <= low.level]
    failing = [each.level + levels_to_shed(1 - each.least) for each in readings if each.strain > 1 and each.least]
    return max((each for each in passing if each > 0), default=None), min(filter(math.isfinite, failing), default=None)


def _crossing(first: Reading, second: Reading) -> float:
    slope = (second.strain - first.strain) / (second.level - first.level)
    return second.level + (1 - second.strain) / slope if slope > 0 else math.inf


@dataclass(frozen=True)
class Search:
    """One search so far. Its first point is always one user, whose pace is the unit of a search over rates."""

    points: Sequence[PointRecord]
    by_rate: bool

    @property
    def spoiled(self) -> PointRecord | None:
        return next((point for point in self.points if point.faulty), None)

    @property
    def measured(self) -> dict[Reading, PointRecord]:
        """Where a level was measured twice, the later pass counts."""
        latest = {point.load: point for point in sorted(self.points, key=lambda point: point.repeat)}
        searched = (point for load, point in latest.items() if (load.rate_per_s is not None) == self.by_rate)
        return {self.reading(point): point for point in searched}

    @property
    def readings(self) -> list[Reading]:
        return list(self.measured)

    def next_step(self) -> tuple[Load, int] | None:
        """The load and its pass. An error or a crash may be chance, so a search repeats one before it ends on it."""
        repeat = max(point.repeat for point in self.points)
        if load := self.next_load():
            return load, repeat
        if self.spoiled or not self.points[0].load.targets:
            return None
        failing = bracket(self.readings)[1]
        doubtful = failing and failing.cause == _BROKE and not failing.least
        return (self.measured[failing].load, repeat + 1) if failing and doubtful else None

    def next_load(self) -> Load | None:
        first = self.points[0].load
        if self.spoiled or not first.targets or not first.ceiling or self.reading(self.points[0]).strain > 1:
            return None
        if not self.by_rate:
            level = next_level(self.readings, first.ceiling)
            return replace(first, concurrency=level) if level else None
        level = next_level(self.readings, first.ceiling * _RATE_STEPS) if self.readings else _RATE_STEPS
        return replace(first, concurrency=None, rate_per_s=self.in_own_units(level)) if level else None

    def in_own_units(self, level: float) -> float:
        """Users, or requests a second."""
        return float(f"{level * self._rate_unit:.5g}") if self.by_rate else level

    def reading(self, point: PointRecord) -> Reading:
        level = point.load.concurrency or round((point.load.rate_per_s or 0) / self._rate_unit)
        if point.abandoned and (point.client is None or point.client.errors or not point.client.output_tokens_per_s):
            again = sum(each.load == point.load for each in self.points) > 1
            return Reading(level, math.inf, math.inf if again else 0, cause=_BROKE)
        readings = [_against(point, target, level) for target in point.load.targets]
        worst = max(readings, key=lambda each: each.strain)
        if worst.strain <= 1 and (point.abandoned or self._is_queueing(point)):
            return Reading(level, math.inf, math.inf, cause="requests queueing at the server")
        return replace(worst, least=max(each.least for each in readings), most=max(each.most for each in readings))

    @property
    def _rate_unit(self) -> float:
        alone = self.points[0].client
        return 1 / (alone.e2e_s.mean or 1) / _RATE_STEPS if alone else 1

    def _is_queueing(self, point: PointRecord) -> bool:
        """A server that makes extra users wait keeps its time per token flat, and would seem to have no limit."""
        alone, client = self.points[0].client, point.client
        bounded = any(target.metric in ("ttft_ms", "e2e_s") for target in point.load.targets)
        if not alone or not client or bounded or not point.load.stagger:  # in lockstep, prompts queue by design
            return False
        unloaded_ms, ttft_ms = alone.ttft_ms.mean or 0, client.ttft_ms.mean or 0
        return ttft_ms - 3 * unloaded_ms > max(5 * (client.itl_ms.mean or 0), 0.1 * 1000 * (client.e2e_s.mean or 0))


def _against(point: PointRecord, target: Target, level: int) -> Reading:
    client = present(point.client)
    metric = client.stand_in_for(target.metric) if point.abandoned else target.metric
    samples = getattr(client, metric)
    if not samples.count:
        return (
            Reading(level, 0)
            if point.abandoned
            else Reading(level, math.inf, cause=f"the {target}, which had no samples")
        )
    if target.percentile:
        # The ranks that bound a percentile, from the binomial distribution. Too few samples leave no upper bound.
        share = target.percentile / 100
        rank, spread = samples.count * share, 1.96 * math.sqrt(samples.count * share * (1 - share))
        values = [samples.ranked(rank), samples.ranked(rank - spread), samples.ranked(rank + spread)]
        values[2] = values[2] if rank + spread <= samples.count else math.inf
    else:
        margin = point.precision_percent.get(metric, math.inf) / 100
        values = [samples.mean, samples.mean * max(0, 1 - margin), samples.mean * (1 + margin)]
    strain, least, most = (value / target.limit for value in values)
    return Reading(level, strain, least, most, f"the {target}")
