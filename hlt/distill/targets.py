"""How much each token of a step's completions counts, in each of the loss's terms."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import struct

from hlt.distill.settings import Recipe
from hlt.model.continuation import Continuation, lay_out, per_prompt
from hlt.model.decoder import Chunk, Model
from hlt.model.prefill import Prefill
from hlt.model.tree import Tokens
from hlt.runtime.compute import Compute


class Example(NamedTuple):
    student: Tokens  # the prompt that each model sees
    teacher: Tokens
    gold: Tokens
    seeds: np.ndarray  # [rollouts] uint32
    teacher_odds: float = 0.0  # the log-odds of a call, for a teacher that is told; 0 leaves it its own


class Weighted(NamedTuple):
    """A completion, with two weights for each of its tokens, and one for its choice to call."""

    tokens: Tokens
    soft: np.ndarray  # of the KL to the teacher's distribution
    hard: np.ndarray  # of the cross-entropy on the token itself
    decision: float = 0.0  # of the cross-entropy on whether to call; it is negative for a reply
    teacher_odds: float = 0.0  # as in `Example`


WeightedCompletions = list[list[list[Weighted]]]  # per row and prompt


class Distributions(NamedTuple):
    """The teacher's distribution at each place. Logits would be too large to keep, so this holds their inputs."""

    hidden: jax.Array  # [rows, places, the teacher's width]
    head: Model


class Targets(struct.PyTreeNode):
    """What each place of a continuation is trained toward. The arrays are [rows, places]."""

    soft: jax.Array
    hard: jax.Array
    decision: jax.Array
    teacher_odds: jax.Array
    tokens: jax.Array
    teacher: Distributions | None
    loss: str = struct.field(pytree_node=False)
    top_k: int = struct.field(pytree_node=False)
    call_token: int = struct.field(pytree_node=False)


def weigh(
    samples: Sequence[Tokens], example: Example, recipe: Recipe, call_token: int | None
) -> list[Weighted]:
    """The completions that one example is trained on. `call_token` is the first token of any call."""

    def is_reply(tokens: Tokens) -> bool:
        return call_token is not None and tokens[0] != call_token

    def weights(tokens: Tokens) -> np.ndarray:
        return np.full(len(tokens), recipe.reply_weight if is_reply(tokens) else 1.0)

    def hard(tokens: Tokens, scale: float = 1.0) -> Weighted:
        # A reply's first word is style too, and would drown the choice not to call. So that choice has a term of its
        # own, which tops it up to `decision_weight`.
        lacking = 0.0 if call_token is None else max(recipe.decision_weight - weights(tokens)[0], 0.0)
        decision = -lacking if is_reply(tokens) else lacking
        return Weighted(tokens, np.zeros(len(tokens)), scale * weights(tokens), scale * decision)

    def soft(tokens: Tokens, first: float = 1.0) -> Weighted:
        own = np.array([first, *weights(tokens)[1:]])
        return Weighted(tokens, own, np.zeros(len(tokens)), teacher_odds=example.teacher_odds)

    if not recipe.soft_targets:
        return [hard(tokens) for tokens in samples]
    if not recipe.adds_gold:
        return [soft(tokens) for tokens in samples]
    # A small teacher is often wrong about whether to call, so the gold alone teaches the first token. Samples that
    # decide otherwise are left out: the teacher could only show how to go on with a mistake.
    agreeing = [tokens for tokens in samples if is_reply(tokens) == is_reply(example.gold)]
    return [
        *(soft(tokens, first=0) for tokens in agreeing),
        hard(example.gold, recipe.gold_weight * len(samples)),
    ]


def cut_unlikely(completion: Weighted, log_probs: np.ndarray, floor: float) -> Weighted:
    """Ends the KL at the first token whose probability under the teacher is below `floor`.

    After such a token, say half of an ID that the teacher never saw, the teacher can only guess.
    """
    likely_so_far = np.cumprod([True, *~(np.exp(log_probs) < floor)])
    return completion._replace(soft=completion.soft * likely_so_far)


def lay_out_weighted(compute: Compute, prompts: Prefill, completions: WeightedCompletions) -> Continuation:
    return lay_out(compute, prompts, per_prompt(lambda own: [each.tokens for each in own], completions))


def place_targets(
    compute: Compute,
    prompts: Prefill,
    completions: WeightedCompletions,
    teacher: Distributions | None,
    recipe: Recipe,
    call_token: int | None,
) -> tuple[Chunk, Targets]:
    """The completions as a chunk that follows the prompts. Where they share a prefix, their weights add up."""
    continuation = lay_out_weighted(compute, prompts, completions)
    shape = continuation.chunk.tokens.shape
    (soft, hard, decision, odds), tokens = np.zeros((4, *shape), np.float32), np.zeros(shape, np.int32)
    for row, groups in enumerate(zip(continuation.places, completions, strict=True)):
        for group in zip(*groups, strict=True):
            for places, completion in zip(*group, strict=True):
                soft[row, places] += completion.soft
                hard[row, places] += completion.hard
                decision[row, places[0]] += completion.decision
                odds[row, places[0]] = completion.teacher_odds
                tokens[row, places] = completion.tokens  # only a prompt's last completion has hard weights
    targets = Targets(soft, hard, decision, odds, tokens, teacher, recipe.loss, recipe.top_k, call_token or 0)
    return continuation.chunk, targets
