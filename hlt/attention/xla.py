"""Blockwise attention in plain XLA, for any platform. Only blocks that the mask leaves alive are visited.

Letters: r rows, h key-value heads, g query heads to each, n query blocks, q queries in a block,
m = g * q, b key blocks, k keys in a block, d head size, c rank of the bias.
"""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from jax import lax

from hlt.attention import blocks
from hlt.attention.inputs import SpanBias, TreeMask

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# The queries and keys in a block. A CPU's is small, to stay in the cache and skip more of the mask, but XLA spreads
# only larger ones over cores. An accelerator's is large, because each turn of a loop is slow there.
_CPU_BLOCK, _ACCELERATOR_BLOCK = (64 * min(_CORES, 4), 128), (512, 2048)
# With this many queries, a CPU gains from giving each key block only the queries that see it.
_DECODING_BATCHES = range(8, 65)


class _Queries(NamedTuple):
    """Query blocks, stacked for a scan."""

    q: jax.Array  # [n, r, h, m, d]
    slot: jax.Array  # [n, q]
    branch: jax.Array  # [n, r, q]
    gate: jax.Array | None  # [n, r, q, c]
    order: jax.Array  # [n, key blocks]: the live ones first
    visits: jax.Array  # [n]: how many are live


class _Keys:
    """One block of keys, read in place. The last block overlaps its neighbour rather than pad the cache."""

    def __init__(self, index: jax.Array, size: int, keys: int):
        self.size = size
        self.start = jnp.minimum(index * size, keys - size)
        self.slot = self.start + jnp.arange(size)
        self.fresh = self.slot >= index * size

    def read(self, x: jax.Array, axis: int) -> jax.Array:
        return lax.dynamic_slice_in_dim(x, self.start, self.size, axis, allow_negative_indices=False)

    def add(self, total: jax.Array, part: jax.Array, axis: int) -> jax.Array:
        part += self.read(total, axis)
        return lax.dynamic_update_slice_in_dim(total, part, self.start, axis, allow_negative_indices=False)


def _dot(spec: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """In the precision of `a`. A CPU's cache is float32 even where its queries are bfloat16."""
    return jnp.einsum(spec, a, b.astype(a.dtype), preferred_element_type=jnp.float32)


def _zeros(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), tree)


@dataclasses.dataclass(frozen=True)
class _Tiling:
    """One attention problem, cut into blocks."""

    q: jax.Array
    k: jax.Array
    v: jax.Array
    mask: TreeMask
    bias: SpanBias | None
    scale: float
    block_q: int
    block_k: int
    on_cpu: bool

    def live(self) -> jax.Array:
        return blocks.live_blocks(self.mask, self.block_q, self.block_k).any(0)

    def fold(self, x: jax.Array) -> jax.Array:
        """Splits queries into blocks, and makes the heads that share keys the rows of one product."""
        x = blocks.pad_to(x, self.block_q, 2)
        return einops.rearrange(x, "r (h g) (n q) ... -> n r h (g q) ...", h=self.k.shape[1], q=self.block_q)

    def unfold(self, x: jax.Array) -> jax.Array:
        x = einops.rearrange(x, "n r h (g q) ... -> r (h g) (n q) ...", q=self.block_q)
        return x[:, :, : self.q.shape[2]]

    def queries(self, live: jax.Array) -> _Queries:
        def split(x: jax.Array, padding: int) -> jax.Array:
            x = blocks.pad_to(x, self.block_q, 1, padding)
            return einops.rearrange(x, "r (n q) ... -> n r q ...", q=self.block_q)

        slot = self.mask.offset + jnp.arange(len(live) * self.block_q).reshape(-1, self.block_q)
        gate = None if self.bias is None else split(self.bias.gate, 0)
        return _Queries(
            self.fold(self.q), slot, split(self.mask.branch, -1), gate, *blocks.visiting_order(live)
        )

    def logits(self, block: _Queries, step: jax.Array) -> tuple[jax.Array, _Keys]:
        """[r, h, m, k] float32 against the block's `step`th live key block, with hidden keys at MASKED."""
        keys = _Keys(block.order[step], self.block_k, self.k.shape[2])
        first, end = keys.read(self.mask.first, 1)[:, None], keys.read(self.mask.end, 1)[:, None]
        visible = (first <= block.branch[:, :, None]) & (block.branch[:, :, None] < end)
        visible &= keys.fresh & (keys.slot <= block.slot[:, None])
        logits = _dot("rhmd,rhkd->rhmk", block.q, keys.read(self.k, 2)) * self.scale
        logits = einops.rearrange(logits, "r h (g q) k -> r h g q k", q=self.block_q)
        if self.bias is not None:
            span = keys.read(self.bias.span, 1)
            logits += jnp.einsum("rqc,rkc->rqk", block.gate, span, precision="highest")[:, None, None]
        logits = jnp.where(visible[:, None, None], logits, blocks.MASKED)
        return einops.rearrange(logits, "r h g q k -> r h (g q) k"), keys

    def accumulate(self, live: jax.Array, start: Any = None) -> Any:
        """The online softmax over the `live` blocks, continued from `start`.

        Returns the weighted values [r, heads, queries, d], the peak logit and the total weight.
        """

        def query_block(inputs: Any) -> Any:
            block, state = inputs

            def visit(step: jax.Array, state: Any) -> Any:
                out, peak, total = state
                logits, keys = self.logits(block, step)
                new_peak = jnp.maximum(peak, logits.max(-1))
                weights = jnp.exp(logits - new_peak[..., None])
                decay = jnp.exp(peak - new_peak)
                part = _dot("rhmk,rhkd->rhmd", weights.astype(self.q.dtype), keys.read(self.v, 2))
                return out * decay[..., None] + part, new_peak, total * decay + weights.sum(-1)

            out, total = _zeros((block.q, block.q[..., 0]))
            return lax.fori_loop(0, block.visits, visit, state or (out, total + blocks.LOWEST_PEAK, total))

        state = lax.map(query_block, (self.queries(live), jax.tree.map(self.fold, start)))
        return jax.tree.map(self.unfold, state)

    def accumulate_private(self, live: jax.Array, most: int) -> Any:
        """As `accumulate`, for key blocks that at most `most` queries see. `live` is [queries, key blocks].

        All blocks go through one product, each with its own queries (w), and the cache is read in place.
        """
        order, count = blocks.visiting_order(live.T)
        viewers, seen = order[:, :most], jnp.arange(most) < count[:, None]  # [b, w]
        k, v = (einops.rearrange(x, "r h (b k) d -> r h b k d", k=self.block_k) for x in (self.k, self.v))
        q = einops.rearrange(self.q[:, :, viewers], "r (h g) b w d -> r h b (g w) d", h=k.shape[1])
        first, end, slot = (
            einops.rearrange(x, "r (b k) -> r b 1 k", k=self.block_k)
            for x in (self.mask.first, self.mask.end, jnp.arange(self.k.shape[2])[None])
        )
        branch = jnp.where(seen, self.mask.branch[:, viewers], -1)[..., None]
        visible = (first <= branch) & (branch < end) & (slot <= self.mask.offset + viewers[..., None])
        logits = (
            einops.rearrange(_dot("rhbmd,rhbkd->rhbmk", q, k), "r h b (g w) k -> r h b g w k", w=most)
            * self.scale
        )
        if self.bias is not None:
            span = einops.rearrange(self.bias.span, "r (b k) c -> r b k c", k=self.block_k)
            logits += jnp.einsum("rbwc,rbkc->rbwk", self.bias.gate[:, viewers], span)[:, None, :, None]
        logits = jnp.where(visible[:, None, :, None], logits, blocks.MASKED)
        peak = jnp.maximum(logits.max(-1), blocks.LOWEST_PEAK)
        weights = jnp.exp(logits - peak[..., None])
        out = _dot("rhbmk,rhbkd->rhbmd", weights.reshape(*q.shape[:-1], -1).astype(v.dtype), v)

        # Each query's parts are brought to its highest peak, and summed.
        out = einops.rearrange(out, "r h b (g w) d -> r (h g) (b w) d", w=most)
        peak, total = (einops.rearrange(x, "r h b g w -> r (h g) 1 (b w)") for x in (peak, weights.sum(-1)))
        peak = jnp.where(viewers.ravel() == jnp.arange(len(live))[:, None], peak, blocks.MASKED)
        highest = jnp.maximum(peak.max(-1), blocks.LOWEST_PEAK)
        share = jnp.exp(peak - highest[..., None])  # [r, heads, queries, b w]
        return share @ out, highest, (share * total).sum(-1)


def _forward(tiling: _Tiling) -> tuple[jax.Array, jax.Array]:
    queries = tiling.q.shape[2]
    if tiling.on_cpu and queries in _DECODING_BATCHES and tiling.k.shape[2] % tiling.block_k == 0:
        # Most of a decoding cache is private to a few branches. Only the rest is visited by all queries.
        live = blocks.live_blocks(tiling.mask, 1, tiling.block_k).any(0)
        shared = live.sum(0, keepdims=True) > queries // 4
        out, peak, total = tiling.accumulate(shared, tiling.accumulate_private(live & ~shared, queries // 4))
    else:
        out, peak, total = tiling.accumulate(tiling.live())
    total = jnp.where(total == 0, 1, total)
    return (out / total[..., None]).astype(tiling.q.dtype), peak + jnp.log(total)


def _backward(tiling: _Tiling, *per_query: jax.Array) -> tuple[Any, ...]:
    k, v = tiling.k, tiling.v

    def query_block(d_cache: Any, inputs: Any) -> Any:
        block, lse, d_out, delta = inputs
        # XLA's fast CPU products cannot transpose their left operand, so dk and dv are built transposed.
        q_t, d_out_t = block.q.mT, d_out.mT

        def visit(step: jax.Array, state: Any) -> Any:
            (dk_t, dv_t), dq = state
            logits, keys = tiling.logits(block, step)
            weights = jnp.exp(logits - lse[..., None])
            d_logits = weights * (_dot("rhmd,rhkd->rhmk", d_out, keys.read(v, 2)) - delta[..., None])
            d_logits = d_logits.astype(block.q.dtype)
            dq += _dot("rhmk,rhkd->rhmd", d_logits, keys.read(k, 2))
            dk_t = keys.add(dk_t, _dot("rhdm,rhmk->rhdk", q_t, d_logits), 3)
            dv_t = keys.add(dv_t, _dot("rhdm,rhmk->rhdk", d_out_t, weights), 3)
            return (dk_t, dv_t), dq

        return lax.fori_loop(0, block.visits, visit, (d_cache, _zeros(block.q)))

    inputs = tiling.queries(tiling.live()), *map(tiling.fold, per_query)
    (dk_t, dv_t), dq = lax.scan(query_block, _zeros((k.mT, v.mT)), inputs)
    return tiling.unfold(dq) * tiling.scale, dk_t.mT * tiling.scale, dv_t.mT


def _tiled(one_pass: Callable[..., Any]) -> Callable[..., Any]:
    """Runs a pass with the block sizes that suit the platform it is compiled for."""

    def run(
        q: jax.Array, k: jax.Array, v: jax.Array, mask: TreeMask, bias: Any, scale: float, *rest: Any
    ) -> Any:
        def on(on_cpu: bool) -> Any:
            block_q, block_k = _CPU_BLOCK if on_cpu else _ACCELERATOR_BLOCK
            # For a few queries, converting the cache to their precision would cost more than it saves.
            own = q.astype(k.dtype) if q.shape[2] < _DECODING_BATCHES.stop else q
            sizes = min(block_q, q.shape[2]), min(block_k, k.shape[2])
            tiling = _Tiling(own, k, v, mask, bias, scale, *sizes, on_cpu)
            return one_pass(tiling, *rest)

        return lax.platform_dependent(cpu=lambda: on(True), default=lambda: on(False))

    return run


attend = blocks.differentiable(_tiled(_forward), _tiled(_backward))
