"""How a model runs. All that differs between a CPU and an accelerator is decided here."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from hlt import console
from hlt.attention import resolve_backend
from hlt.errors import unknown
from hlt.runtime import matmul, programs
from hlt.runtime.mesh import platform

DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


@dataclasses.dataclass(frozen=True)
class Hardware:
    cache_dtype: Any  # None follows the dtype
    scan: bool
    project: Callable[..., jax.Array]
    length_sizes: int  # how many padded lengths there are in each power of two
    slot_sizes: int  # how many cache sizes there are in each power of two
    least_branches: int  # that a mask is sized for; cuDNN pays for each, and any other size compiles again
    prefill_chunk: int  # tokens read in one pass
    decode_steps: int  # that the sampler makes room for at a time
    drops_finished: bool  # the sampler narrows its batch as sequences end


# Compiling is slow and memory is tight, but padding is nearly free. So shapes are few and fixed.
ACCELERATOR = Hardware(
    cache_dtype=None,
    scan=True,
    project=matmul.project,
    length_sizes=2,
    slot_sizes=4,
    least_branches=4,
    prefill_chunk=4096,
    decode_steps=sys.maxsize,
    drops_finished=False,
)
# Padding costs as much as real tokens do, and a new shape costs about one training step.
CPU = Hardware(
    cache_dtype=jnp.float32,  # to write one token into a bfloat16 cache, XLA converts all of it there and back
    scan=False,  # a scan would copy each layer's weights out of their stack
    project=matmul.project_on_cpu,
    length_sizes=4,
    slot_sizes=1,
    least_branches=128,
    prefill_chunk=512,
    decode_steps=40,  # about one call
    drops_finished=True,
)


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a model runs, as opposed to what it computes."""

    mesh: Mesh
    dtype: Any = jnp.float32
    attention: str = "xla"
    scan: bool = False  # layers are stacked and scanned in one program, or one small program runs each
    remat: bool = False  # recompute whole layers in the backward pass, not only their cheap parts

    @property
    def hardware(self) -> Hardware:
        return CPU if platform(self.mesh) == "cpu" else ACCELERATOR

    @property
    def cache_dtype(self) -> Any:
        return self.hardware.cache_dtype or self.dtype

    def project(self, x: jax.Array, weight: jax.Array, dtype: Any = None) -> jax.Array:
        """[..., in] by [out, in] to [..., out]."""
        return self.hardware.project(x, weight.astype(x.dtype), dtype)

    def stack_sizes(self, kinds: Sequence[str], frozen: int = 0) -> list[int]:
        """How many layers each stack holds. They are of one kind, and all among the `frozen` lowest or none."""
        runs = itertools.groupby((kind, layer < frozen) for layer, kind in enumerate(kinds))
        return [len(list(run)) for _, run in runs] if self.scan else [1] * len(kinds)

    def over_layers(self, layer: Callable[..., Any], x: jax.Array, stack: Any) -> tuple[jax.Array, Any]:
        """`jax.lax.scan` of `layer` over a stack. The backward pass recomputes all but the costly values."""
        kept = () if self.remat else ("projection", "attention")
        checkpoint = functools.partial(
            jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names(*kept), prevent_cse=False
        )
        if self.scan:
            return jax.lax.scan(checkpoint(layer), x, stack)

        @checkpoint  # Squeezed outside of it, the weights would be saved as copies.
        def only_layer(x: jax.Array, stack: Any) -> tuple[jax.Array, Any]:
            return layer(x, jax.tree.map(lambda array: array.squeeze(0), stack))

        x, outputs = only_layer(x, stack)
        return x, jax.tree.map(lambda array: array[None], outputs)

    def program(self, function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
        """A function of the whole model: one compiled program if layers are scanned, and otherwise as it is."""
        return programs.jit(function, **jit_options) if self.scan else function


def choose_compute(mesh: Mesh, dtype: str = "auto", attention: str = "auto", remat: bool = False) -> Compute:
    hardware, device = Compute(mesh).hardware, mesh.devices.flat[0]
    dtypes = DTYPES | {"auto": jnp.bfloat16 if _has_bfloat16(device) else jnp.float32}
    if dtype not in dtypes:
        raise unknown("dtype", dtype, dtypes)
    if dtype == "auto":
        console.log(f"Precision: {dtypes[dtype].dtype}, the fastest on this {device.device_kind}.")
    backend = resolve_backend(attention, device.platform)
    return Compute(mesh, dtypes[dtype], backend, hardware.scan, remat)


def _has_bfloat16(device: Any) -> bool:
    if device.platform != "cpu":
        return not _is_before_ampere(device)
    from numpy._core._multiarray_umath import __cpu_features__

    return __cpu_features__.get("AVX512BF16", False)


def _is_before_ampere(device: Any) -> bool:
    """NVIDIA's compute capability is a number such as 7.5, for a T4. Other makers' GPUs have a name there."""
    major = str(device.compute_capability).partition(".")[0] if device.platform == "gpu" else ""
    return major.isdigit() and int(major) < 8
