"""Times causal attention on the device that is present, beside JAX's own kernel, which takes no bias.

    python benchmarks/attention.py --tokens 8192

The other kernel is Splash on a TPU, cuDNN on a GPU and dense attention on a CPU. The last line is JSON.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hlt.attention import SpanBias, TreeMask, attend
from hlt.escape.guard.steering import RANK

Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

BACKENDS = {"cpu": ("xla",), "gpu": ("cudnn", "xla"), "tpu": ("pallas", "xla")}


def splash(heads: int, tokens: int, scale: float) -> Kernel:
    from jax.experimental.pallas.ops.tpu import splash_attention

    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((tokens, tokens))] * heads)
    names = ("block_q", "block_kv", "block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq")
    sizes = splash_attention.BlockSizes(**dict.fromkeys(names, min(512, tokens)))
    kernel = splash_attention.make_splash_mha_single_device(mask, block_sizes=sizes)
    return lambda q, k, v: jax.vmap(kernel)(q * scale, k, v)


def stock(implementation: Any, scale: float) -> Kernel:
    def kernel(*qkv: jax.Array) -> jax.Array:
        q, k, v = (x.swapaxes(1, 2) for x in qkv)
        out = jax.nn.dot_product_attention(
            q, k, v, scale=scale, is_causal=True, implementation=implementation
        )
        return out.swapaxes(1, 2)

    return kernel


def contenders(heads: int, tokens: int, scale: float) -> dict[str, Kernel]:
    """JAX's kernel first, then ours."""
    platform = jax.default_backend()
    if platform == "tpu":
        kernels = {"jax splash": splash(heads, tokens, scale)}
    else:
        kernels = (
            {"jax cudnn": stock("cudnn", scale)} if platform == "gpu" else {"jax dense": stock("xla", scale)}
        )
    zeros = jnp.zeros((1, tokens), jnp.int32)
    causal = TreeMask(zeros, zeros, zeros + 1, jnp.int32(0), branches=1)
    gate, span = jax.random.uniform(jax.random.key(1), (2, 1, tokens, RANK))
    for backend in BACKENDS[platform]:
        ours = functools.partial(attend, mask=causal, scale=scale, backend=backend)
        kernels[f"hlt {backend}"] = ours
        kernels[f"hlt {backend} with bias"] = functools.partial(ours, bias=SpanBias(gate, span.round()))
    return kernels


def with_gradients(kernel: Kernel) -> Callable[..., Any]:
    return jax.grad(lambda *qkv: jnp.square(kernel(*qkv)).sum(), argnums=(0, 1, 2))


def measure(function: Callable[..., Any], inputs: list[jax.Array], repeats: int) -> dict[str, float]:
    program = jax.jit(function).lower(*inputs).compile()
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        jax.block_until_ready(program(*inputs))
        times.append(1000 * (time.perf_counter() - start))
    return {"ms": statistics.median(times[1:]), "fastest": min(times[1:]), "slowest": max(times[1:])}


def main() -> None:
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    defaults = {"tokens": 2048 if on_cpu else 8192, "heads": 16, "kv_heads": 8, "dim": 128, "repeats": 5}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()

    dtype = jnp.float32 if on_cpu else jnp.bfloat16
    inputs = [
        jax.random.normal(jax.random.key(seed), (1, heads, args.tokens, args.dim), dtype)
        for seed, heads in enumerate((args.heads, args.kv_heads, args.kv_heads))
    ]
    results = {}
    print(f"{'median ms (range)':24}{'forward':>26}{'with gradients':>26}")
    for name, kernel in contenders(args.heads, args.tokens, args.dim**-0.5).items():
        passes = {"forward": kernel, "with_gradients": with_gradients(kernel)}
        results[name] = {label: measure(function, inputs, args.repeats) for label, function in passes.items()}
        cells = ("{ms:.1f} ({fastest:.1f}-{slowest:.1f})".format(**times) for times in results[name].values())
        print(f"{name:24}" + "".join(f"{cell:>26}" for cell in cells), flush=True)
    print(json.dumps({"device": jax.devices()[0].device_kind, **vars(args), "kernels": results}))


if __name__ == "__main__":
    main()
