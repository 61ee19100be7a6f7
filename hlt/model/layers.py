"""One decoder layer, for every model family. Weights are [out, in], as Hugging Face stores them."""

from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from hlt.attention import SpanBias, TreeMask, attend
from hlt.model import linear_attention
from hlt.model.architecture import ATTENTION, LINEAR, NO_ROPE, Architecture
from hlt.runtime.compute import Compute
from hlt.runtime.mesh import ROWS, constrain

# What a layer keeps of earlier tokens. Attention keeps keys and values, each [rows, kv_heads, slots, head_dim].
# Linear attention keeps states [rows, heads, branches, key_dim, value_dim] and inputs [rows, channels, branches, w].
Memory = tuple[jax.Array, jax.Array]

INTO_HEADS = ("tensor", "fsdp")  # how a weight that widens the residual stream is sharded
FROM_HEADS = ("fsdp", "tensor")


def rms_norm(x: jax.Array, weight: jax.Array, eps: float, zero_centred: bool = False) -> jax.Array:
    if x.ndim > 2 and len(x) == 1:  # With a leading axis of 1, the gradient takes a CPU three times as long.
        return rms_norm(x[0], weight, eps, zero_centred)[None]
    wide = x.astype(jnp.float32)
    normed = wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + eps)
    if zero_centred:  # 1 + weight would lose most of a small weight's bits in bfloat16
        return (normed * (1 + weight.astype(jnp.float32))).astype(x.dtype)
    return normed.astype(x.dtype) * weight.astype(x.dtype)


def rotation(architecture: Architecture, positions: jax.Array) -> jax.Array:
    """RoPE's cosines and sines, [2, rows, tokens, 1, rotated channels], for positions [rows, tokens]."""
    frequencies = architecture.rope.frequencies(architecture.head_dim)
    angles = positions[..., None, None] * jnp.concatenate([-frequencies, frequencies])
    # Without the barrier, XLA works them out again for every head of every layer.
    return jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)]))


@jax.custom_vjp
def rotate(x: jax.Array, rope: jax.Array) -> jax.Array:
    """Turns each of the leading channels of x [rows, tokens, heads, head_dim] with its twin in the other half."""
    (cos, sin), width = rope, rope.shape[-1]
    turned = x[..., :width] * cos + jnp.roll(x[..., :width], width // 2, axis=-1) * sin
    return jnp.concatenate([turned.astype(x.dtype), x[..., width:]], -1)


def _rotate_back(rope: jax.Array, d_x: jax.Array) -> tuple[jax.Array, None]:
    """A CPU vectorises only this form in the backward pass, and only the one above in the forward pass."""
    half = rope.shape[-1] // 2
    (cos, sin), (first, second, rest) = rope[..., half:], jnp.split(d_x, [half, 2 * half], axis=-1)
    turned = [first * cos + second * sin, second * cos - first * sin]
    return jnp.concatenate([*turned, rest], -1).astype(d_x.dtype), None


rotate.defvjp(lambda x, rope: (rotate(x, rope), rope), _rotate_back)


def empty_memory(arch: Architecture, kind: str, rows: int, slots: int, branches: int, dtype: Any) -> Memory:
    if kind != LINEAR:
        shape = (rows, arch.kv_heads, slots, arch.head_dim)
        return jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)
    sizes = arch.linear
    states = jnp.zeros((rows, sizes.value_heads, branches, sizes.key_dim, sizes.value_dim), jnp.float32)
    return states, jnp.zeros((rows, sizes.channels, branches, sizes.taps - 1), dtype)


class Linear(nn.Module):
    """A projection, plus its low-rank update if the `lora` collection holds one."""

    features: int
    axes: tuple[str, str]
    biased: bool
    compute: Compute

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        init = nn.with_partitioning(nn.initializers.zeros, self.axes)
        y = self.compute.project(x, self.param("weight", init, (self.features, x.shape[-1])))
        if self.biased:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        if self.has_variable("lora", "a"):
            low = checkpoint_name(self.compute.project(x, self.get_variable("lora", "a")), "projection")
            y += self.compute.project(low, self.get_variable("lora", "b"))
        return checkpoint_name(y, "projection")


class Norm(nn.Module):
    eps: float
    zero_centred: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return rms_norm(
            x, self.param("weight", nn.initializers.ones, x.shape[-1:]), self.eps, self.zero_centred
        )


class Convolution(nn.Module):
    taps: int

    @nn.compact
    def __call__(self, x: jax.Array, on: jax.Array, window: jax.Array) -> tuple[jax.Array, jax.Array]:
        kernel = self.param("weight", nn.initializers.zeros, (x.shape[-1], 1, self.taps))[:, 0]
        return jax.vmap(linear_attention.convolve, (0, None, 0, 0))(x, kernel, on, window)


class Decay(nn.Module):
    """The logarithm of the share of its state that a head keeps at each token."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        speed, bias = (
            self.param(name, nn.initializers.zeros, x.shape[-1:]).astype(jnp.float32)
            for name in ("A_log", "dt_bias")
        )
        return -jnp.exp(speed) * nn.softplus(x.astype(jnp.float32) + bias)


class Layer(nn.Module):
    architecture: Architecture
    compute: Compute
    kind: str = ATTENTION

    @nn.compact
    def __call__(
        self, x: jax.Array, rope: jax.Array, mask: TreeMask, memory: Memory, bias: SpanBias | None = None
    ) -> tuple[jax.Array, Memory, jax.Array, jax.Array]:
        """From x [rows, tokens, width]: the next x, the new memory, the queries and the MLP's activations."""
        arch = self.architecture
        normed = self._norm("attention_norm", x)
        if self.kind == LINEAR:
            mixed, memory = self._linear_attention(normed, mask, memory)
            x, queries = (
                self._add("out", x, mixed),
                jnp.zeros((len(x), arch.heads, x.shape[1], arch.head_dim), x.dtype),
            )
        else:
            mixed, memory, queries = self._attention(normed, rope, mask, memory, bias)
            x = self._add("o", x, mixed)

        normed = self._norm("mlp_norm", x)
        gate, up = (self._widen(name, arch.mlp_width, normed) for name in ("gate", "up"))
        neurons = nn.silu(gate) * up
        return self._add("down", x, neurons), memory, queries, neurons

    @nn.nowrap
    def _attention(
        self, x: jax.Array, rope: jax.Array, mask: TreeMask, memory: Memory, bias: SpanBias | None
    ) -> tuple[jax.Array, Memory, jax.Array]:
        arch, compute = self.architecture, self.compute

        def project(name: str, heads: int, dim: int) -> jax.Array:
            return einops.rearrange(self._widen(name, heads * dim, x), "r t (h d) -> r t h d", h=heads)

        q = project("q", arch.heads, arch.head_dim * (2 if arch.gated_attention else 1))
        q, output_gate = jnp.split(q, [arch.head_dim], axis=-1)
        k, v = (project(name, arch.kv_heads, arch.head_dim) for name in "kv")
        if arch.qk_norm:
            q, k = self._norm("q_norm", q), self._norm("k_norm", k)
        if self.kind != NO_ROPE:
            q, k = rotate(q, rope), rotate(k, rope)
        q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))  # heads first, as attention takes them
        keys, values = (
            constrain(
                compute.mesh,
                jax.lax.dynamic_update_slice_in_dim(old, new.astype(old.dtype), mask.offset, 2),
                ROWS,
                "tensor",
            )
            for old, new in zip(memory, (k, v), strict=True)
        )
        mixed = attend(
            q, keys, values, mask, scale=arch.attention_scale, bias=bias, backend=compute.attention
        ).swapaxes(1, 2)
        if arch.gated_attention:
            mixed *= nn.sigmoid(output_gate)
        return einops.rearrange(mixed.astype(x.dtype), "r t h d -> r t (h d)"), (keys, values), q

    @nn.nowrap
    def _linear_attention(self, x: jax.Array, mask: TreeMask, memory: Memory) -> tuple[jax.Array, Memory]:
        sizes, (states, window) = self.architecture.linear, memory
        heads, key_width = sizes.value_heads, sizes.key_heads * sizes.key_dim
        on = linear_attention.membership(mask, states.shape[2])

        def unit_length(x: jax.Array) -> jax.Array:
            """Several value heads share a key head."""
            x = einops.repeat(
                x.astype(jnp.float32), "r t (h d) -> r t (h g) d", d=sizes.key_dim, g=heads // sizes.key_heads
            )
            return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-6)

        qkv, window = Convolution(sizes.taps, name="convolution")(
            self._widen("qkv", sizes.channels, x), on, window
        )
        q, k, v = jnp.split(nn.silu(qkv), [key_width, 2 * key_width], axis=-1)
        mixed, states = jax.vmap(linear_attention.delta_rule)(
            unit_length(q) * sizes.key_dim**-0.5,
            unit_length(k),
            einops.rearrange(v, "r t (h d) -> r t h d", h=heads),
            Decay(name="decay")(self._widen("forget", heads, x)),
            nn.sigmoid(self._widen("rate", heads, x)),
            on,
            states,
        )
        mixed = Norm(self.architecture.norm_eps, name="output_norm")(mixed.astype(x.dtype))
        gate = nn.silu(self._widen("output_gate", heads * sizes.value_dim, x))
        states, window = (constrain(self.compute.mesh, each, ROWS, "tensor") for each in (states, window))
        return einops.rearrange(mixed, "r t h d -> r t (h d)") * gate, (states, window)

    @nn.nowrap
    def _norm(self, name: str, x: jax.Array) -> jax.Array:
        return Norm(self.architecture.norm_eps, self.architecture.zero_centred_norms, name=name)(x)

    @nn.nowrap
    def _widen(self, name: str, features: int, x: jax.Array) -> jax.Array:
        y = Linear(features, INTO_HEADS, name in self.architecture.biased, self.compute, name=name)(x)
        return constrain(self.compute.mesh, y, ROWS, None, "tensor")

    @nn.nowrap
    def _add(self, name: str, x: jax.Array, wide: jax.Array) -> jax.Array:
        """Projects `wide` back into the residual stream x."""
        arch = self.architecture
        y = Linear(arch.width, FROM_HEADS, name in arch.biased, self.compute, name=name)(wide)
        return constrain(self.compute.mesh, x + y * arch.residual_multiplier, ROWS)
