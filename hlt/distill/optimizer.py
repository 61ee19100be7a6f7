"""AdamW with warm-up, cosine decay and clipping. A step that is not finite changes nothing."""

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
    """The shapes and shardings of the state of abstract `weights`. Adam's moments are sharded like them."""
    adam, replicated = _adam(recipe), _replicated(weights)
    optimizer = optax.tree_utils.tree_map_params(
        adam,
        lambda _, weight: weight,
        jax.eval_shape(adam.init, weights),
        weights,
        transform_non_params=lambda array: jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=replicated
        ),
    )
    return TrainState(weights, optimizer)


def initial_state(recipe: Recipe, weights: Trainable, like: TrainState) -> TrainState:
    return TrainState(weights, jax.jit(_adam(recipe).init, out_shardings=_shardings(like.optimizer))(weights))


def updater(recipe: Recipe, like: TrainState) -> Callable[[TrainState, Sums], tuple[TrainState, Figures]]:
    """The compiled update. It reuses the memory of the state that it is given."""

    def update(state: TrainState, sums: Sums) -> tuple[TrainState, Figures]:
        norm = optax.tree_utils.tree_norm(sums.gradients) / sums.tokens
        # One factor takes the mean and clips, so that no second copy of the gradients is made.
        factor = jnp.minimum(1, recipe.clip_norm / norm) / sums.tokens

        def apply(state: TrainState) -> TrainState:
            gradients = optax.tree_utils.tree_scale(factor, sums.gradients)
            updates, optimizer = _adam(recipe).update(gradients, state.optimizer, state.weights)
            return TrainState(optax.apply_updates(state.weights, updates), optimizer)

        finite = jnp.isfinite(sums.loss + norm)
        figures = {"loss": sums.loss / sums.tokens, "entropy": sums.entropy / sums.tokens, "grad_norm": norm}
        return jax.lax.cond(finite, apply, lambda state: state, state), figures | {"applied": finite}

    return programs.jit(update, donate_argnums=0, out_shardings=(_shardings(like), _replicated(like)))


def _adam(recipe: Recipe) -> optax.GradientTransformation:
    return optax.adamw(learning_rate(recipe), weight_decay=recipe.weight_decay)


def _shardings(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.sharding, tree)


def _replicated(tree: Any) -> jax.NamedSharding:
    return jax.NamedSharding(jax.tree.leaves(tree)[0].sharding.mesh, jax.P())
