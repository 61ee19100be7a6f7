"""The product of activations [..., in] and a weight [out, in], written so that XLA runs it fast.

On a CPU, XLA repacks the right operand on every call. For a few tokens that costs more than the product, so in
decoding the weight goes on the left.
"""

from typing import Any

import jax
import jax.numpy as jnp

_FEW_TOKENS, _FEW_BFLOAT16_TOKENS = 32, 128


def project(x: jax.Array, weight: jax.Array, dtype: Any = None) -> jax.Array:
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)


def project_on_cpu(x: jax.Array, weight: jax.Array, dtype: Any = None) -> jax.Array:
    if x.dtype == jnp.bfloat16:
        return _project_bfloat16(x, weight).astype(dtype or x.dtype)
    if x.size > _FEW_TOKENS * x.shape[-1]:
        return project(x, weight, dtype)
    columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
    product = jax.lax.optimization_barrier(jnp.matmul(weight, columns, preferred_element_type=dtype))
    return product.T.reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _project_bfloat16(x: jax.Array, weight: jax.Array) -> jax.Array:
    """XLA uses a CPU's bfloat16 instructions only for two bfloat16 operands and a float32 result."""
    tokens = x.size // x.shape[-1]
    if tokens > _FEW_BFLOAT16_TOKENS:
        return project(x, weight, jnp.float32)
    # For a single token, or a transposed x, XLA would convert the whole weight to float32.
    rows = jnp.pad(x.reshape(tokens, -1), ((0, int(tokens == 1)), (0, 0)))
    product = jax.lax.dot_general(weight, rows, (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32)
    return jax.lax.optimization_barrier(product).T[:tokens].reshape(*x.shape[:-1], -1)


def _bfloat16_gradients(operands: tuple[jax.Array, jax.Array], d_y: jax.Array) -> tuple[jax.Array, jax.Array]:
    (x, weight), d_y = operands, d_y.astype(jnp.bfloat16)
    d_x = jnp.einsum("...o,oi->...i", d_y, weight, preferred_element_type=jnp.float32)
    d_weight = jnp.einsum("...o,...i->oi", d_y, x, preferred_element_type=jnp.float32)
    return d_x.astype(x.dtype), d_weight.astype(weight.dtype)


_project_bfloat16.defvjp(lambda *operands: (_project_bfloat16(*operands), operands), _bfloat16_gradients)
