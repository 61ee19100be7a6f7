"""Flash attention for TPUs, with the tree mask and the span bias computed inside the kernel.

The grid is (key-value head, step), and each step is one live block, read from a list that is prefetched to
scalar memory. A masked block therefore costs no product, no copy and no step. The query heads that share a
key-value head are handled in one step, so they share its keys, mask and bias.

Logits are held as [keys, queries]. A per-query number (peak, total, log-sum-exp) is then a row, which is
compact in memory, and the softmax reduces across sublanes, which is cheap.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from hlt.attention import blocks
from hlt.attention.inputs import SpanBias, TreeMask

_LANES = 128
_BLOCK = 512
_MOST_QUERY_ROWS = 2048  # over the heads of one step; bounds on-chip memory
_Ref = Any


class _Inputs(NamedTuple):
    """What every kernel reads. The shapes are those of one step's blocks."""

    q: _Ref  # [group, queries, dim]
    k: _Ref  # [keys, dim]
    v: _Ref  # [keys, dim]
    query_facts: _Ref  # [2 + rank, queries] float32: slot, branch, gates
    key_facts: _Ref  # [keys, 3 + rank] float32: slot, first, end, spans

    @property
    def heads(self) -> range:
        return range(self.q.shape[0])

    @property
    def rank(self) -> int:
        return self.query_facts.shape[0] - 2

    def span(self, r: int) -> jax.Array:
        return self.key_facts[:, 3 + r : 4 + r]

    def offsets(self) -> jax.Array:
        """[keys, queries]: what the bias and the mask add to every head's scaled logits."""
        slot, branch, *gates = (self.query_facts[i : i + 1, :] for i in range(2 + self.rank))
        key_slot, first, end = (self.key_facts[:, i : i + 1] for i in range(3))
        bias = sum((self.span(r) * gate for r, gate in enumerate(gates)), 0.0)
        return jnp.where((key_slot <= slot) & (first <= branch) & (branch < end), bias, blocks.MASKED)


def _dot(a: jax.Array, b: jax.Array, a_axis: int, b_axis: int) -> jax.Array:
    return lax.dot_general(a, b, (((a_axis,), (b_axis,)), ((), ())), preferred_element_type=jnp.float32)


def _forward_kernel(scale: float, first: Any, last: Any, x: _Inputs, *refs: _Ref) -> None:
    out, lse, weighted, peak, total = refs

    @pl.when(first)
    def _start() -> None:
        _clear(weighted, total)
        peak[...] = jnp.full_like(peak, blocks.LOWEST_PEAK)

    offsets, k, v = x.offsets(), x.k[...], x.v[...]
    for head in x.heads:
        logits = _dot(k, x.q[head], 1, 1) * scale + offsets
        new_peak = jnp.maximum(peak[head], logits.max(0, keepdims=True))
        weights = jnp.exp(logits - new_peak)
        decay = jnp.exp(peak[head] - new_peak)
        weighted[head] = weighted[head] * decay + _dot(v, weights.astype(v.dtype), 0, 0)
        total[head] = total[head] * decay + weights.sum(0, keepdims=True)
        peak[head] = new_peak

    @pl.when(last)
    def _finish() -> None:
        for head in x.heads:
            divisor = jnp.where(total[head] == 0, 1.0, total[head])
            out[head] = (weighted[head] / divisor).T.astype(out.dtype)
            lse[head] = peak[head] + jnp.log(divisor)


def _recompute(scale: float, x: _Inputs, lse: _Ref, d_out: _Ref, delta: _Ref) -> Any:
    """Yields each head, with its weights and the gradient of its logits, both [keys, queries]."""
    offsets, k, v = x.offsets(), x.k[...], x.v[...]
    for head in x.heads:
        weights = jnp.exp(_dot(k, x.q[head], 1, 1) * scale + offsets - lse[head])
        yield head, weights, weights * (_dot(v, d_out[head], 1, 1) - delta[head])


def _query_gradient_kernel(scale: float, first: Any, last: Any, x: _Inputs, *refs: _Ref) -> None:
    lse, d_out, delta, dq, dq_sum = refs
    pl.when(first)(lambda: _clear(dq_sum))

    for head, _, d_logits in _recompute(scale, x, lse, d_out, delta):
        dq_sum[head] += _dot(x.k[...], d_logits.astype(x.k.dtype), 0, 0)

    @pl.when(last)
    def _finish() -> None:
        for head in x.heads:
            dq[head] = (dq_sum[head] * scale).T.astype(dq.dtype)


def _key_gradient_kernel(scale: float, first: Any, last: Any, x: _Inputs, *refs: _Ref) -> None:
    lse, d_out, delta, dk, dv, dk_sum, dv_sum = refs
    pl.when(first)(lambda: _clear(dk_sum, dv_sum))

    for head, weights, d_logits in _recompute(scale, x, lse, d_out, delta):
        dk_sum[...] += _dot(d_logits.astype(x.q.dtype), x.q[head], 1, 0)
        dv_sum[...] += _dot(weights.astype(d_out.dtype), d_out[head], 1, 0)

    @pl.when(last)
    def _finish() -> None:
        dk[...] = (dk_sum[...] * scale).astype(dk.dtype)
        dv[...] = dv_sum[...].astype(dv.dtype)


def _clear(*refs: _Ref) -> None:
    for ref in refs:
        ref[...] = jnp.zeros_like(ref)


class _Grid:
    """One attention problem, padded to whole blocks, and the means to run a kernel over its live ones."""

    def __init__(self, q: jax.Array, k: jax.Array, v: jax.Array, mask: TreeMask, bias: SpanBias | None):
        (rows, heads, queries, self.dim), (_, self.kv_heads, keys, _) = q.shape, k.shape
        self.group = heads // self.kv_heads
        self.block_q = _block_size(queries, min(_BLOCK, _MOST_QUERY_ROWS // self.group))
        self.block_k = _block_size(keys, _BLOCK)
        self.live = blocks.live_blocks(mask, self.block_q, self.block_k)

        def facts(start: Any, columns: list[jax.Array], extra: list[jax.Array], block: int) -> jax.Array:
            slot = jnp.broadcast_to(start + jnp.arange(columns[0].shape[1]), columns[0].shape)
            table = jnp.concatenate([jnp.stack([slot, *columns], -1), *extra], -1, dtype=jnp.float32)
            return blocks.pad_to(table, block, 1, -1)  # -1 hides both a query and a key

        self.inputs = _Inputs(
            self.pad_queries(q),
            blocks.pad_to(k, self.block_k, 2),
            blocks.pad_to(v, self.block_k, 2),
            facts(mask.offset, [mask.branch], [bias.gate] if bias else [], self.block_q).mT,
            facts(0, [mask.first, mask.end], [bias.span] if bias else [], self.block_k),
        )
        self.per_query = jax.ShapeDtypeStruct((rows, heads, 1, self.inputs.q.shape[2]), jnp.float32)

    def pad_queries(self, x: jax.Array) -> jax.Array:
        return blocks.pad_to(x, self.block_q, 2)

    def run(
        self,
        kernel: Callable[..., None],
        scale: float,
        inputs: Sequence[tuple[str, jax.Array]],
        outputs: Sequence[tuple[str, Any]],
        scratch: Sequence[tuple[int, ...]],
        by_key: bool = False,
    ) -> Sequence[jax.Array]:
        """Calls `kernel(scale, first, last, common inputs, *inputs, *outputs, *scratch)` on each live block.

        Inputs and outputs come with the name of their layout. Steps that share a query block (or, `by_key`,
        a key block) are consecutive, and `first` and `last` mark the ends of each such run.
        """
        live = self.live.mT if by_key else self.live
        _, runs, run_length = live.shape
        live = live.at[..., 0].set(live[..., 0] | ~live.any(-1))  # an empty run must still write its zeros
        work, steps = blocks.visiting_order(live.ravel())

        def spec(layout: str, array: Any) -> pl.BlockSpec:
            def place(head: Any, step: Any, work: _Ref) -> Any:
                run, inner = lax.div(work[step], run_length), lax.rem(work[step], run_length)
                row, outer = lax.div(run, runs), lax.rem(run, runs)
                query, key = (inner, outer) if by_key else (outer, inner)
                return self._block(layout, array, row, head, query, key)[1]

            return pl.BlockSpec(self._block(layout, array, 0, 0, 0, 0)[0], place)

        def body(work: _Ref, *refs: _Ref) -> None:
            step, final = pl.program_id(1), pl.num_programs(1) - 1
            before, run, after = (lax.div(work[jnp.clip(step + i, 0, final)], run_length) for i in (-1, 0, 1))
            first, last = (step == 0) | (before != run), (step == final) | (after != run)
            kernel(scale, first, last, _Inputs(*refs[:5]), *refs[5:])

        inputs = [*zip(("q", "k", "k", "query_facts", "key_facts"), self.inputs, strict=True), *inputs]
        return pl.pallas_call(
            body,
            out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for _, x in outputs],
            grid_spec=pltpu.PrefetchScalarGridSpec(
                num_scalar_prefetch=1,
                grid=(self.kv_heads, steps),
                in_specs=[spec(*x) for x in inputs],
                out_specs=[spec(*x) for x in outputs],
                scratch_shapes=[pltpu.VMEM(shape, jnp.float32) for shape in scratch],
            ),
            compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
            name=kernel.__name__.strip("_"),
        )(work, *(x for _, x in inputs))

    def _block(self, layout: str, array: Any, row: Any, head: Any, query: Any, key: Any) -> Any:
        """The shape of one step's block of `array`, and its index."""
        return {
            "q": ((None, self.group, self.block_q, self.dim), (row, head, query, 0)),
            "k": ((None, None, self.block_k, self.dim), (row, head, key, 0)),
            "per_query": ((None, self.group, 1, self.block_q), (row, head, 0, query)),
            "query_facts": ((None, array.shape[-2], self.block_q), (row, 0, query)),
            "key_facts": ((None, self.block_k, array.shape[-1]), (row, key, 0)),
        }[layout]


def _block_size(length: int, most: int) -> int:
    return _LANES * min(pl.cdiv(length, _LANES), max(1, most // _LANES))


def _forward(
    q: jax.Array, k: jax.Array, v: jax.Array, mask: TreeMask, bias: SpanBias | None, scale: float
) -> tuple[jax.Array, jax.Array]:
    grid = _Grid(q, k, v, mask, bias)
    outputs = [("q", grid.inputs.q), ("per_query", grid.per_query)]
    scratch = [(grid.group, height, grid.block_q) for height in (grid.dim, 1, 1)]
    out, lse = grid.run(_forward_kernel, scale, [], outputs, scratch)
    return out[:, :, : q.shape[2]], lse[:, :, 0, : q.shape[2]]


def _backward(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: TreeMask,
    bias: SpanBias | None,
    scale: float,
    *per_query: jax.Array,
) -> tuple[Any, ...]:
    grid = _Grid(q, k, v, mask, bias)
    queries, keys = q.shape[2], k.shape[2]
    lse, d_out, delta = map(grid.pad_queries, per_query)
    inputs = [("per_query", lse[:, :, None]), ("q", d_out), ("per_query", delta[:, :, None])]
    run = functools.partial(grid.run, scale=scale, inputs=inputs)

    [dq] = run(
        _query_gradient_kernel, outputs=[("q", grid.inputs.q)], scratch=[(grid.group, grid.dim, grid.block_q)]
    )
    dk, dv = run(
        _key_gradient_kernel,
        outputs=[("k", grid.inputs.k), ("k", grid.inputs.v)],
        scratch=[(grid.block_k, grid.dim)] * 2,
        by_key=True,
    )
    return dq[:, :, :queries], dk[:, :, :keys], dv[:, :, :keys]


attend = blocks.differentiable(_forward, _backward)
