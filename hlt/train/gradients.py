"""The student's passes. A prompt is read once: its cache serves sampling, and then takes the gradient.

    read_prompts -> (sample) -> read_completions -> prompt_gradients

Each is one compiled program on an accelerator, and `plan` compiles these same three.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from hlt.model.continuation import final_hidden, join_positions, split_positions, token_log_probs
from hlt.model.decoder import Cache, Chunk, Model, Params, empty_cache, head_only, logits
from hlt.model.prefill import read_chunk
from hlt.model.tuning import Trainable, Tuning
from hlt.runtime.mesh import constrain
from hlt.train import losses
from hlt.train.targets import Targets


class Student(struct.PyTreeNode):
    base: Model  # under full fine-tuning it holds no weights
    trainable: Trainable
    tuning: Tuning = struct.field(pytree_node=False)
    shardings: tuple[Any, ...] = struct.field(pytree_node=False)  # of the trainable arrays

    @classmethod
    def of(cls, base: Model, trainable: Trainable, tuning: Tuning) -> "Student":
        shardings = tuple(array.sharding for array in jax.tree.leaves(trainable))
        return cls(base if tuning.rank else base.replace(weights={}), trainable, tuning, shardings)

    def placed(self, gradients: Trainable) -> Trainable:
        """Shards gradients as their weights are. Left alone, the compiler keeps them whole on every chip."""
        if self.base.compute.mesh.size == 1:
            return gradients
        return jax.lax.with_sharding_constraint(
            gradients, jax.tree.structure(gradients).unflatten(self.shardings)
        )

    @property
    def model(self) -> Model:
        return self.tuning.apply(self.base, self.trainable)

    @property
    def frozen_stacks(self) -> int:
        return self.tuning.frozen_stacks(self.base) if self.tuning.rank else 0


class Sums(NamedTuple):
    """Sums over completion tokens. They add up over passes, and are divided once, by `tokens`."""

    loss: jax.Array
    entropy: jax.Array
    tokens: jax.Array
    gradients: Trainable


class Pullback(struct.PyTreeNode):
    """A backward pass, less the student's own arrays: a compiled program would return copies of them."""

    arrays: list[jax.Array | None]
    origins: tuple[int | None, ...] = struct.field(pytree_node=False)  # indices into the student's leaves
    structure: Any = struct.field(pytree_node=False)


def read_prompts(student: Student, chunk: Chunk) -> tuple[Cache, Pullback]:
    frozen = student.frozen_stacks

    def read(trainable: Trainable) -> tuple[Cache, Cache]:
        model = student.replace(trainable=trainable).model
        cache = read_chunk(model, chunk, empty_cache(model, chunk.mask.first.shape[1]))
        return cache[frozen:], cache[:frozen]

    upper, backward, lower = jax.vjp(read, student.trainable, has_aux=True)
    arrays, structure = jax.tree.flatten(backward)
    own = {id(leaf): index for index, leaf in enumerate(jax.tree.leaves(student))}
    origins = tuple(own.get(id(array)) for array in arrays)
    return lower + upper, Pullback([None if id(a) in own else a for a in arrays], origins, structure)


def read_completions(student: Student, cache: Cache, chunk: Chunk, targets: Targets) -> tuple[Sums, Cache]:
    """The loss with its gradient through the completions, and the gradient for the prompts' cache."""
    frozen, trains_head = student.frozen_stacks, not student.tuning.rank

    def read(trainable: Trainable, upper: Cache) -> tuple[jax.Array, Params]:
        model = student.replace(trainable=trainable).model
        return final_hidden(model, cache[:frozen] + upper, chunk), head_only(
            model
        ).weights if trains_head else {}

    (hidden, trained_head), backward = jax.vjp(read, student.trainable, cache[frozen:])
    totals, *d_outputs = _score(head_only(student.model), trained_head, hidden, targets)
    gradients, d_cache = backward(tuple(d_outputs))
    return Sums(totals[0], totals[1], totals[2], student.placed(gradients)), d_cache


def prompt_gradients(student: Student, pullback: Pullback, d_cache: Cache) -> Trainable:
    own = jax.tree.leaves(student)
    arrays = [a if at is None else own[at] for a, at in zip(pullback.arrays, pullback.origins, strict=True)]
    [gradients] = jax.tree.unflatten(pullback.structure, arrays)(d_cache)
    return student.placed(gradients)


def add(total: Any, more: Any) -> Any:
    """Sums two trees in float32."""
    return jax.tree.map(lambda a, b: a.astype(jnp.float32) + b.astype(jnp.float32), total, more)


@jax.jit
def _score(
    head: Model, trained: Params, hidden: jax.Array, targets: Targets
) -> tuple[jax.Array, jax.Array, Params]:
    """The sums of loss, entropy and tokens, and the loss's gradients for `hidden` and the `trained` weights.

    A chunk's gradient is taken while its logits are at hand, so none are kept and none are made twice.
    """

    def loss(hidden: jax.Array, trained: Params, part: Targets) -> tuple[jax.Array, jax.Array]:
        scores = logits(head.replace(weights=head.weights | trained), hidden)
        each, counts = -token_log_probs(scores, part.tokens) * part.hard, part.soft + part.hard
        if targets.teacher_head is not None and part.teacher_hidden is not None:
            wanted = logits(targets.teacher_head, part.teacher_hidden)
            first, second = (wanted, scores) if targets.loss == "forward_kl" else (scores, wanted)
            each += losses.kl(first, second, targets.top_k) * part.soft
        totals = jnp.stack([each.sum(), (losses.entropy(scores) * counts).sum(), counts.sum()])
        return totals[0], totals

    def chunk(d_trained: Params, inputs: tuple[jax.Array, Targets]) -> tuple[Params, Any]:
        (d_hidden, more), totals = jax.grad(loss, (0, 1), has_aux=True)(inputs[0], trained, inputs[1])
        return add(d_trained, more), (totals, d_hidden)

    start = jax.tree.map(lambda weight: jnp.zeros(weight.shape, jnp.float32), trained)
    parts = jax.tree.map(split_positions, (hidden, targets.replace(teacher_head=None)))
    d_trained, (totals, d_hidden) = jax.lax.scan(chunk, start, parts)
    d_trained = jax.tree.map(lambda d, weight: d.astype(weight.dtype), d_trained, trained)
    return constrain(head.compute.mesh, totals.sum(0)), join_positions(d_hidden, hidden.shape[1]), d_trained
