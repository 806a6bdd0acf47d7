"""The decode ceiling: every step reads the active weights and each stream's cache, and memory is only so fast."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils import architecture
from ...module_utils.client_track import ClientTrack
from ...module_utils.errors import present
from ...module_utils.kv_cache import DTYPE_BYTES
from ..engines.engine import Weights
from ..planning.plan import Deployment
from ..results.records import Ceiling

_UNQUANTISED_BYTES = 2


def of(
    deployment: Deployment, client: ClientTrack, bandwidth_gb_per_s: float, facts: Mapping[str, str]
) -> Ceiling | None:
    if not client.itl_ms.mean or not client.prompt_tokens_mean:
        return None
    servers = present(deployment.placement).servers
    streams = max(1, client.concurrency_mean)
    busy = min(len(servers), streams)
    sharers = max(busy, len({server.nodes for server in servers}))  # an idle node's bandwidth is of no use to another
    context = client.prompt_tokens_mean + (client.output_tokens_mean or 0) / 2
    cached = present(deployment.cache).bytes_per_token * attended_tokens(deployment.config, context)
    planned_bytes = DTYPE_BYTES[deployment.settings.dtype]
    cached *= float(facts.get("cache_value_bytes", planned_bytes)) / planned_bytes
    step = weight_bytes(deployment.config, present(deployment.weights), streams / busy) + streams / busy * cached
    most = bandwidth_gb_per_s * 1e9 / sharers / step * streams
    decoding = streams * 1000 / client.itl_ms.mean
    return Ceiling(bandwidth_gb_per_s, round(step), most, 100 * decoding / most)


def attended_tokens(config: Mapping[str, Any], context: float) -> float:
    """The mean over the layers, of which some may look only at a window."""
    text = architecture.text_config(config)
    kinds, every = text.get("layer_types") or [], text.get("sliding_window_pattern")
    window = text.get("sliding_window") if text.get("use_sliding_window", True) else None
    attention = [kind for kind in kinds if kind != "linear_attention"]
    sliding = attention.count("sliding_attention") / len(attention) if attention else 1 - 1 / every if every else 1
    return float(context - sliding * max(0, context - (window or context)))


def weight_bytes(config: Mapping[str, Any], weights: Weights, streams: float) -> float:
    """Those that one step reads: not the table of input embeddings, and only the experts that some stream chose."""
    counts = architecture.parameters(config)
    total, tables = counts.total, counts.total - counts.dense - counts.experts
    # Checkpoints that name their quantisation leave the tables alone, and MXFP4 everything but the experts.
    exact = tables + counts.dense * (weights.precision == "mxfp4") if weights.quantised and weights.has_config else 0
    size = weights.size_bytes
    if not weights.quantised and counts.complete:  # the files may also hold a vision tower, or a tied table twice
        size = min(size, total * DTYPE_BYTES.get(weights.precision, _UNQUANTISED_BYTES))
    each = max(0, size - exact * _UNQUANTISED_BYTES) / max(1, total - exact)
    unread = 0 if counts.tied else counts.embedding * (_UNQUANTISED_BYTES if exact else each)
    return float(size - unread - counts.experts * each * (1 - counts.active_share) ** streams)
