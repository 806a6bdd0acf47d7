"""What a measured throughput costs."""

from __future__ import annotations

from math import ceil, floor

_LEAST_SAVING = 0.001


def per_million_tokens(price_per_hour: float, tokens_per_s: float) -> float:
    return price_per_hour / (tokens_per_s * 3600) * 1e6


def gpu_break_even(price: float, tokens_per_s: float, gpu_price: float, gpu_tokens_per_s: float) -> float | None:
    """The demand, in tokens a second, past which whole GPU servers always cost less than whole CPU servers.

    There is none unless they cost less for each token.
    """
    saving = 1 - (gpu_price / gpu_tokens_per_s) / (price / tokens_per_s)
    if saving < _LEAST_SAVING:
        return None
    # What the price of n GPU servers buys in CPU servers. It counts if n - 1 GPU servers could not serve as much.
    bought = {n: floor(n * gpu_price / price) * tokens_per_s for n in range(1, ceil(1 / saving) + 1)}
    return max((demand for n, demand in bought.items() if demand > (n - 1) * gpu_tokens_per_s), default=0)
