"""Builds the Pallas kernels with the real TPU compiler, on a machine with no TPU. Needs `jax[tpu]`.

    python benchmarks/attention_compile.py --slices v5e-8 --tokens 8192

Each chip gets one row of Qwen3-1.7B's attention in bfloat16, with a bias of rank 2 and every gradient.
Prints a line of JSON for each build.
"""

import argparse
import json
from typing import Any

from hlt.runtime import topology


def build(name: str, tokens: int) -> dict[str, Any]:
    devices = topology.compile_only_devices(name)  # before JAX is imported
    import jax

    from hlt.attention import SpanBias, TreeMask, attend

    axes = ("data", "fsdp", "tensor")
    mesh = jax.make_mesh((1, len(devices), 1), axes, (jax.sharding.AxisType.Auto,) * 3, devices=devices)

    def rows(dtype: str, *shape: int) -> Any:
        return jax.ShapeDtypeStruct(
            (len(devices), *shape), dtype, sharding=jax.NamedSharding(mesh, jax.P("fsdp"))
        )

    def loss(q: jax.Array, k: jax.Array, v: jax.Array, bias: SpanBias, mask: TreeMask) -> jax.Array:
        return (attend(q, k, v, mask, scale=128**-0.5, bias=bias, backend="pallas") ** 2).sum()

    q, k, v = (rows("bfloat16", heads, tokens, 128) for heads in (16, 8, 8))
    bias = SpanBias(*[rows("float32", tokens, 2)] * 2)
    mask = TreeMask(*[rows("int32", tokens)] * 3, jax.ShapeDtypeStruct((), "int32"), branches=16)
    with jax.set_mesh(mesh):
        program = jax.jit(jax.grad(loss, argnums=(0, 1, 2))).lower(q, k, v, bias, mask).compile()
    return {
        "slice": name,
        "tokens": tokens,
        "kernels": program.as_text().count('custom_call_target="tpu_custom_call"'),
        "scratch_mib_per_chip": round(program.memory_analysis().temp_size_in_bytes / 2**20, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--slices", nargs="+", default=["v5e-8", "v5p-8", "v6e-8"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[8192, 32768])
    args = parser.parse_args()
    for name in args.slices:
        for tokens in args.tokens:
            print(json.dumps(build(name, tokens)), flush=True)


if __name__ == "__main__":
    main()
