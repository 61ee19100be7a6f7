"""Reads prompts into a cache. Each data shard has one row, and each row holds a tree of prompts.

A prompt's last token is left out: it opens every continuation, so that a guard can bias it and a loss can
start at it while the prompt's cache stays as it is.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hlt.attention import TreeMask
from hlt.model.architecture import LINEAR
from hlt.model.decoder import Cache, Chunk, Model, constrain_cache, empty_cache, forward
from hlt.model.layers import Memory
from hlt.model.tree import Tokens, Tree, bucket, forks, pack, padded
from hlt.runtime.compute import Compute

Rows = Sequence[Sequence[Tokens]]  # per row, its prompts


@dataclasses.dataclass(frozen=True)
class Prefill:
    prompts: Rows
    trees: list[Tree]  # per row; slot s of a tree is slot s of the cache
    cache: Cache

    @property
    def size(self) -> int:
        """The first slot that is free in every row."""
        return max(map(len, self.trees))

    @property
    def width(self) -> int:
        """The most prompts in any row."""
        return max(map(len, self.prompts))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves(self.cache))


def length_bucket(compute: Compute, length: int) -> int:
    return bucket(length, compute.hardware.length_sizes, least=128)


def slot_bucket(compute: Compute, slots: int) -> int:
    return bucket(slots, compute.hardware.slot_sizes, least=256)


def _reading_order(compute: Compute, start: int, size: int) -> tuple[list[tuple[int, int]], int]:
    """The first slot and padded length of each chunk from `start` to `size`, and the slots that they need."""
    longest = compute.hardware.prefill_chunk
    chunks = []
    while start < size:  # Each length is compiled, so there are only three.
        rest = bucket(size - start, 4, least=longest // 4)
        chunks.append(
            (start, max(length for length in (longest, longest // 2, longest // 4) if length <= rest))
        )
        start += chunks[-1][1]
    return chunks, slot_bucket(compute, sum(chunks[-1]) if chunks else size)


def pack_prompts(prompts: Rows) -> list[Tree]:
    return [pack([prompt[:-1] for prompt in row]) for row in prompts]


def one_chunk(compute: Compute, trees: Sequence[Tree]) -> Chunk:
    """All of the prompts in one pass, as a backward pass needs them."""
    length = length_bucket(compute, max(map(len, trees)))
    return _prompt_chunk(compute, trees, 0, length, length)


def _prompt_chunk(compute: Compute, trees: Sequence[Tree], start: int, length: int, slots: int) -> Chunk:
    """The tokens in slots `start` to `start + length`, against a cache of `slots`."""
    window, width = slice(start, start + length), max(len(tree.paths) for tree in trees)
    mask = TreeMask(
        branch=padded([tree.first[window] for tree in trees], length, -1),
        first=padded([tree.first for tree in trees], slots),
        end=padded([tree.end for tree in trees], slots),
        offset=np.int32(start),
        branches=bucket(width, least=compute.hardware.least_branches),
    )
    tokens = padded([tree.tokens[window] for tree in trees], length)
    return Chunk(tokens, padded([tree.positions[window] for tree in trees], length), mask, forks(width))


def prefill(model: Model, prompts: Rows, earlier: Sequence[Prefill] = ()) -> Prefill:
    """Computes each distinct prefix once, and none that an `earlier` prefill of this model holds."""
    if LINEAR in model.architecture.pattern:
        earlier = ()  # Its cache has a state for the end of each prompt, and none for the prefixes on the way.
    trees, origins = zip(
        *(_reuse(tree, row, earlier) for row, tree in enumerate(pack_prompts(prompts))), strict=True
    )
    size = max(map(len, trees))
    known = [int((origin[0] >= 0).sum()) for origin in origins]
    start = min((count for count, tree in zip(known, trees, strict=True) if count < len(tree)), default=size)
    chunks, slots = _reading_order(model.compute, start, size)

    cache = empty_cache(model, slots, len(forks(max(map(len, prompts)))))
    for index, source in enumerate(earlier):
        taken = padded([np.where(origin[0] == index, origin[1], -1) for origin in origins], slots, -1)
        if taken.max() >= 0:
            cache = [_copy(model.compute, *stacks, taken) for stacks in zip(cache, source.cache, strict=True)]
    for at, length in chunks:
        cache = model.compute.program(read_chunk, donate_argnums=2)(
            model, _prompt_chunk(model.compute, trees, at, length, slots), cache
        )
    return Prefill(prompts, list(trees), cache)


def read_chunk(model: Model, chunk: Chunk, cache: Cache) -> Cache:
    return forward(model, chunk, cache, in_place=True).cache


def _reuse(tree: Tree, row: int, earlier: Sequence[Prefill]) -> tuple[Tree, np.ndarray]:
    """Moves the known tokens to the front. Gives [2, slots]: which prefill holds each and where, or -1."""
    origin = np.full((2, len(tree)), -1, np.int32)
    for path in tree.paths:
        for index, source in enumerate(earlier):
            found = source.trees[row].find(tree.tokens[path])
            slots = path[: len(found)]
            new = origin[0, slots] < 0
            origin[0, slots[new]], origin[1, slots[new]] = index, found[new]
    order = np.argsort(origin[0] < 0, kind="stable")
    return tree.reordered(order), origin[:, order]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _copy(compute: Compute, target: Memory, source: Memory, taken: jax.Array) -> Memory:
    """Fills `target` from the slots of `source` that `taken` [rows, slots] names, where it is not -1."""

    def copy(old: jax.Array, new: jax.Array) -> jax.Array:
        gathered = jax.vmap(lambda row, slots: row[:, :, slots], (1, 0), 1)(new, jnp.maximum(taken, 0))
        return constrain_cache(compute, jnp.where(taken[None, :, None, :, None] >= 0, gathered, old))

    return jax.tree.map(copy, target, source)
