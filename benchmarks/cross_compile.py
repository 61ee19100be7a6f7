"""Builds the attention kernel, forward and backward, with an accelerator's own compiler, on a machine with none.

    python -m benchmarks.cross_compile v5e-8           # needs jax[tpu]
    python -m benchmarks.cross_compile h100 --step     # needs cc, jax[cuda13]==0.12.2 and nvidia-cudnn-cu13==9.20.*

`h100-2x4` is two hosts with four GPUs each. Each device gets one row of Qwen3-1.7B's attention in bfloat16, with
a tree mask and a bias. `--step` also builds each program of a `paper:1.7b` step. Prints a line of JSON for each build.
cuDNN 9.29 refuses the description of an absent GPU that this XLA gives it.
"""

import argparse
import collections
import ctypes
import dataclasses
import importlib.metadata
import json
import os
import re
import subprocess
import tempfile
from typing import Any

from hlt.runtime import topology

# What XLA would ask of an H100 SXM and its libraries.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: {0} minor: {1} }}
gpu_device_info {{
  name: "NVIDIA H100 80GB HBM3" driver_version: "13.0.0" runtime_version: "13.0.0" dnn_version: "{0}.{1}.0"
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 84942979072 memory_bandwidth: 3352320000000
}}
"""
# cuDNN compiles each kernel itself, and then hands it to the driver. This one takes it and does nothing.
DRIVER = """
int cuLibraryLoadData(void **library) { *library = library; return 0; }
int cuLibraryGetKernel(void **kernel) { *kernel = kernel; return 0; }
int cuLibraryUnload(void) { return 0; }
int cuGetErrorString(int error, const char **text) { *text = "no driver"; return 0; }
"""
# cuDNN needs these to exist too. Each answers that there is no device.
REFUSED = """Init DriverGetVersion GetErrorName DeviceGet DeviceGetCount CtxGetCurrent CtxGetLimit CtxPopCurrent
CtxPushCurrent StreamGetCtx LinkCreate LinkAddData LinkComplete LinkDestroy LibraryLoadFromFile KernelGetAttribute
KernelSetAttribute OccupancyMaxPotentialClusterSize LaunchKernel LaunchKernelEx LaunchCooperativeKernel"""
BRANCHES, BIAS_RANK = 4, 16  # four rollouts, and a guard's widest bias


def load_cudnn_helpers() -> None:
    """Loads the stand-in for the driver, and the part of NVRTC that cuDNN would not find in a wheel."""
    nvrtc = importlib.metadata.files("nvidia-cuda-nvrtc") or []
    ctypes.CDLL(next(str(file.locate()) for file in nvrtc if file.name.startswith("libnvrtc-builtins.so")))
    source = DRIVER + "".join(f"int cu{name}(void) {{ return 100; }}" for name in REFUSED.split())
    with tempfile.TemporaryDirectory() as folder:
        build = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            f"{folder}/driver.so",
            "-xc",
            "-",
        ]
        subprocess.run(build, input=source, text=True, check=True)
        ctypes.CDLL(f"{folder}/driver.so")


def h100_devices(shape: str) -> list[Any]:
    """`shape` is hosts x GPUs on each."""
    deviceless = "--xla_gpu_cudnn_deviceless_compilation_mode=CUDNN_DEVICELESS_COMPILATION_ALWAYS"
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} {deviceless}")
    load_cudnn_helpers()
    import jax
    from jax._src.cudnn import fused_attention_stablehlo
    from jax.experimental import topologies

    from hlt.attention import cudnn

    jax.devices()  # loads the CUDA plugin
    # Both would ask a live GPU for its compute capability.
    cudnn._compute_capability = lambda: "9.0"
    fused_attention_stablehlo.check_compute_capability = lambda least: float(least) <= 9.0
    target = H100.format(*divmod(fused_attention_stablehlo.check_cudnn_version() // 100, 100))
    hosts, each = shape.split("x")
    found = topologies.get_topology_desc(platform="cuda", target_config=target, topology=f"{hosts}x1x{each}")
    return found.devices


def build_kernel(compute: Any, tokens: int, cached: int) -> dict[str, Any]:
    """The queries are the `tokens` after the first `cached`."""
    import jax

    from hlt.attention import SpanBias, TreeMask, attend

    def rows(dtype: str, *shape: int) -> Any:
        split = jax.NamedSharding(compute.mesh, jax.P("fsdp"))
        return jax.ShapeDtypeStruct((compute.mesh.size, *shape), dtype, sharding=split)

    def loss(q: jax.Array, k: jax.Array, v: jax.Array, bias: SpanBias, mask: TreeMask) -> jax.Array:
        return (attend(q, k, v, mask, scale=128**-0.5, bias=bias, backend=compute.attention) ** 2).sum()

    queries = tokens - cached
    q, kv = rows("bfloat16", 16, queries, 128), rows("bfloat16", 8, tokens, 128)
    bias = SpanBias(rows("float32", queries, BIAS_RANK), rows("float32", tokens, BIAS_RANK))
    per_key, offset = rows("int32", tokens), jax.ShapeDtypeStruct((), "int32")
    mask = TreeMask(rows("int32", queries), per_key, per_key, offset, BRANCHES)
    with jax.sharding.use_abstract_mesh(compute.mesh.abstract_mesh):
        program = jax.jit(jax.grad(loss, argnums=(0, 1, 2))).lower(q, kv, kv, bias, mask).compile()
    kernels = re.findall(r'custom_call_target="(tpu_custom_call|__cudnn[^"]*)"', program.as_text())
    return {
        "queries": queries,
        "keys": tokens,
        "kernels": collections.Counter(kernels),
        "scratch_mib": round(program.memory_analysis().temp_size_in_bytes / 2**20, 1),
    }


def build_step(compute: Any) -> dict[str, Any]:
    """As `plan` does, in two passes of one prompt for each device. More passes would add no program."""
    from hlt.distill import memory
    from hlt.distill.job import read_recipe
    from hlt.flags import load_config
    from hlt.model.sources import find_architecture
    from hlt.model.tuning import Tuning
    from hlt.model.weights import abstract_model

    config = load_config("paper:1.7b")
    config.train.update(batch_size=2 * compute.mesh.size, accumulate=2)
    recipe, tokens = read_recipe(config), config.model.max_prompt_tokens
    compute = dataclasses.replace(compute, remat=recipe.remat)
    model = abstract_model(find_architecture(config.model.source), compute)
    peaks = memory.measure(model, model, Tuning(), recipe, tokens, capacity=80 * 2**30)
    return {"prompt_tokens": tokens, "gib": {name: round(peak / 2**30, 1) for name, peak in peaks.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", help="a TPU slice such as v5e-8, h100, or h100-HOSTSxGPUS")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--cached", type=int, nargs="*", default=[0, 7168], help="tokens that are keys only")
    parser.add_argument("--step", action="store_true")
    args = parser.parse_args()
    kind, _, shape = args.target.partition("-")
    # Both set variables that JAX reads when it is imported.
    devices = h100_devices(shape or "1x1") if kind == "h100" else topology.compile_only_devices(args.target)
    import jax

    from hlt.runtime.compute import choose_compute
    from hlt.runtime.mesh import make_mesh

    compute = choose_compute(make_mesh(devices=devices), "bfloat16")
    built = {"target": args.target, "jax": jax.__version__, "attention": compute.attention}
    for cached in args.cached:
        print(json.dumps(built | build_kernel(compute, args.tokens, cached)), flush=True)
    if args.step:
        print(json.dumps(built | build_step(compute)))


if __name__ == "__main__":
    main()
