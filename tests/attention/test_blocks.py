"""What the blockwise backends promise beyond right answers."""

import functools

import jax
import numpy as np
import pytest

from hlt.attention import TreeMask, attend, blocks, xla
from hlt.model.tree import pack
from tests.attention.reference import (
    dense,
    interpreted,
    problem,
    quick_jit,
    tree_mask,
    value_and_gradients,
    visible,
)


@pytest.mark.parametrize("seed", range(5))
def test_live_blocks_hold_every_visible_pair(seed):
    mask = tree_mask(np.random.default_rng(seed), rows=3, queries=45, keys=90, offset=7 * seed)
    pairs = np.pad(visible(mask), ((0, 0), (0, 3), (0, 6)))
    live = jax.jit(blocks.live_blocks, static_argnums=(1, 2))(mask, 4, 8)
    assert (live >= pairs.reshape(3, 12, 4, 12, 8).any((2, 4))).all()


def test_in_a_packed_tree_no_other_block_is_live():
    tree = pack(list(np.random.default_rng(0).integers(0, 2, (12, 20))))
    first, end = tree.first[None, :160], tree.end[None, :160]
    mask = TreeMask(first, first, end, np.int32(0), branches=12)
    live = jax.jit(blocks.live_blocks, static_argnums=(1, 2))(mask, 4, 8)
    np.testing.assert_array_equal(live, visible(mask).reshape(1, 40, 4, 20, 8).any((2, 4)))


@pytest.mark.parametrize("backend", ["xla", "pallas"])
def test_masked_blocks_are_never_read(backend):
    q, k, v, mask, bias = problem(80, 6144, offset=4096, rows=1, heads=1, kv_heads=1)
    mask = mask.replace(end=mask.end.at[:, :2048].set(0))
    v[:, :, :2048] = np.nan  # even a weight of zero would spread it
    with interpreted(backend):
        out = quick_jit(functools.partial(attend, scale=0.1, backend=backend))(q, k, v, mask, bias=bias)
    assert np.isfinite(out).all() and out.any()


@pytest.mark.parametrize("queries", [16, 300])
def test_a_closed_gate_changes_no_bit(queries):
    q, k, v, mask, closed = problem(queries, 384, offset=50, gate=0.0)
    run = jax.jit(functools.partial(attend, scale=0.3))
    np.testing.assert_array_equal(run(q, k, v, mask, bias=closed), run(q, k, v, mask))


def test_xla_with_the_blocks_it_uses_on_accelerators(monkeypatch):
    monkeypatch.setattr(xla.lax, "platform_dependent", lambda cpu, default: default())
    inputs = problem(520, 2100, offset=1570, rows=1, heads=2, kv_heads=1, dim=16)
    with jax.default_matmul_precision("highest"):
        got, expected = (value_and_gradients(attention, *inputs) for attention in (attend, dense))
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], atol=2e-5, err_msg=name)


def test_memory_is_linear_in_length():
    def scratch(tokens):
        q, k, v, mask, bias = problem(tokens, tokens, rows=1, heads=2, kv_heads=1)
        gradients = jax.grad(
            lambda q, k, v, bias, mask: attend(q, k, v, mask, scale=1, bias=bias).sum(), range(4)
        )
        return quick_jit(gradients).lower(q, k, v, bias, mask).compile().memory_analysis().temp_size_in_bytes

    assert scratch(32768) < 4.5 * scratch(8192)


def test_a_remat_policy_can_spare_the_second_forward_pass():
    q, k, v, mask, _ = problem(128, 128, gate=None)

    def softmaxes(*kept):
        policy = jax.checkpoint_policies.save_only_these_names(*kept)
        layer = jax.checkpoint(lambda q: attend(q, k, v, mask, scale=1), policy=policy)
        return str(jax.make_jaxpr(jax.grad(lambda q: layer(q).sum()))(q)).count(" exp ")

    forward = str(jax.make_jaxpr(lambda q: attend(q, k, v, mask, scale=1))(q)).count(" exp ")
    assert softmaxes() - softmaxes("attention") == forward > 0
