"""Which of a model's weights are trained: all of them, or LoRA's."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hlt.model.decoder import Model, Params
from hlt.model.lora import init_lora, scale_lora, with_last_rank
from hlt.runtime import programs
from hlt.runtime.mesh import sharding

Trainable = Params | list[Params]  # the weights themselves, or LoRA's factors


class Threshold(NamedTuple):
    """A rank-one update of the last MLP's output projection, which sets how readily the model calls."""

    detector: list[float]  # [mlp_width]: reads 1 at the start of a turn, and 0 elsewhere
    push: list[float]  # [width]: what is then added to the MLP's output


@dataclasses.dataclass(frozen=True)
class Tuning:
    rank: int = 0  # 0 trains every weight
    scale: float = 2.0
    frozen: int = 0  # under LoRA, the lowest layers that are left alone

    def frozen_stacks(self, base: Model) -> int:
        return sum(end <= self.frozen for end in itertools.accumulate(base.stack_sizes))

    def initial(self, base: Model, seed: int) -> Trainable:
        """Float32, and sharing no memory with `base`."""
        shardings = jax.tree.map(lambda array: array.sharding, self.abstract(base))
        # Not one program: it would compile a random generator for every projection of every layer.
        return jax.device_put(self._initial(base, seed), shardings)

    def abstract(self, base: Model) -> Trainable:
        shapes = jax.eval_shape(self._initial, base, 0)
        replicated = jax.tree.map(lambda _: sharding(base.compute.mesh, ()), shapes)
        shardings = replicated if self.rank else jax.tree.map(lambda weight: weight.sharding, base.weights)
        return jax.tree.map(
            lambda a, s: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=s), shapes, shardings
        )

    def working_copy(self, base: Model, trainable: Trainable) -> Trainable:
        """The weights in the compute dtype, cast once per step and not at every use."""
        if self.rank or base.compute.dtype == jnp.float32:
            return trainable
        return _cast(trainable, base.compute.dtype)

    def apply(self, base: Model, trainable: Trainable) -> Model:
        if self.rank:
            return base.replace(lora=scale_lora(trainable, self.scale))
        return base.replace(weights=trainable)

    def _initial(self, base: Model, seed: int) -> Trainable:
        if self.rank:
            return init_lora(base, self.rank, self.frozen, jax.random.key(seed))
        return jax.tree.map(lambda weight: jnp.array(weight, jnp.float32), base.weights)


def with_threshold(model: Model, threshold: Threshold) -> Model:
    """The trained model with the update in the rank that its LoRA keeps free, or else in the weight itself."""
    detector, push = (np.array(vector, np.float32) for vector in threshold)
    if model.lora:
        return model.replace(lora=with_last_rank(model.lora, detector, push))
    *lower, last = model.weights["stacks"]
    down = last["down"] | {"weight": last["down"]["weight"].at[-1].add(np.outer(push, detector))}
    return model.replace(weights=model.weights | {"stacks": [*lower, last | {"down": down}]})


@functools.partial(programs.jit, static_argnums=1)
def _cast(weights: Params, dtype: jnp.dtype) -> Params:
    return jax.tree.map(lambda weight: weight.astype(dtype), weights)
