"""cuDNN's fused attention, for NVIDIA GPUs. A call that it cannot take goes to XLA.

cuDNN takes any other mask than the causal one, and any bias, only as a dense array. Ours have low rank, so
they travel as extra query and key channels, whose products add to the logits.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

from hlt import console
from hlt.attention import blocks, xla
from hlt.attention.inputs import SpanBias, TreeMask

_HIDDEN = -(2.0**20)  # added to the logits of other branches: far below any real one, yet precise in float32


def _extra_channels(mask: TreeMask, bias: SpanBias | None, scale: float) -> tuple[jax.Array, jax.Array]:
    """[rows, queries, channels] and [rows, keys, channels], whose product times `scale` is mask plus bias."""
    query_on, key_on = blocks.membership(mask)
    for_queries, for_keys = [query_on.astype(jnp.float32)], [jnp.where(key_on, 0, _HIDDEN / scale)]
    if bias is not None:
        # Two bfloat16 channels carry 16 bits of each gate; one would round it by up to 0.4%.
        gate, span = lax.stop_gradient((bias.gate / scale, bias.span))
        coarse = lax.reduce_precision(gate, exponent_bits=8, mantissa_bits=7)
        for_queries += [coarse, gate - coarse]
        for_keys += [span, span]
    return jnp.concatenate(for_queries, -1), jnp.concatenate(for_keys, -1)


def _widen(x: jax.Array, extra: jax.Array) -> jax.Array:
    """[rows, heads, length, dim] to cuDNN's [rows, length, heads, width], with `extra` on every head."""
    extra = jnp.broadcast_to(extra[:, None].astype(x.dtype), (*x.shape[:3], extra.shape[-1]))
    return blocks.pad_to(jnp.concatenate([x, extra], -1), 8, 3).swapaxes(1, 2)


def _compute_capability() -> str:
    return str(jax.local_devices()[0].compute_capability)


def _is_worth_it(queries: int, keys: int) -> bool:
    """cuDNN computes a query for every key, so a few queries after a long prompt would pay for all of it."""
    return queries >= max(128, keys / 16)


def _obstacle(q: jax.Array, extra: int) -> str:
    """Why cuDNN cannot take these queries with `extra` more channels. Empty if it can."""
    major = _compute_capability().partition(".")[0]  # Other makers' GPUs have a name here.
    if not major.isdigit() or int(major) < 8:
        return "needs an NVIDIA GPU from Ampere on"
    if q.dtype != jnp.bfloat16:
        return "needs bfloat16"
    widest = 256 if major == "9" else 128  # Only Hopper has kernels with gradients for wider heads.
    if q.shape[-1] + extra > widest:
        return f"allows {widest} channels on this GPU, and a head with its mask and bias needs more"
    return ""


def attend(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: TreeMask,
    bias: SpanBias | None,
    scale: float,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    """With `implementation` xla, JAX's dense stand-in for cuDNN gets the same call, which a CPU can check."""
    (rows, _, queries, dim), keys = q.shape, k.shape[2]
    if implementation == "cudnn" and not _is_worth_it(queries, keys):
        return xla.attend(q, k, v, mask, bias, scale)
    query_extra, key_extra = _extra_channels(mask, bias, scale)
    if implementation == "cudnn" and (obstacle := _obstacle(q, query_extra.shape[-1])):
        console.log_once(f"Attention falls back to xla: cuDNN {obstacle}.")
        return xla.attend(q, k, v, mask, bias, scale)
    q, k, v = _widen(q, query_extra), _widen(k, key_extra), _widen(v, jnp.zeros_like(key_extra))

    lengths = None
    if queries < keys:
        # cuDNN's causal mask has no offset, so each query moves to the slot of its own key.
        q = lax.dynamic_update_slice_in_dim(jnp.zeros((rows, keys, *q.shape[2:]), q.dtype), q, mask.offset, 1)
        lengths = jnp.full(rows, mask.offset + queries, jnp.int32)
        # cuDNN skips the slots beyond `lengths`, and does not promise to write their gradients.
        filled = (jnp.arange(keys) < lengths[0])[:, None, None]
        k, v = jnp.where(filled, k, 0), jnp.where(filled, v, 0)
    out = jax.nn.dot_product_attention(
        q,
        k,
        v,
        scale=scale,
        is_causal=True,
        query_seq_lengths=lengths,
        key_value_seq_lengths=lengths,
        implementation=implementation,
    )
    out = lax.dynamic_slice_in_dim(out[..., :dim], mask.offset, queries, 1).swapaxes(1, 2)
    return jnp.where(mask.branch[:, None, :, None] >= 0, out, 0)
