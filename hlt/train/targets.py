"""What is wanted at each place of a step's completions, and where a student's sample stops counting."""

from collections.abc import Sequence

import jax
import numpy as np
from flax import struct

from hlt.model.continuation import Completions, Continuation
from hlt.model.decoder import Model
from hlt.model.tree import Tokens
from hlt.train.recipe import Recipe

_SETTLED = 20.0  # nats. A mask would make the reverse KL infinite.

Decisions = Sequence[Sequence[bool]]  # per row and prompt: is the gold a call?


class Targets(struct.PyTreeNode):
    """A teacher's distribution, or else a token. The arrays are [rows, places]."""

    counts: jax.Array  # how many completions pass through the place
    weights: jax.Array  # of the place's loss, for each of them
    tokens: jax.Array
    shifts: jax.Array  # added to the teacher's logit of the place's token
    loss: str = struct.field(pytree_node=False)
    top_k: int = struct.field(pytree_node=False)
    teacher_hidden: jax.Array | None = None  # [rows, places, teacher's width]
    teacher_head: Model | None = None


def place_targets(continuation: Continuation, completions: Completions, recipe: Recipe) -> Targets:
    shape = continuation.chunk.tokens.shape
    counts, tokens = np.zeros((2, *shape), np.int32)
    for row, groups in enumerate(zip(continuation.places, completions, strict=True)):
        for group_places, group in zip(*groups, strict=True):
            for places, completion in zip(group_places, group, strict=True):
                counts[row, places[: len(completion)]] += 1
                tokens[row, places[: len(completion)]] = completion
    weights, shifts = np.ones(shape, np.float32), np.zeros(shape, np.float32)
    return Targets(counts, weights, tokens, shifts, recipe.loss, recipe.top_k)


def settle_decisions(
    targets: Targets, continuation: Continuation, calls: Decisions, opener: int, weight: float
) -> Targets:
    """Conditions the teacher's first token on the gold's kind: the `opener` of a call, or any other token."""
    weights, tokens, shifts = (np.array(part) for part in (targets.weights, targets.tokens, targets.shifts))
    for row, groups in enumerate(zip(continuation.places, calls, strict=True)):
        for group_places, is_call in zip(*groups, strict=True):
            first = row, group_places[0][0]  # a prompt's completions all start here
            weights[first], tokens[first], shifts[first] = weight, opener, _SETTLED if is_call else -_SETTLED
    return targets.replace(weights=weights, tokens=tokens, shifts=shifts)


def cut_wrong_decisions(completions: Completions, calls: Decisions, opener: int) -> Completions:
    """Keeps only the first token of a call where the gold replies, and of a reply where it calls."""
    return [
        [
            [completion if (completion[0] == opener) == is_call else completion[:1] for completion in group]
            for group, is_call in zip(*row, strict=True)
        ]
        for row in zip(completions, calls, strict=True)
    ]


def cut_unlikely(completions: Completions, log_probs: Completions, floor: float) -> Completions:
    """Ends each at its first token below the `floor`. Past half an ID that it never saw, a teacher guesses."""

    def cut(completion: Tokens, scores: np.ndarray) -> Tokens:
        unlikely = np.flatnonzero(np.exp(scores) < floor)
        return completion[: unlikely[0] + 1] if unlikely.size else completion

    return [
        [list(map(cut, *group)) for group in zip(*row, strict=True)]
        for row in zip(completions, log_probs, strict=True)
    ]
