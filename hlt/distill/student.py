"""The student's passes. A prompt is read once: its cache serves sampling, and then takes the gradient.

forward:   prompts ──> cache ──> completions ──> loss
backward:  weights <── cache <── completions <── loss
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from hlt.distill import losses
from hlt.distill.targets import Targets
from hlt.model.continuation import final_hidden, join_positions, split_positions
from hlt.model.decoder import Cache, Chunk, Model, Params, empty_cache, forward, head_only, logits
from hlt.model.prefill import Prefill, Rows, one_chunk, pack_prompts
from hlt.model.tuning import Trainable, Tuning
from hlt.runtime import programs
from hlt.runtime.mesh import constrain


class Sums(NamedTuple):
    """Sums over completion tokens. They add up over passes, and are divided once, by `tokens`."""

    loss: jax.Array
    entropy: jax.Array
    tokens: jax.Array
    gradients: Trainable


class Pullback(struct.PyTreeNode):
    """A backward pass. It points to the student's own arrays, since a compiled program would copy them out."""

    arrays: list[jax.Array | None]
    origins: tuple[int | None, ...] = struct.field(pytree_node=False)  # indices into the student's leaves
    structure: Any = struct.field(pytree_node=False)


class Student(struct.PyTreeNode):
    base: Model  # under full fine-tuning it holds no weights
    trainable: Trainable
    tuning: Tuning = struct.field(pytree_node=False)
    shardings: tuple[Any, ...] = struct.field(pytree_node=False)  # of the trainable arrays

    @classmethod
    def of(cls, base: Model, trainable: Trainable, tuning: Tuning) -> "Student":
        shardings = tuple(array.sharding for array in jax.tree.leaves(trainable))
        return cls(base if tuning.rank else base.replace(weights={}), trainable, tuning, shardings)

    @property
    def model(self) -> Model:
        return self.tuning.apply(self.base, self.trainable)

    @property
    def frozen_stacks(self) -> int:
        return self.tuning.frozen_stacks(self.base) if self.tuning.rank else 0

    def read(self, prompts: Rows) -> tuple[Prefill, Pullback]:
        """The prompts' cache, and the backward pass from that cache to the weights."""
        compute, trees = self.base.compute, pack_prompts(prompts)
        cache, pullback = compute.program(_read_prompts)(self, one_chunk(compute, trees))
        return Prefill(prompts, trees, jax.block_until_ready(cache)), pullback

    def gradients(self, prompts: Prefill, pullback: Pullback, chunk: Chunk, targets: Targets) -> Sums:
        """The loss on the completions in `chunk`, with its gradient through them and through the prompts."""
        program = self.base.compute.program
        sums, d_cache = program(_read_completions)(self, prompts.cache, chunk, targets)
        through_prompts = program(_prompt_gradients)(self, pullback, d_cache)
        return jax.block_until_ready(sums._replace(gradients=accumulate(sums.gradients, through_prompts)))


def _read_prompts(student: Student, chunk: Chunk) -> tuple[Cache, Pullback]:
    frozen = student.frozen_stacks

    def read(trainable: Trainable) -> tuple[Cache, Cache]:
        model = student.replace(trainable=trainable).model
        cache = forward(model, chunk, empty_cache(model, chunk.mask.first.shape[1], len(chunk.forks))).cache
        return cache[frozen:], cache[:frozen]

    upper, backward, lower = jax.vjp(read, student.trainable, has_aux=True)
    arrays, structure = jax.tree.flatten(backward)
    own = {id(leaf): index for index, leaf in enumerate(jax.tree.leaves(student))}
    origins = tuple(own.get(id(array)) for array in arrays)
    return lower + upper, Pullback([None if id(a) in own else a for a in arrays], origins, structure)


def _read_completions(student: Student, cache: Cache, chunk: Chunk, targets: Targets) -> tuple[Sums, Cache]:
    """The loss with its gradient through the completions, and the gradient for the prompts' cache."""
    frozen = student.frozen_stacks

    def read(trainable: Trainable, upper: Cache) -> tuple[jax.Array, Params]:
        model = student.replace(trainable=trainable).model
        trained_head = {} if student.tuning.rank else head_only(model).weights
        return final_hidden(model, cache[:frozen] + upper, chunk), trained_head

    (hidden, trained_head), backward = jax.vjp(read, student.trainable, cache[frozen:])
    totals, *d_outputs = _loss(head_only(student.model), trained_head, hidden, targets)
    gradients, d_cache = backward(tuple(d_outputs))
    return Sums(totals[0], totals[1], totals[2], _sharded_like_weights(student, gradients)), d_cache


def _prompt_gradients(student: Student, pullback: Pullback, d_cache: Cache) -> Trainable:
    own = jax.tree.leaves(student)
    arrays = [a if at is None else own[at] for a, at in zip(pullback.arrays, pullback.origins, strict=True)]
    [gradients] = jax.tree.unflatten(pullback.structure, arrays)(d_cache)
    return _sharded_like_weights(student, gradients)


@jax.jit
def _loss(
    head: Model, trained: Params, hidden: jax.Array, targets: Targets
) -> tuple[jax.Array, jax.Array, Params]:
    """The sums of loss, entropy and weights, and the loss's gradients for `hidden` and the `trained` weights.

    It takes a few positions at a time, each with its gradient, so logits are neither kept nor made twice.
    """
    teacher_hidden, teacher_head = targets.teacher or (None, None)

    def loss(hidden: jax.Array, trained: Params, part: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        soft, hard, decision, teacher_odds, tokens, teacher_hidden = part
        student = logits(head.replace(weights=head.weights | trained), hidden)
        each = hard * losses.cross_entropy(student, tokens)
        each += abs(decision) * losses.decision(student, targets.call_token, decision > 0)
        if teacher_head is not None:
            teacher = logits(teacher_head, teacher_hidden)
            each += soft * losses.to_teacher(
                targets.loss, student, teacher, targets.top_k, targets.call_token, teacher_odds
            )
        weight = soft + hard + abs(decision)
        totals = jnp.stack([each.sum(), (weight * losses.entropy(student)).sum(), weight.sum()])
        return totals[0], totals

    def add_part(d_trained: Params, inputs: tuple[jax.Array, Any]) -> tuple[Params, Any]:
        (d_hidden, more), totals = jax.grad(loss, (0, 1), has_aux=True)(inputs[0], trained, inputs[1])
        return _add(d_trained, more), (totals, d_hidden)

    zeros = jax.tree.map(lambda weight: jnp.zeros(weight.shape, jnp.float32), trained)
    weights = targets.soft, targets.hard, targets.decision
    per_position = hidden, (*weights, targets.teacher_odds, targets.tokens, teacher_hidden)
    d_trained, (totals, d_hidden) = jax.lax.scan(add_part, zeros, jax.tree.map(split_positions, per_position))
    d_trained = jax.tree.map(lambda d, weight: d.astype(weight.dtype), d_trained, trained)
    return constrain(head.compute.mesh, totals.sum(0)), join_positions(d_hidden, hidden.shape[1]), d_trained


def _sharded_like_weights(student: Student, gradients: Trainable) -> Trainable:
    """Left alone, the compiler keeps gradients whole on every chip."""
    if student.base.compute.mesh.size == 1:
        return gradients
    shardings = jax.tree.structure(gradients).unflatten(student.shardings)
    return jax.lax.with_sharding_constraint(gradients, shardings)


def _add(total: Any, more: Any) -> Any:
    return jax.tree.map(lambda a, b: a.astype(jnp.float32) + b.astype(jnp.float32), total, more)


accumulate = programs.jit(_add, donate_argnums=0)  # adds two trees in float32, in the first one's memory
