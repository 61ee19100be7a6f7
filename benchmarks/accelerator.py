"""All that a few minutes on one GPU or TPU can show, with no download. Needs a clone and the `test` extra.

    python -m benchmarks.accelerator

It runs the kernel's tests, times causal attention beside JAX's own kernel, which takes no bias, and runs a little of
`distill`, `eval` and `guard` on a tiny model. JAX's kernel is Splash on a TPU, cuDNN on a GPU and dense attention on
a CPU. The last line is JSON.
"""

import argparse
import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import hlt
from hlt.attention import SpanBias, TreeMask, attend, resolve_backend

Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

HEADS, KV_HEADS, DIM = 16, 8, 128  # Qwen3-1.7B's
BIAS_RANK = 16  # a guard's widest
SCALE = DIM**-0.5
REPEATS = 5
STAGES = ("tests", "attention", "jobs")


def kernel_tests_pass() -> bool:
    import pytest

    tests = Path(__file__).parent.parent / "tests/attention/test_backends.py"
    return pytest.main(["-q", "--noconftest", "-k", resolve_backend(), str(tests)]) == 0


def jax_kernel(tokens: int) -> Kernel:
    if jax.default_backend() == "tpu":
        from jax.experimental.pallas.ops.tpu import splash_attention

        mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((tokens, tokens))] * HEADS)
        names = ("block_q", "block_kv", "block_q_dkv", "block_kv_dkv", "block_q_dq", "block_kv_dq")
        sizes = splash_attention.BlockSizes(**dict.fromkeys(names, min(512, tokens)))
        splash = splash_attention.make_splash_mha_single_device(mask, block_sizes=sizes)
        return lambda q, k, v: jax.vmap(splash)(q * SCALE, k, v)

    def kernel(*qkv: jax.Array) -> jax.Array:
        q, k, v = (x.swapaxes(1, 2) for x in qkv)
        how = "cudnn" if jax.default_backend() == "gpu" else "xla"
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=how).swapaxes(1, 2)

    return kernel


def contenders(tokens: int) -> dict[str, Kernel]:
    zeros = jnp.zeros((1, tokens), jnp.int32)
    causal = TreeMask(zeros, zeros, zeros + 1, jnp.int32(0), branches=1)
    gate, span = jax.random.uniform(jax.random.key(1), (2, 1, tokens, BIAS_RANK))
    kernels = {"jax": jax_kernel(tokens)}
    for backend in dict.fromkeys((resolve_backend(), "xla")):
        ours = functools.partial(attend, mask=causal, scale=SCALE, backend=backend)
        kernels[f"hlt {backend}"] = ours
        kernels[f"hlt {backend} with bias"] = functools.partial(ours, bias=SpanBias(gate, span.round()))
    return kernels


def with_gradients(kernel: Kernel) -> Callable[..., Any]:
    return jax.grad(lambda *qkv: jnp.square(kernel(*qkv)).sum(), argnums=(0, 1, 2))


def measure(function: Callable[..., Any], inputs: list[jax.Array]) -> dict[str, float]:
    program = jax.jit(function).lower(*inputs).compile()
    times = []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        jax.block_until_ready(program(*inputs))
        times.append(1000 * (time.perf_counter() - start))
    return {"ms": statistics.median(times[1:]), "fastest": min(times[1:]), "slowest": max(times[1:])}


def time_attention(tokens: int) -> dict[str, Any]:
    dtype = jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    inputs = [
        jax.random.normal(jax.random.key(seed), (1, heads, tokens, DIM), dtype)
        for seed, heads in enumerate((HEADS, KV_HEADS, KV_HEADS))
    ]
    results = {}
    print(f"{'median ms (range)':24}{'forward':>26}{'with gradients':>26}")
    for name, kernel in contenders(tokens).items():
        passes = {"forward": kernel, "with_gradients": with_gradients(kernel)}
        results[name] = {label: measure(function, inputs) for label, function in passes.items()}
        cells = ("{ms:.1f} ({fastest:.1f}-{slowest:.1f})".format(**times) for times in results[name].values())
        print(f"{name:24}" + "".join(f"{cell:>26}" for cell in cells), flush=True)
    return results


def time_jobs(folder: Path) -> dict[str, float]:
    from tests import runs, tiny

    shared = {
        "model.source": tiny.make_model(folder / "tiny", head_dim=DIM),
        "data.source": runs.write_items(folder),
        "sampling.max_new_tokens": 8,
    }
    training = {"steps": 3, "batch_size": 2, "max_new_tokens": 8, "validation_items": 0}
    training = {f"train.{key}": value for key, value in training.items()}
    seconds = {}
    for job, settings in {"distill:opd": training, "eval": {}, "guard:history": runs.SMALL_GUARD}.items():
        start = time.perf_counter()
        hlt.run(job, folder / job.partition(":")[0], shared | settings)
        seconds[job] = round(time.perf_counter() - start, 1)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tokens", type=int, default=8192, help="on a CPU, try 1024")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=STAGES)
    args = parser.parse_args()
    figures = {"device": jax.devices()[0].device_kind, "jax": jax.__version__, "tokens": args.tokens}
    if "tests" in args.only:
        figures["tests_pass"] = kernel_tests_pass()
    if "attention" in args.only:
        figures["attention"] = time_attention(args.tokens)
    if "jobs" in args.only:
        with tempfile.TemporaryDirectory() as folder:
            figures["job_seconds"] = time_jobs(Path(folder))
    print(json.dumps(figures))
    raise SystemExit(figures.get("tests_pass") is False)


if __name__ == "__main__":
    main()
