"""How much worse a candidate predicts a text than the reference does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from ...module_utils.errors import Refusal
from ..results.records import Quality
from ..results.stats import Estimate

_LEAST_SCORED_SHARE = 0.9
_BATCHES = 16  # neighbouring tokens are alike, so the interval comes from long runs of them
_WORST_LOG = 50.0  # a broken model can give a token no chance at all

Scores = Sequence[float | None]


def compare(candidate: Scores, reference: Scores) -> Quality:
    """Perplexity, over the tokens that both scored.

    Pairing takes the text's own difficulty out of the interval.
    """
    pairs = [(a, b) for a, b in zip(candidate, reference, strict=False) if a is not None and b is not None]
    if len(candidate) != len(reference) or len(pairs) < max(_BATCHES, _LEAST_SCORED_SHARE * len(reference)):
        raise Refusal(f"It gave probabilities for only {len(pairs)} of the text's {len(reference)} tokens.")
    own, theirs = ([min(_WORST_LOG, -value) for value in side] for side in zip(*pairs, strict=True))
    losses = [a - b for a, b in zip(own, theirs, strict=True)]
    cuts = [len(losses) * index // _BATCHES for index in range(_BATCHES + 1)]
    margin = Estimate.of(fmean(losses[start:end]) for start, end in zip(cuts, cuts[1:], strict=False)).half_width or 0
    low, loss, high = (100 * math.expm1(fmean(losses) + side * margin) for side in (-1, 0, 1))
    return Quality(math.exp(fmean(own)), math.exp(fmean(theirs)), loss, (low, high), len(pairs))
