"""Measuring the winner afresh against the defaults. The search's own figures are those that luck favoured."""

from __future__ import annotations

from ..results.records import Confirmation
from ..results.stats import Estimate, paired_ratio_interval
from .trials import Candidate, Pass, Trials

LEAST_PAIRS = 2
USUAL_PAIRS = 3

Entry = tuple[Candidate, Pass]


def confirm(trials: Trials, defaults: Entry, winner: Entry, pairs: int) -> Confirmation:
    """In pairs whose order alternates, so that drift falls on both alike. A close result gets up to twice as many."""
    rates: list[tuple[float, float]] = []
    found, trials.reserve_s = _judged(rates), 0
    for repeat in range(1, 2 * pairs + 1):
        in_doubt = not found.confirmed and (found.ratio or 0) > 1
        out_of_time = trials.left_s() < defaults[1].again_s + winner[1].again_s
        if (len(rates) >= pairs and not in_doubt) or (out_of_time and (repeat > LEAST_PAIRS or trials.left_s() <= 0)):
            break
        order = (defaults, winner) if repeat % 2 else (winner, defaults)
        passes = {each: trials.run(each, repeat, near, confirming=True) for each, near in order}
        if not any(each.fault for each in passes.values()):
            rates.append((passes[defaults[0]].rate, passes[winner[0]].rate))
            found = _judged(rates)
    return found


def _judged(rates: list[tuple[float, float]]) -> Confirmation:
    before, after = ([pair[side] for pair in rates] for side in (0, 1))
    holds = len(rates) >= LEAST_PAIRS and all(after)
    if not holds or not any(before):  # a rate of 0 is a missed target, which leaves no ratio to take
        return Confirmation(before, after, None, None, holds)
    old, new = (Estimate.of(pair[side] for pair in rates if pair[0]) for side in (0, 1))
    interval = paired_ratio_interval(new, old)
    return Confirmation(
        before, after, sum(new.passes) / sum(old.passes), interval, interval is not None and interval[0] > 1
    )
