"""What a measured throughput costs."""

from __future__ import annotations

from math import floor

_MOST_SERVERS = 10_000


def per_million_tokens(price_per_hour: float, tokens_per_s: float) -> float:
    return price_per_hour / (tokens_per_s * 3600) * 1e6


def gpu_break_even(price: float, tokens_per_s: float, gpu_price: float, gpu_tokens_per_s: float) -> float | None:
    """The least demand, in tokens a second, past which whole GPU servers first cost less than whole CPU servers."""
    for full in range(_MOST_SERVERS):  # the GPU can only pull ahead just as one more CPU server is needed
        demand = full * tokens_per_s
        if (floor(demand / gpu_tokens_per_s) + 1) * gpu_price < (full + 1) * price:
            return demand
    return None
