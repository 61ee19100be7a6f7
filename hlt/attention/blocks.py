"""What the blockwise backends share: which blocks to visit, and the wiring of their two passes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from hlt.attention.inputs import TreeMask

MASKED = -1e30  # a hidden logit; finite, so that no gradient is NaN
LOWEST_PEAK = -1e29  # running maxima start above MASKED, so a hidden key always weighs exactly 0


def pad_to(x: jax.Array, multiple: int, axis: int, value: int = 0) -> jax.Array:
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return jnp.pad(x, widths, constant_values=value)


def membership(mask: TreeMask) -> tuple[jax.Array, jax.Array]:
    """The branches that each query and key is on: [rows, queries, branches] and [rows, keys, branches], bool."""
    branches = jnp.arange(mask.branches)
    return (
        mask.branch[..., None] == branches,
        (mask.first[..., None] <= branches) & (branches < mask.end[..., None]),
    )


def live_blocks(mask: TreeMask, block_q: int, block_k: int) -> jax.Array:
    """[rows, query blocks, key blocks] bool: the blocks in which some query may see some key.

    A block of queries stands for all branches from its lowest to its highest. In a packed tree that is exact.
    """
    branch = pad_to(mask.branch, block_q, 1, -1).reshape(len(mask.branch), -1, block_q, 1)
    lowest, highest = jnp.where(branch < 0, mask.branches, branch).min(2), branch.max(2)
    past = mask.offset + block_q * jnp.arange(1, branch.shape[1] + 1)[:, None]
    first, end = (pad_to(x, block_k, 1)[:, None] for x in (mask.first, mask.end))
    seen = (jnp.maximum(first, lowest) < jnp.minimum(end, highest + 1)) & (jnp.arange(end.shape[2]) < past)
    return seen.reshape(*seen.shape[:2], -1, block_k).any(-1)


def visiting_order(live: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The indices along the last axis of `live`, the live ones first, and how many those are."""
    return jnp.argsort(~live, axis=-1, stable=True).astype(jnp.int32), live.sum(-1, dtype=jnp.int32)


def differentiable(
    forward: Callable[..., tuple[jax.Array, jax.Array]], backward: Callable[..., tuple[Any, ...]]
) -> Callable[..., jax.Array]:
    """Joins two passes into `attend(q, k, v, mask, bias, scale)`, which keeps no weights between them.

    forward(q, k, v, mask, bias, scale) -> output, log-sum-exp [rows, heads, queries]
    backward(q, k, v, mask, bias, scale, lse, d_out, delta) -> dq, dk, dv

    `delta` [rows, heads, queries] is the softmax's correction term, the dot product of output and d_out.
    """

    @functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
    def attend(*args: Any) -> jax.Array:
        return forward(*args)[0].astype(args[0].dtype)

    def attend_and_keep(*args: Any) -> tuple[jax.Array, Any]:
        out, lse = (checkpoint_name(x, "attention") for x in forward(*args))
        return out.astype(args[0].dtype), (args[:5], out, lse)

    def gradients(scale: float, kept: Any, d_out: jax.Array) -> tuple[Any, ...]:
        (q, k, v, mask, bias), out, lse = kept
        delta = jnp.vecdot(out.astype(jnp.float32), d_out.astype(jnp.float32), precision="highest")
        dq, dk, dv = backward(q, k, v, mask, bias, scale, lse, d_out, delta)
        return dq.astype(q.dtype), dk.astype(k.dtype), dv.astype(v.dtype), None, None

    attend.defvjp(attend_and_keep, gradients)
    return attend
