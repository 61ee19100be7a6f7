"""Muon for LoRA, and AdamW for all weights. A step that is not finite changes nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from hlt.distill.settings import Recipe
from hlt.distill.student import Sums
from hlt.model.tuning import Trainable
from hlt.runtime import programs

Figures = dict[str, jax.Array]  # the scalars that a step logs

_FINAL_SHARE = 0.1  # of the peak learning rate
_MOMENTUM = 0.9  # Muon's
_ADAMS_SIZE = 0.2  # the root mean square of a typical AdamW update, which Muon's is scaled to


class TrainState(NamedTuple):
    weights: Trainable  # float32
    optimizer: Any


def learning_rate(recipe: Recipe) -> optax.Schedule:
    """The rate for a count of earlier updates. The first is above zero, so that no step is wasted."""
    warmup, peak = min(round(recipe.warmup * recipe.steps), recipe.steps - 1), recipe.learning_rate
    return optax.warmup_cosine_decay_schedule(
        peak / (warmup + 1), peak, warmup, recipe.steps, peak * _FINAL_SHARE
    )


def abstract_state(recipe: Recipe, weights: Trainable) -> TrainState:
    """The shapes and shardings of the state of abstract `weights`. The moments are sharded like them."""
    rule, replicated = _rule(recipe), _replicated(weights)
    optimizer = optax.tree_utils.tree_map_params(
        rule,
        lambda _, weight: weight,
        jax.eval_shape(rule.init, weights),
        weights,
        transform_non_params=lambda array: jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=replicated
        ),
    )
    return TrainState(weights, optimizer)


def initial_state(recipe: Recipe, weights: Trainable, like: TrainState, updates: int = 0) -> TrainState:
    """With no momentum, and the learning rate that follows so many `updates`."""

    def initial(weights: Trainable) -> Any:
        return optax.tree_utils.tree_set(_rule(recipe).init(weights), count=jnp.int32(updates))

    return TrainState(weights, jax.jit(initial, out_shardings=_shardings(like.optimizer))(weights))


def updater(recipe: Recipe, like: TrainState) -> Callable[[TrainState, Sums], tuple[TrainState, Figures]]:
    """The compiled update. It reuses the memory of the state that it is given."""

    def update(state: TrainState, sums: Sums) -> tuple[TrainState, Figures]:
        norm = optax.tree_utils.tree_norm(sums.gradients) / sums.tokens
        # One factor takes the mean and clips, so that no second copy of the gradients is made.
        factor = jnp.minimum(1, recipe.clip_norm / norm) / sums.tokens

        def apply(state: TrainState) -> TrainState:
            gradients = optax.tree_utils.tree_scale(factor, sums.gradients)
            updates, optimizer = _rule(recipe).update(gradients, state.optimizer, state.weights)
            return TrainState(optax.apply_updates(state.weights, updates), optimizer)

        finite = jnp.isfinite(sums.loss + norm)
        figures = {"loss": sums.loss / sums.tokens, "entropy": sums.entropy / sums.tokens, "grad_norm": norm}
        return jax.lax.cond(finite, apply, lambda state: state, state), figures | {"applied": finite}

    return programs.jit(update, donate_argnums=0, out_shardings=(_shardings(like), _replicated(like)))


def _rule(recipe: Recipe) -> optax.GradientTransformation:
    """Adam spends its step on one direction, how readily the model calls. Muon gives each direction an equal share."""
    if not recipe.lora_rank:  # Muon would have to gather each sharded weight.
        return optax.adamw(learning_rate(recipe), weight_decay=recipe.weight_decay)
    matrices = optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1)  # of [layers, out, in]
    return optax.chain(
        optax.contrib.scale_by_muon(
            beta=_MOMENTUM, weight_dimension_numbers=lambda tree: jax.tree.map(lambda _: matrices, tree)
        ),
        optax.stateless_with_tree_map(lambda update, _: update * _ADAMS_SIZE * max(update.shape[1:]) ** 0.5),
        optax.add_decayed_weights(recipe.weight_decay),
        optax.scale_by_learning_rate(learning_rate(recipe)),
    )


def _shardings(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, tree)


def _replicated(tree: Any) -> jax.NamedSharding:
    return jax.NamedSharding(jax.tree.leaves(tree)[0].sharding.mesh, jax.P())
