"""The one attention function: picks the backend, and runs it on each device's share of the mesh."""

import functools
import importlib
import math

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from hlt import console
from hlt.attention.inputs import SpanBias, TreeMask
from hlt.errors import UserError, unknown

# The backends that each platform can run. `auto` takes the first. cuDNN's hands to XLA what a GPU cannot take.
_BACKENDS = {"cpu": ("xla",), "gpu": ("cudnn", "xla"), "tpu": ("pallas", "xla")}


def resolve_backend(name: str = "auto", platform: str | None = None) -> str:
    """The backend that `name` means on `platform` (cpu, gpu or tpu; by default JAX's own)."""
    known = sorted({"auto"}.union(*_BACKENDS.values()))
    if name not in known:
        raise unknown("attention backend", name, known)
    platform = platform or jax.default_backend()
    backends = _BACKENDS.get(platform, ("xla",))
    if name not in ("auto", *backends):
        raise UserError(f"The {name} attention backend cannot run on a {platform}. Set model.attention=auto.")
    backend = backends[0] if name == "auto" else name
    console.log_once(f"Attention: {backend} on {platform}.")
    return backend


def attend(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    mask: TreeMask,
    *,
    scale: float,
    bias: SpanBias | None = None,
    backend: str = "xla",
) -> jax.Array:
    """softmax(scale * q k^T + bias) v over the keys that `mask` shows, with the softmax in float32.

    q is [rows, heads, queries, dim], as is the result; k and v are [rows, kv_heads, keys, dim].
    Differentiable in q, k and v alone. A remat policy can keep the residuals named "attention".
    """
    if bias is not None and bias.heads is not None:
        # The kernels share a bias among all heads, so the heads without it come from a second pass.
        either = functools.partial(attend, q, k, v, mask, scale=scale, backend=backend)
        return jnp.where(bias.heads[:, None, None], either(bias=bias.replace(heads=None)), either())
    kernel = importlib.import_module(f"hlt.attention.{backend}").attend

    def local(q: jax.Array, k: jax.Array, v: jax.Array, mask: TreeMask, bias: SpanBias | None) -> jax.Array:
        return kernel(q, k, v, mask, bias, scale)

    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty or mesh.size == 1:
        return local(q, k, v, mask, bias)

    def over(size: int, *axes: str) -> tuple[str, ...] | None:
        """`axes`, if they divide `size`. Otherwise each device along them does the whole."""
        return axes if size % math.prod(mesh.shape[axis] for axis in axes) == 0 else None

    by_row = PartitionSpec(over(k.shape[0], "data", "fsdp"))
    by_head = PartitionSpec(*by_row, over(k.shape[1], "tensor"))
    mask_specs = jax.tree.map(lambda x: by_row if x.ndim else PartitionSpec(), mask)
    in_specs = (by_head, by_head, by_head, mask_specs, by_row)
    return jax.shard_map(local, in_specs=in_specs, out_specs=by_head, check_vma=False)(q, k, v, mask, bias)
