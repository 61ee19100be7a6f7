"""One suite for every backend, against dense attention.

Away from its own hardware, Pallas runs in interpret mode, and cuDNN's call goes to JAX's stand-in for it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hlt.attention import attend, cudnn
from tests.attention.reference import dense, interpreted, problem, value_and_gradients

PLATFORM = jax.default_backend()
DTYPE = np.float32 if PLATFORM == "cpu" else jnp.bfloat16
CASES = {
    "odd lengths over several blocks": {"queries": 601, "keys": 1103, "offset": 450, "rows": 1},
    "head size 128, whole cache": {"queries": 131, "keys": 131, "dim": 128, "heads": 3, "kv_heads": 1},
    "closed gates": {"queries": 77, "keys": 256, "offset": 100, "dim": 128, "gate": 0.0, "heads": 2},
    "no bias, a decoding batch": {"queries": 16, "keys": 700, "offset": 600, "gate": None},
    "a decoding batch in a whole cache": {
        "queries": 16,
        "keys": 768,
        "offset": 600,
        "heads": 4,
        "kv_heads": 2,
    },
    "one query": {"queries": 1, "keys": 37, "offset": 36},
    "bfloat16": {"queries": 130, "keys": 200, "offset": 9, "dtype": jnp.bfloat16},
}


@pytest.fixture(params=["xla", "pallas", "cudnn"])
def attention(request, monkeypatch):
    if PLATFORM != "gpu":
        monkeypatch.setattr(cudnn, "attend", functools.partial(cudnn.attend, implementation="xla"))
    elif request.param == "cudnn" and not jax.devices()[0].compute_capability.startswith("9."):
        pytest.skip("only Hopper has room for the channels of the mask beside heads of 128")
    with interpreted(request.param):
        yield functools.partial(attend, backend=request.param)


@functools.cache
def solved(case):
    inputs = problem(**{"dtype": DTYPE, **CASES[case]})
    return inputs, value_and_gradients(dense, *inputs)


def assert_close(got, expected, dtype=DTYPE):
    assert got.keys() == expected.keys()
    for name in expected:
        a, b = np.asarray(got[name], np.float32), np.asarray(expected[name], np.float32)
        tolerance = (1e-5 if dtype == np.float32 else 2e-2) * np.abs(b).max()
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_dense_attention(attention, case):
    inputs, expected = solved(case)
    got = value_and_gradients(attention, *inputs)
    assert_close(got, expected, inputs[0].dtype)
    padding = np.asarray(inputs[3].branch) < 0
    for name in ("out", "dq"):
        assert not np.asarray(got[name]).swapaxes(1, 2)[padding].any()


def test_a_bias_of_some_heads_leaves_the_others_alone():
    q, k, v, mask, bias = problem(40, 64, offset=9, dtype=DTYPE)
    chosen = np.array([True, False, False, True])
    got = attend(q, k, v, mask, scale=0.1, bias=bias.replace(heads=chosen))
    biased, plain = (dense(q, k, v, mask, scale=0.1, bias=each) for each in (bias, None))
    assert_close(
        {"on": got[:, chosen], "off": got[:, ~chosen]}, {"on": biased[:, chosen], "off": plain[:, ~chosen]}
    )


def test_a_row_of_padding_gives_zeros(attention):
    q, k, v, mask, bias = problem(8, 16, rows=1, dtype=DTYPE)
    mask = mask.replace(branch=jnp.full_like(mask.branch, -1), end=mask.first)
    for name, array in value_and_gradients(attention, q, k, v, mask, bias).items():
        assert not array.any(), name


def test_inside_a_rematerialised_scan_on_a_mesh(attention):
    def layers(attention, q, k, v, mask, **options):
        @functools.partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names("attention"))
        def layer(x, _):
            return attention(x, k, v, mask, **options).astype(x.dtype), None

        return jax.lax.scan(layer, q, length=2)[0]

    inputs = problem(70, 128, offset=20, dtype=DTYPE)
    expected = value_and_gradients(functools.partial(layers, dense), *inputs)
    shape = (1, 2, 2) if jax.device_count() >= 4 else (1, 1, 1)
    with jax.set_mesh(jax.make_mesh(shape, ("data", "fsdp", "tensor"), (jax.sharding.AxisType.Auto,) * 3)):
        assert_close(value_and_gradients(functools.partial(layers, attention), *inputs), expected)
