"""Runs given completions after prefilled prompts: for losses, log-probabilities and hidden states."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np

from hlt.attention import TreeMask
from hlt.model.decoder import Cache, Chunk, Influence, Model, Pass, extend_cache, forward, head_only, logits
from hlt.model.prefill import Prefill, length_bucket, slot_bucket
from hlt.model.tree import Tokens, bucket, forks, pack, padded
from hlt.runtime import programs
from hlt.runtime.compute import Compute
from hlt.runtime.mesh import constrain

Completions = Sequence[Sequence[Sequence[Tokens]]]  # per row and prompt, its completions

LOGITS_CHUNK = 256  # positions whose logits exist at one time


@dataclasses.dataclass(frozen=True)
class Continuation:
    chunk: Chunk
    # Per row, prompt and completion: the places in the chunk whose outputs predict its tokens. They depend on
    # the completions alone, so a teacher and a student with different prompts line up place by place.
    places: list[list[list[np.ndarray]]]


def per_prompt(function: Callable[..., Any], *batches: Sequence[Iterable[Any]]) -> list[list[Any]]:
    """`map` over batches that hold one value for each row and prompt."""
    return [[function(*own) for own in zip(*rows, strict=True)] for rows in zip(*batches, strict=True)]


def lay_out(compute: Compute, prefill: Prefill, completions: Completions) -> Continuation:
    """Hangs each prompt's completions from it, as a tree of their own that starts at its last token."""
    # Branch b of the prompts' tree splits into the branches from b * stride on, one for each completion.
    stride = max(len(group) for row in completions for group in row)
    rows, places = [], []
    for prompts, tree, groups in zip(prefill.prompts, prefill.trees, completions, strict=True):
        columns, row_places, size = [np.zeros((4, 0), np.int32)], [], 0
        for prompt, branch, group in zip(prompts, tree.branches, groups, strict=True):
            subtree = pack([np.concatenate([prompt[-1:], completion[:-1]]) for completion in group])
            first, end = subtree.first + branch * stride, subtree.end + branch * stride
            columns.append(np.stack([subtree.tokens, subtree.positions + len(prompt) - 1, first, end]))
            row_places.append([path + size for path in subtree.paths])
            size += len(subtree)
        rows.append(np.concatenate(columns, axis=1))
        places.append(row_places)

    tokens, positions, firsts, ends = zip(*rows, strict=True)
    start, length = prefill.size, length_bucket(compute, max(map(len, tokens)))
    slots = slot_bucket(compute, start + length)

    def per_key(old: list[np.ndarray], new: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([padded(old, start) * stride, padded(new, slots - start)], axis=1)

    mask = TreeMask(
        branch=padded(firsts, length, -1),
        first=per_key([tree.first for tree in prefill.trees], firsts),
        end=per_key([tree.end for tree in prefill.trees], ends),
        offset=np.int32(start),
        branches=bucket(prefill.width * stride, least=compute.hardware.least_branches),
    )
    chunk = Chunk(padded(tokens, length), padded(positions, length), mask, forks(prefill.width, stride))
    return Continuation(chunk, places)


def continue_from(
    model: Model, cache: Cache, chunk: Chunk, influence: Influence | None = None, inspect: bool = False
) -> Pass:
    """`forward` on a continuation's chunk, leaving the prompts' cache as it is."""
    return forward(
        model, chunk, extend_cache(model, cache, chunk.mask.first.shape[1], chunk.forks), influence, inspect
    )


def final_hidden(model: Model, cache: Cache, chunk: Chunk) -> jax.Array:
    return continue_from(model, cache, chunk).hidden


def split_positions(array: jax.Array) -> jax.Array:
    """[rows, positions, ...] to [chunks, rows, few positions, ...], padded with zeros."""
    count = -(-array.shape[1] // LOGITS_CHUNK)
    padding = [(0, 0), (0, -array.shape[1] % count)] + [(0, 0)] * (array.ndim - 2)
    return einops.rearrange(jnp.pad(array, padding), "r (n t) ... -> n r t ...", n=count)


def join_positions(chunks: jax.Array, positions: int) -> jax.Array:
    return einops.rearrange(chunks, "n r t ... -> r (n t) ...")[:, :positions]


def token_log_probs(scores: jax.Array, tokens: jax.Array) -> jax.Array:
    """Of `tokens` [...], under logits [..., vocabulary]."""
    return jnp.take_along_axis(jax.nn.log_softmax(scores), tokens[..., None], axis=-1)[..., 0]


def log_probs(
    model: Model, prefill: Prefill, completions: Sequence[Sequence[Tokens]]
) -> list[list[np.ndarray]]:
    """Per row and prompt, the log-probability of each token of its one completion."""
    continuation = lay_out(model.compute, prefill, per_prompt(lambda tokens: [tokens], completions))
    hidden = model.compute.program(final_hidden)(model, prefill.cache, continuation.chunk)
    targets = padded([np.concatenate([[], *row]) for row in completions], hidden.shape[1])
    scores = np.asarray(_target_log_probs(head_only(model), hidden, targets))
    return [
        [row[places] for [places] in groups] for row, groups in zip(scores, continuation.places, strict=True)
    ]


def inner_log_probs(model: Model, continuation: Continuation, hidden: jax.Array) -> Completions:
    """Per row, prompt and completion, the log-probability of each token but the last, from `final_hidden`.

    Those tokens are the chunk's own, so one that several completions share is scored once.
    """
    parents = np.zeros(hidden.shape[:2], np.int32)
    for row, groups in enumerate(continuation.places):
        for places in itertools.chain.from_iterable(groups):
            parents[row, places[1:]] = places[:-1]
    before = _take_positions(hidden, parents)
    scores = np.asarray(_target_log_probs(head_only(model), before, continuation.chunk.tokens))
    return [
        [[row[places[1:]] for places in group] for group in groups]
        for row, groups in zip(scores, continuation.places, strict=True)
    ]


def last_token_states(model: Model, prefill: Prefill) -> np.ndarray:
    """[rows, prompts, layers, width]: every layer's output at each prompt's last token."""
    chunk = lay_out(model.compute, prefill, per_prompt(lambda prompt: [prompt[-1:]], prefill.prompts)).chunk
    states = model.compute.program(_states)(model, prefill.cache, chunk)
    return einops.rearrange(np.asarray(states, np.float32)[:, :, : prefill.width], "l r p w -> r p l w")


def sequence_logits(model: Model, prefill: Prefill, ids: Tokens) -> np.ndarray:
    """[tokens, vocabulary] for `ids`, whose first token is the prefill's one prompt."""
    completions = per_prompt(lambda _: [np.pad(ids[1:], (0, 1))], prefill.prompts)
    chunk = lay_out(model.compute, prefill, completions).chunk
    hidden = model.compute.program(final_hidden)(model, prefill.cache, chunk)
    whole_head = head_only(model).replace(tokens=model.architecture.vocabulary)
    return np.asarray(_first_row_logits(whole_head, hidden))[: len(ids)]


def _states(model: Model, cache: Cache, chunk: Chunk) -> jax.Array:
    return _on_every_host(model.compute, continue_from(model, cache, chunk, inspect=True).states)


@functools.partial(jax.jit, static_argnums=0)
def _on_every_host(compute: Compute, array: jax.Array) -> jax.Array:
    return constrain(compute.mesh, array)


@programs.jit
def _take_positions(hidden: jax.Array, positions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(hidden, positions[..., None], axis=1)


@programs.jit
def _target_log_probs(head: Model, hidden: jax.Array, targets: jax.Array) -> jax.Array:
    def chunk(inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
        return token_log_probs(logits(head, inputs[0]), inputs[1])

    chunks = jax.lax.map(chunk, (split_positions(hidden), split_positions(targets)))
    return constrain(head.compute.mesh, join_positions(chunks, hidden.shape[1]))


@jax.jit
def _first_row_logits(head: Model, hidden: jax.Array) -> jax.Array:
    return constrain(head.compute.mesh, logits(head, hidden[:1])[0])
