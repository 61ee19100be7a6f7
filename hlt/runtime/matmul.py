"""The product of activations [..., in] and a weight [out, in], written so that XLA runs it fast.

On a CPU, XLA repacks the right operand on every call. For a few tokens that costs more than the product, so in
decoding the weight goes on the left.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier

_FEW_TOKENS, _FEW_BFLOAT16_TOKENS = 32, 128

# XLA uses a CPU's bfloat16 instructions only for two bfloat16 operands and a float32 result.
_product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


def project(x: jax.Array, weight: jax.Array, dtype: Any = None) -> jax.Array:
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)


def project_on_cpu(x: jax.Array, weight: jax.Array, dtype: Any = None) -> jax.Array:
    tokens = x.reshape(-1, x.shape[-1])  # With more axes, XLA may copy the weight to transpose it.
    if x.dtype == jnp.bfloat16:
        y = _project_bfloat16(tokens, weight)
    elif len(tokens) > _FEW_TOKENS:
        y = project(tokens, weight)
    else:
        y = optimization_barrier(weight @ optimization_barrier(tokens.T)).T
    return y.reshape(*x.shape[:-1], -1).astype(dtype or x.dtype)


@jax.custom_vjp
def _project_bfloat16(x: jax.Array, weight: jax.Array) -> jax.Array:
    if len(x) > _FEW_BFLOAT16_TOKENS:
        return _product("ti,oi->to", x, weight)
    # For a single token, or a transposed x, XLA would convert the whole weight to float32.
    rows = jnp.pad(x, ((0, int(len(x) == 1)), (0, 0)))
    product = jax.lax.dot_general(weight, rows, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)
    return optimization_barrier(product).T[: len(x)]


def _bfloat16_gradients(operands: tuple[jax.Array, jax.Array], d_y: jax.Array) -> tuple[jax.Array, jax.Array]:
    (x, weight), d_y = operands, d_y.astype(jnp.bfloat16)
    # The left operand is copied to transpose it, so that place goes to the narrower one.
    if d_y.size <= x.size:
        d_weight = _product("to,ti->oi", d_y, x)
    else:
        d_weight = optimization_barrier(_product("ti,to->io", x, d_y)).T
    return _product("to,oi->ti", d_y, weight).astype(x.dtype), d_weight.astype(weight.dtype)


_project_bfloat16.defvjp(lambda *operands: (_project_bfloat16(*operands), operands), _bfloat16_gradients)
