"""One decoder layer, for every model family. Weights are [out, in], as Hugging Face stores them."""

import dataclasses
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh

from hlt.attention import SpanBias, TreeMask, attend
from hlt.model.architecture import Architecture
from hlt.runtime.mesh import ROWS, constrain, platform

KeysValues = tuple[jax.Array, jax.Array]  # each [rows, kv_heads, slots, head_dim]

INTO_HEADS = ("tensor", "fsdp")  # how a weight that widens the residual stream is sharded
FROM_HEADS = ("fsdp", "tensor")
_FEW_TOKENS = 32


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model runs, as opposed to what it computes."""

    mesh: Mesh
    dtype: Any = jnp.float32
    attention: str = "xla"
    scan: bool = False  # layers stacked and scanned in one program, or one small program called per layer
    remat: bool = False  # recompute whole layers in the backward pass, not only their cheap parts

    @property
    def cache_dtype(self) -> Any:
        """To write one token into a bfloat16 cache, XLA on a CPU converts all of it there and back."""
        return jnp.float32 if platform(self.mesh) == "cpu" else self.dtype


def project(x: jax.Array, weight: jax.Array, compute: Compute, dtype: Any = None) -> jax.Array:
    """[..., in] by [out, in] to [..., out]."""
    weight, on_cpu = weight.astype(x.dtype), platform(compute.mesh) == "cpu"
    if on_cpu and x.dtype == jnp.bfloat16:
        return _wide_product(x, weight).astype(dtype or x.dtype)
    if on_cpu and x.size <= _FEW_TOKENS * x.shape[-1]:
        # XLA's CPU backend repacks the right operand on every call, so in decoding the weight goes left.
        columns = jax.lax.optimization_barrier(x.reshape(-1, x.shape[-1]).T)
        product = jax.lax.optimization_barrier(jnp.matmul(weight, columns, preferred_element_type=dtype))
        return product.T.reshape(*x.shape[:-1], -1)
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)


@jax.custom_vjp
def _wide_product(x: jax.Array, weight: jax.Array) -> jax.Array:
    """XLA uses a CPU's bfloat16 instructions only for two bfloat16 operands and a float32 result."""
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=jnp.float32)


def _wide_gradients(operands: tuple[jax.Array, jax.Array], d_y: jax.Array) -> tuple[jax.Array, jax.Array]:
    (x, weight), d_y = operands, d_y.astype(jnp.bfloat16)
    d_x = jnp.einsum("...o,oi->...i", d_y, weight, preferred_element_type=jnp.float32)
    d_weight = jnp.einsum("...o,...i->oi", d_y, x, preferred_element_type=jnp.float32)
    return d_x.astype(x.dtype), d_weight.astype(weight.dtype)


_wide_product.defvjp(lambda *operands: (_wide_product(*operands), operands), _wide_gradients)


def rms_norm(x: jax.Array, weight: jax.Array, eps: float) -> jax.Array:
    wide = x.astype(jnp.float32)
    normed = wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + eps)
    return normed.astype(x.dtype) * weight.astype(x.dtype)


def rotation(architecture: Architecture, positions: jax.Array) -> jax.Array:
    """RoPE's cosines and sines, [2, rows, 1, tokens, head_dim / 2], for positions [rows, tokens]."""
    angles = positions[:, None, :, None] * architecture.rope.frequencies(architecture.head_dim)
    # Without the barrier, XLA works them out again for every head of every layer.
    return jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)]))


def rotate(x: jax.Array, turn: jax.Array) -> jax.Array:
    (cos, sin), (first, second) = turn, jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


class Linear(nn.Module):
    """A projection, plus its low-rank update if the `lora` collection holds one."""

    features: int
    axes: tuple[str, str]
    biased: bool
    compute: Compute

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.with_partitioning(nn.initializers.zeros, self.axes)
        y = project(x, self.param("weight", init, (self.features, x.shape[-1])), self.compute)
        if self.biased:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        if self.has_variable("lora", "a"):
            low = project(x, self.get_variable("lora", "a"), self.compute)
            y += project(low, self.get_variable("lora", "b"), self.compute)
        return checkpoint_name(y, "projection")


class Norm(nn.Module):
    eps: float

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return rms_norm(x, self.param("weight", nn.initializers.ones, x.shape[-1:]), self.eps)


class Layer(nn.Module):
    architecture: Architecture
    compute: Compute

    @nn.compact
    def __call__(
        self, x: jax.Array, turn: jax.Array, mask: TreeMask, cache: KeysValues, bias: SpanBias | None = None
    ) -> tuple[jax.Array, KeysValues, jax.Array]:
        """Takes x [rows, tokens, width]. Gives the next x, the cache with these tokens in it, and the queries."""
        arch, mesh = self.architecture, self.compute.mesh

        def widen(name: str, features: int, x: jax.Array) -> jax.Array:
            y = Linear(features, INTO_HEADS, name in arch.biased, self.compute, name=name)(x)
            return constrain(mesh, y, ROWS, None, "tensor")

        def add(name: str, x: jax.Array, wide: jax.Array) -> jax.Array:
            y = Linear(arch.width, FROM_HEADS, name in arch.biased, self.compute, name=name)(wide)
            return constrain(mesh, x + y * arch.residual_multiplier, ROWS)

        normed = Norm(arch.norm_eps, name="attention_norm")(x)
        q, k, v = (
            einops.rearrange(widen(name, heads * arch.head_dim, normed), "r t (h d) -> r h t d", h=heads)
            for name, heads in (("q", arch.heads), ("k", arch.kv_heads), ("v", arch.kv_heads))
        )
        if arch.qk_norm:
            q, k = Norm(arch.norm_eps, name="q_norm")(q), Norm(arch.norm_eps, name="k_norm")(k)
        q, k, v = (each.astype(self.compute.cache_dtype) for each in (rotate(q, turn), rotate(k, turn), v))
        keys, values = (
            constrain(
                mesh, jax.lax.dynamic_update_slice_in_dim(old, new, mask.offset, axis=2), ROWS, "tensor"
            )
            for old, new in zip(cache, (k, v), strict=True)
        )
        mixed = attend(
            q, keys, values, mask, scale=arch.attention_scale, bias=bias, backend=self.compute.attention
        )
        x = add("o", x, einops.rearrange(mixed.astype(x.dtype), "r h t d -> r t (h d)"))

        normed = Norm(arch.norm_eps, name="mlp_norm")(x)
        x = add(
            "down", x, nn.silu(widen("gate", arch.mlp_width, normed)) * widen("up", arch.mlp_width, normed)
        )
        return x, (keys, values), q
