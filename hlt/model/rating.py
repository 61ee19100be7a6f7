"""Rates a gold reply in one pass, with no decoding: would the model open a call, and would it write this one?"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hlt.model.continuation import continue_from, join_positions, lay_out, per_prompt, split_positions
from hlt.model.decoder import NEVER, Cache, Chunk, Model, head_only, logits
from hlt.model.prefill import Prefill
from hlt.model.tree import Tokens, padded
from hlt.runtime import programs
from hlt.runtime.mesh import constrain


class Rating(NamedTuple):
    call_odds: float  # the log-odds that the first token opens a call
    call_lead: float  # that token's logit less the best other's, so greedy decoding calls if it is above 0
    follows: bool  # after the gold's first token, greedy decoding writes all the rest of it
    neurons: np.ndarray  # [tokens, mlp_width]: the last MLP's activations before each of the gold's tokens
    hidden: np.ndarray  # [width]: the last layer's output before the first


def rate(
    model: Model, prefill: Prefill, golds: Sequence[Sequence[Tokens]], call_token: int
) -> list[list[Rating]]:
    """Per row and prompt, the rating of its gold."""
    continuation = lay_out(model.compute, prefill, per_prompt(lambda tokens: [tokens], golds))
    hidden, neurons = model.compute.program(_last_layer)(model, prefill.cache, continuation.chunk)
    targets = padded([np.concatenate([[], *row]) for row in golds], hidden.shape[1])
    odds, lead, is_best, neurons, hidden = jax.device_get(
        _read_off(head_only(model), hidden, neurons, targets, call_token)
    )

    def rating(row: int, places: np.ndarray) -> Rating:
        first, follows = (row, places[0]), bool(is_best[row, places[1:]].all())
        return Rating(
            float(odds[first]), float(lead[first]), follows, neurons[row, places], hidden[first].copy()
        )

    return [[rating(row, places) for [places] in groups] for row, groups in enumerate(continuation.places)]


def call_odds(scores: jax.Array, call_token: int) -> tuple[jax.Array, jax.Array]:
    """From logits [..., vocabulary], the token's log-odds and its lead over the best other."""
    others = jnp.where(jnp.arange(scores.shape[-1]) == call_token, NEVER, scores)
    own = scores[..., call_token]
    return own - jax.nn.logsumexp(others, axis=-1), own - others.max(-1)


def _last_layer(model: Model, cache: Cache, chunk: Chunk) -> tuple[jax.Array, jax.Array | None]:
    result = continue_from(model, cache, chunk, inspect=True)
    return result.hidden, result.neurons


@programs.jit
def _read_off(
    head: Model, hidden: jax.Array, neurons: jax.Array, targets: jax.Array, call_token: int
) -> list[jax.Array]:
    def chunk(inputs: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        scores = logits(head, inputs[0])
        return *call_odds(scores, call_token), scores.argmax(-1) == inputs[1]

    chunks = jax.lax.map(chunk, (split_positions(hidden), split_positions(targets)))
    figures = [join_positions(each, hidden.shape[1]) for each in chunks]
    return [constrain(head.compute.mesh, each) for each in (*figures, neurons, hidden)]
