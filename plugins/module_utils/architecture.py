"""What a model's config.json says about the memory that each request holds, and that each step reads."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import Refusal

# Context lengths that Transformers supplies when the file leaves them out.
_DEFAULT_CONTEXT = {"falcon": 2048, "gemma3_text": 131072}
_DECODER = re.compile(r"For(CausalLM|ConditionalGeneration)$|LMHeadModel$")
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "attention"}
# Keys that announce recurrent layers, and keys that announce a cache that the formula does not describe.
_RECURRENT_KEY = re.compile(r"mamba|^ssm_|^linear_(attn|conv|key|num|value)|^conv_L|state_size|^attn_type_list|^lru_")
_IRREGULAR_KEYS = (
    *("block_configs", "cross_attention_layers", "global_head_dim", "index_head_dim", "is_encoder_decoder"),
    *("num_key_value_heads_per_layer", "num_kv_shared_layers", "swa_num_key_value_heads"),
)
_STATE_BYTES = 4  # recurrent state is kept in float32


@dataclass(frozen=True)
class Architecture:
    attention_layers: int
    attention_heads: int
    kv_heads: int
    head_size: int
    latent: bool  # multi-head latent attention: one vector for each token and layer, in place of K and V
    context_tokens: int | None
    recurrent_layers: int = 0
    state_bytes: int = 0  # of one recurrent layer, for one request


@dataclass(frozen=True)
class Parameters:
    """Counted from the config, to say which share of the weights a step of decoding reads."""

    embedding: int  # in one table
    tied: bool  # the same table gives the output, and so is read whole
    dense: int
    experts: int
    active_share: float  # of the experts, for one token
    complete: bool  # there is no kind of layer that the count leaves out

    @property
    def total(self) -> int:
        return self.embedding * (1 if self.tied else 2) + self.dense + self.experts


def text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    return config.get("text_config") or config.get("llm_config") or config


def parameters(config: Mapping[str, Any]) -> Parameters:
    text, shape = text_config(config), describe(config)
    width = _first(text, "hidden_size", "n_embd", "d_model") or 0
    inner = _first(text, "intermediate_size", "n_inner") or 4 * width
    layers = shape.attention_layers + shape.recurrent_layers
    count = _first(text, "num_local_experts", "n_routed_experts", "num_experts") or 0
    pattern = text.get("hybrid_override_pattern")
    routed = (pattern.count("E") if pattern else layers - text.get("first_k_dense_replace", 0)) if count else 0
    expert = text.get("moe_intermediate_size", inner)
    shared = _first(text, "shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")
    shared = shared or expert * (text.get("n_shared_experts") or 0)
    matrices = 2 if pattern else 3  # most feed-forward blocks have a gate
    heads = 2 * width if shape.latent else (shape.attention_heads + shape.kv_heads) * shape.head_size
    plain = (pattern.count("-") if pattern else layers - routed) * inner
    vocabulary = text.get("vocab_size") or 0
    return Parameters(
        embedding=vocabulary * width,
        tied=text.get("tie_word_embeddings", config.get("tie_word_embeddings", True)),
        dense=width * (2 * layers * heads + matrices * (plain + routed * shared)),
        experts=width * matrices * routed * count * expert,
        active_share=(_first(text, "num_experts_per_tok", "experts_per_token") or count) / count if count else 1,
        complete=bool(width and vocabulary) and not shape.latent and not shape.recurrent_layers,
    )


def describe(config: Mapping[str, Any]) -> Architecture:
    text = text_config(config)
    _refuse_unknown(config, text)
    heads = _count(text, "num_attention_heads", "n_head", "n_heads")
    attention_layers, recurrent_layers, state_bytes = _layers(text)
    latent = bool(text.get("kv_lora_rank"))
    head_size = _count(text, "kv_lora_rank") + _count(text, "qk_rope_head_dim") if latent else _head_size(text, heads)
    context = _first(text, "max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
    return Architecture(
        attention_layers=attention_layers,
        attention_heads=heads,
        kv_heads=1 if latent else _kv_heads(text, heads),
        head_size=head_size,
        latent=latent,
        context_tokens=_stretched(text, context) if context else _DEFAULT_CONTEXT.get(text.get("model_type", "")),
        recurrent_layers=recurrent_layers,
        state_bytes=state_bytes,
    )


def _cannot_size(config: Mapping[str, Any], reason: str) -> Refusal:
    return Refusal(f"Cannot size the KV cache of model type {config.get('model_type', 'unknown')!r}: {reason}.")


def _first(config: Mapping[str, Any], *keys: str) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), None)


def _count(config: Mapping[str, Any], *keys: str) -> int:
    value = _first(config, *keys)
    if not isinstance(value, int) or value < 1:
        raise _cannot_size(config, f"{keys[0]} must be one positive whole number, and is {value!r}")
    return value


def _refuse_unknown(config: Mapping[str, Any], text: Mapping[str, Any]) -> None:
    names = text.get("architectures") or config.get("architectures")
    if names and not any(_DECODER.search(name) for name in names):
        raise _cannot_size(text, f"{names[0]} is not a decoder that generates text")
    for key in _IRREGULAR_KEYS:
        if text.get(key) or config.get(key):
            raise _cannot_size(text, f"{key} marks a cache that the formula does not describe")


def _layers(config: Mapping[str, Any]) -> tuple[int, int, int]:
    """Attention layers, recurrent layers, and the bytes of state in one recurrent layer."""
    if pattern := config.get("hybrid_override_pattern"):
        if set(pattern) - set("M*E-") or "*" not in pattern:
            raise _cannot_size(config, f"hybrid_override_pattern {pattern!r} is not understood")
        return pattern.count("*"), pattern.count("M"), _mamba_state_bytes(config)
    layers = _count(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers")
    kinds = config.get("layer_types") or config.get("layers_block_type") or config.get("block_types") or []
    if "linear_num_value_heads" in config:
        attention = kinds.count("full_attention") or layers // _count(config, "full_attention_interval")
        return attention, layers - attention, _delta_net_state_bytes(config)
    if unknown := sorted(set(kinds) - _ATTENTION_LAYERS) or sorted(filter(_RECURRENT_KEY.search, config)):
        raise _cannot_size(config, f"{unknown[0]} marks layers whose state is not known here")
    return layers, 0, 0


def _mamba_state_bytes(config: Mapping[str, Any]) -> int:
    width = _count(config, "mamba_num_heads") * _count(config, "mamba_head_dim")
    state = _count(config, "ssm_state_size")
    convolution = (width + 2 * _count(config, "n_groups") * state) * (_count(config, "conv_kernel") - 1)
    return (width * state + convolution) * _STATE_BYTES


def _delta_net_state_bytes(config: Mapping[str, Any]) -> int:
    key_size = _count(config, "linear_key_head_dim")
    keys = _count(config, "linear_num_key_heads") * key_size
    values = _count(config, "linear_num_value_heads") * _count(config, "linear_value_head_dim")
    convolution = (2 * keys + values) * (_count(config, "linear_conv_kernel_dim") - 1)
    return (values * key_size + convolution) * _STATE_BYTES


def _kv_heads(config: Mapping[str, Any], heads: int) -> int:
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        return 1
    flat = {**(config.get("attn_config") or {}), **config}
    keys = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num")
    return heads if _first(flat, *keys) is None else _count(flat, *keys)


def _head_size(config: Mapping[str, Any], heads: int) -> int:
    keys = ("head_dim", "attention_head_dim", "kv_channels")
    size = _count(config, *keys) if _first(config, *keys) else None
    if size is None and config.get("model_type", "").startswith("gemma"):
        raise _cannot_size(config, "head_dim is missing, and in this family it is not hidden_size over the heads")
    size = size or _count(config, "hidden_size", "n_embd", "d_model") // heads
    if config.get("v_head_dim") not in (None, size):
        raise _cannot_size(config, "its keys and values differ in size")
    return size


def _stretched(config: Mapping[str, Any], positions: int) -> int:
    """YaRN extends the context past what some files give as max_position_embeddings."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if _first(rope, "rope_type", "type") != "yarn":
        return positions
    return int(rope.get("original_max_position_embeddings", positions) * rope.get("factor", 1))
