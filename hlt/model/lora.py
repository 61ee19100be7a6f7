"""Low-rank updates to every projection of the upper layers."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hlt.model.decoder import Model, Params
from hlt.runtime import programs

PROJECTIONS = ("q", "k", "v", "o", "gate", "up", "down", "qkv", "output_gate", "out")


def init_lora(model: Model, rank: int, frozen: int, key: jax.Array) -> list[Params]:
    """Per stack, `a` [layers, rank, in] and `b` [layers, out, rank] for each projection. `b` starts at zero."""

    def factors(weight: jax.Array, start: int, index: int) -> Params:
        size, features, inputs = weight.shape
        # One key per layer, so that the values do not depend on how layers are stacked.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            jax.random.fold_in(key, index), start + jnp.arange(size)
        )
        a = jax.vmap(lambda key: jax.random.uniform(key, (rank, inputs), minval=-1) * inputs**-0.5)(keys)
        return {"a": a, "b": jnp.zeros((size, features, rank))}

    starts = itertools.accumulate(model.stack_sizes, initial=0)
    lora = [
        {
            name: factors(stack[name]["weight"], start, i)
            for i, name in enumerate(PROJECTIONS)
            if start >= frozen and name in stack
        }
        for stack, start in zip(model.weights["stacks"], starts, strict=False)
    ]
    return free_last_rank(lora)


def free_last_rank(lora: list[Params]) -> list[Params]:
    """Keeps one rank of the very last projection for the threshold. With both factors at zero, it gets no gradient."""
    return with_last_rank(lora, 0, 0)


def with_last_rank(lora: list[Params], reads: ArrayLike, writes: ArrayLike) -> list[Params]:
    a, b = (lora[-1]["down"][factor] for factor in "ab")
    down = {"a": a.at[-1, -1].set(reads), "b": b.at[-1, :, -1].set(writes)}
    return [*lora[:-1], lora[-1] | {"down": down}]


@programs.jit
def scale_lora(lora: list[Params], scale: float) -> list[Params]:
    """Folds the scale into `b`, so that the update is plainly `b @ a`."""
    return [{name: {"a": f["a"], "b": f["b"] * scale} for name, f in stack.items()} for stack in lora]


def merge_lora(model: Model) -> Model:
    """The model with its updates added into float32 weights."""
    if model.lora is None:
        return model
    stacks = [
        stack | {name: stack[name] | {"weight": _add(stack[name]["weight"], **f)} for name, f in lora.items()}
        for stack, lora in zip(model.weights["stacks"], model.lora, strict=True)
    ]
    return dataclasses.replace(model, weights=model.weights | {"stacks": stacks}, lora=None)


@jax.jit
def _add(weight: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    return weight.astype(jnp.float32) + jnp.matmul(b, a, precision="highest")
