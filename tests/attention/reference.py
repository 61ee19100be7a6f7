"""Dense attention and random trees of sequences, written without the code under test."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas import tpu as pltpu

from hlt.attention import SpanBias, TreeMask

# These programs run once, so optimising them would take longer than it saves.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def interpreted(backend):
    """Away from its own hardware, a Pallas kernel runs in interpret mode."""
    return pltpu.force_tpu_interpret_mode(jax.default_backend() != "tpu" or backend != "pallas")


def tree_mask(rng, rows, queries, keys, offset, branches=5):
    """Per row: a prefix shared by all branches, one shared by the first two, then a run for each.

    Padding falls between runs. The slots after the last query hold stale keys that only causality hides.
    """
    runs = [
        (0, branches),
        (0, 2),
        *((b, b + 1) for b in range(branches - 1)),
        (0, 0),
        (branches - 1, branches),
    ]
    first, end = np.zeros((rows, keys), np.int32), np.full((rows, keys), branches, np.int32)
    for row in range(rows):
        cuts = np.sort(rng.integers(0, offset + queries, len(runs) - 1))
        for (low, high), start, stop in zip(runs, [0, *cuts], [*cuts, offset + queries], strict=True):
            first[row, start:stop], end[row, start:stop] = low, high
    branch = np.where(first < end, first, -1)[:, offset : offset + queries]
    return TreeMask(jnp.asarray(branch), jnp.asarray(first), jnp.asarray(end), jnp.int32(offset), branches)


def problem(queries, keys, offset=0, dim=64, rows=2, heads=4, kv_heads=2, gate=1.0, dtype=np.float32):
    """q, k, v, mask, bias. `gate` scales the gates; None gives no bias."""
    rng = np.random.default_rng(0)
    q = rng.normal(size=(rows, heads, queries, dim)).astype(dtype)
    k, v = rng.normal(size=(2, rows, kv_heads, keys, dim)).astype(dtype)
    mask = tree_mask(rng, rows, queries, keys, offset)
    if gate is None:
        return q, k, v, mask, None
    gates = gate * rng.uniform(-3, 3, (rows, queries, 2)).astype(np.float32)
    return q, k, v, mask, SpanBias(gates, rng.choice(np.float32([-1, 0, 0, 1]), (rows, keys, 2)))


def visible(mask):
    """[rows, queries, keys] bool."""
    branch = mask.branch[:, :, None]
    causal = jnp.arange(mask.first.shape[1]) <= mask.offset + jnp.arange(branch.shape[1])[:, None]
    return causal & (mask.first[:, None] <= branch) & (branch < mask.end[:, None])


def dense(q, k, v, mask, *, scale, bias=None):
    k, v = (jnp.repeat(x.astype(jnp.float32), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    logits = scale * q.astype(jnp.float32) @ k.mT
    if bias is not None:
        logits += (bias.gate @ bias.span.mT)[:, None]
    return jax.nn.softmax(logits, where=visible(mask)[:, None]) @ v


def value_and_gradients(attention, q, k, v, mask, bias):
    """The output, and the gradients of a fixed random projection of it."""
    probe = np.random.default_rng(1).normal(size=q.shape).astype(np.float32)

    @quick_jit
    def run(q, k, v, mask, bias):
        def output(q, k, v):
            return attention(q, k, v, mask, scale=q.shape[-1] ** -0.5, bias=bias).astype(jnp.float32)

        out, pull_back = jax.vjp(output, q, k, v)
        return dict(zip(("out", "dq", "dk", "dv"), (out, *pull_back(probe)), strict=True))

    return run(q, k, v, mask, bias)
