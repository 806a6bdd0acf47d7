"""The method's KV cache formula, with its working."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from .architecture import Architecture
from .errors import Refusal

GIB = 2**30
BLOCK_TOKENS = 128
HEADROOM = 1.25
DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}
TENSOR_PARALLEL_SIZES = (1, 2, 3, 4, 8)  # all that vLLM's shared-memory all-reduce is built for


@dataclass(frozen=True)
class CacheSize:
    bytes_per_token: int
    bytes_per_token_per_worker: int
    needed_gib: float
    gib_per_worker: int
    working: tuple[str, ...]


def sharding_problem(ranks: int, attention_heads: int | None, kv_heads: int | None = None) -> str | None:
    """Why a model cannot be split over this many ranks, if it cannot."""
    if ranks not in TENSOR_PARALLEL_SIZES:
        return f"a tensor-parallel size of {ranks} is not supported (only {', '.join(map(str, TENSOR_PARALLEL_SIZES))})"
    if attention_heads and attention_heads % ranks:
        return f"a tensor-parallel size of {ranks} does not divide the model's {attention_heads} attention heads"
    if kv_heads and kv_heads % ranks and ranks % kv_heads:
        return f"a tensor-parallel size of {ranks} cannot share out the model's {kv_heads} KV heads"
    return None


def size(model: Architecture, tokens: int, concurrency: int, ranks: int = 1, dtype: str = "bfloat16") -> CacheSize:
    if min(tokens, concurrency) < 1:
        raise Refusal(f"tokens ({tokens}) and concurrency ({concurrency}) must both be at least 1.")
    if problem := sharding_problem(ranks, model.attention_heads, model.kv_heads):
        raise Refusal(f"Cannot size the KV cache: {problem}.")
    value_bytes = DTYPE_BYTES[dtype]
    head_bytes = (1 if model.latent else 2) * model.head_size * value_bytes
    per_token = model.attention_layers * model.kv_heads * head_bytes
    worker_heads = max(1, model.kv_heads // ranks)  # ranks that outnumber the heads each keep a copy
    layer_bytes = worker_heads * head_bytes
    per_worker = model.attention_layers * layer_bytes
    vectors = f"{model.head_size} latent values"
    if not model.latent:
        vectors = f"2 (K and V) x {model.kv_heads} KV heads x {model.head_size} head size"
    working = [
        f"{model.attention_layers} attention layers x {vectors} x {value_bytes} bytes = {per_token:,} bytes a token"
    ]
    if ranks > 1:
        working.append(f"each of {ranks} workers holds {worker_heads} KV heads: {per_worker:,} bytes a token")

    # Attention and recurrent layers draw pages from one pool, so blocks grow until a page holds a layer's state.
    block = BLOCK_TOKENS * max(1, ceil(model.state_bytes / ranks / layer_bytes / BLOCK_TOKENS))
    blocks = ceil(tokens / block)
    working.append(f"{tokens:,} tokens a request fill {blocks} blocks of {block}")
    if state_blocks := ceil(model.recurrent_layers / model.attention_layers):
        working.append(f"the state of {model.recurrent_layers} recurrent layers fills {state_blocks} more")
    pool = concurrency * (blocks + state_blocks)
    # vLLM never hands out one of its blocks. The headroom covers that in all but the smallest pools.
    needed_gib = max(pool * HEADROOM, pool + 1) * block * per_worker / GIB
    working.append(
        f"{concurrency} requests x {(blocks + state_blocks) * block:,} tokens x {per_worker:,} bytes x {HEADROOM}"
        f" = {needed_gib:.2f} GiB, rounded up to {ceil(needed_gib)} GiB a worker"
    )
    return CacheSize(per_token, per_worker, needed_gib, ceil(needed_gib), tuple(working))
