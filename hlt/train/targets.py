"""What is wanted at each place of a step's completions, and where a student's sample stops counting."""

from collections.abc import Sequence

import jax
import numpy as np
from flax import struct

from hlt.model.continuation import Completions, Continuation
from hlt.model.decoder import Model
from hlt.model.tree import Tokens
from hlt.train.recipe import Recipe


class Targets(struct.PyTreeNode):
    """What each place is trained toward. The arrays are [rows, places]."""

    soft: jax.Array  # the weight of the teacher's distribution
    hard: jax.Array  # the weight of the token
    tokens: jax.Array
    loss: str = struct.field(pytree_node=False)
    top_k: int = struct.field(pytree_node=False)
    teacher_hidden: jax.Array | None = None  # [rows, places, teacher's width]
    teacher_head: Model | None = None


def place_targets(continuation: Continuation, completions: Completions, recipe: Recipe) -> Targets:
    """If the recipe adds the gold, that is each prompt's last completion, and alone sets the first token."""
    shape = continuation.chunk.tokens.shape
    soft, hard, tokens = np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(shape, np.int32)
    for row, groups in enumerate(zip(continuation.places, completions, strict=True)):
        for group_places, group in zip(*groups, strict=True):
            for number, (places, completion) in enumerate(zip(group_places, group, strict=True), 1):
                at = row, places[: len(completion)]
                tokens[at] = completion
                if recipe.adds_gold and number == len(group):
                    hard[at], soft[row, places[0]] = recipe.gold_weight * recipe.rollouts, 0
                else:
                    (soft if recipe.soft_targets else hard)[at] += 1
    return Targets(soft, hard, tokens, recipe.loss, recipe.top_k)


def with_gold(samples: Sequence[Tokens], gold: Tokens, opener: int | None) -> list[Tokens]:
    """The samples that agree with the gold on whether to start with a call's `opener`, and then the gold."""
    return [*(sample for sample in samples if (sample[0] == opener) == (gold[0] == opener)), gold]


def cut_unlikely(completions: Completions, log_probs: Completions, recipe: Recipe) -> Completions:
    """Ends each sample at its first unlikely token. Past half an ID that it never saw, a teacher guesses."""

    def cut(sample: Tokens, scores: np.ndarray) -> Tokens:
        unlikely = np.flatnonzero(np.exp(scores) < recipe.cut_below)
        return sample[: unlikely[0] + 1] if unlikely.size else sample

    def cut_group(group: Sequence[Tokens], scores: Sequence[np.ndarray]) -> list[Tokens]:
        samples = len(group) - recipe.adds_gold
        return [*map(cut, group[:samples], scores), *group[samples:]]

    return [list(map(cut_group, *row)) for row in zip(completions, log_probs, strict=True)]
