"""Decoding. All of a row's sequences advance together, as branches of its tree of prompts."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from hlt.attention import TreeMask
from hlt.model import drafts
from hlt.model.continuation import per_prompt
from hlt.model.decoder import NEVER, Cache, Chunk, Influence, Model, extend_cache, forward, logits
from hlt.model.prefill import Prefill
from hlt.model.tree import Tokens, bucket, forks, padded
from hlt.policy.protocol import Sampling
from hlt.runtime import programs
from hlt.runtime.mesh import constrain

_BLOCK = 256  # tokens of the vocabulary; see `draw`
_FEWEST_SEQUENCES = 4


class Steering(struct.PyTreeNode):
    """A hook into the loop. Subclasses hold what stays fixed; `state` arrays are [rows, sequences, ...].

    Sequence `i * rollouts + j` of a row is rollout j of its prompt i. The loop drops finished sequences from
    the state, so anything that differs by sequence belongs there.
    """

    def start(self, sequences: int) -> Any:
        """The first state, padded to `sequences` per row."""
        raise NotImplementedError

    def influence(self, state: Any, slots: int) -> Influence:
        """The changes to the next step, whose cache has `slots` slots, the prompts' first."""
        raise NotImplementedError

    def observe(self, state: Any, tokens: jax.Array) -> Any:
        """The state after `tokens` [rows, sequences] were drawn."""
        raise NotImplementedError


class Sequences(struct.PyTreeNode):
    """What the loop knows of each sequence. Every array is [rows, sequences, ...]."""

    branch: jax.Array  # -1 once it has stopped
    token: jax.Array  # the next input
    position: jax.Array
    seed: jax.Array
    output: jax.Array  # [rows, sequences, max_new_tokens], -1 where nothing is written
    steering: Any = None


class Loop(struct.PyTreeNode):
    sequences: Sequences
    cache: Cache
    first: jax.Array  # [rows, slots], as in TreeMask
    end: jax.Array  # [rows, slots]
    offset: jax.Array  # the first free slot
    step: jax.Array


def sample(
    model: Model,
    prefill: Prefill,
    seeds: Sequence[np.ndarray],
    sampling: Sampling,
    stop_ids: tuple[int, ...],
    steering: Steering | None = None,
    hints: Sequence[Sequence[Sequence[Tokens]]] | None = None,
) -> list[list[list[Tokens]]]:
    """Per row and prompt, one completion for each of its `seeds` (per row, [prompts, rollouts] uint32).

    A completion ends with its stop token, unless it ran into the limit. `hints` are likely replies to each
    prompt, which only save time.
    """
    if steering is None and drafts.suits(model):
        groups = per_prompt(
            lambda prompt, own, likely: [drafts.Completion(prompt, seed, likely) for seed in own],
            prefill.prompts,
            seeds,
            hints or per_prompt(lambda _: (), seeds),
        )
        drafts.decode(model, prefill, groups, drawer(sampling), sampling.max_new_tokens, stop_ids)
        return per_prompt(lambda group: [each.tokens for each in group], groups)
    hardware, rollouts = model.compute.hardware, max(row.shape[1] for row in seeds)
    loop = _start(prefill, seeds, sampling.max_new_tokens, steering)
    rows, width = loop.sequences.branch.shape
    each_row = np.arange(rows)[:, None]
    outputs = np.full(loop.sequences.output.shape, -1, np.int32)
    origin = np.tile(np.arange(width), (rows, 1))  # where in `outputs` each of the loop's sequences belongs
    slots, parents = 0, forks(prefill.width, rollouts)
    # The compiled loop returns early if its cache is full, or if a narrower batch would hold what is left.
    while True:
        if int(loop.offset) + width > slots:
            steps = min(sampling.max_new_tokens, hardware.decode_steps)
            slots = bucket(int(loop.offset) + steps * width, 2, least=256)
            first, end = padded(loop.first, slots), padded(loop.end, slots)
            loop = loop.replace(cache=extend_cache(model, loop.cache, slots, parents), first=first, end=end)
            parents = forks(len(parents))
        narrower = width // 4 if hardware.drops_finished and width >= 4 * _FEWEST_SEQUENCES else 0
        loop = _decode(model, loop, np.int32(narrower), len(parents), sampling, stop_ids, steering)
        # All but the cache goes back to NumPy, as in the first call, so an equal shape is not compiled again.
        loop = jax.device_get(loop.replace(cache=[])).replace(cache=loop.cache)
        outputs[each_row, origin] = loop.sequences.output
        finished = loop.sequences.branch < 0
        if finished.all() or loop.step >= sampling.max_new_tokens:
            break
        if (~finished).sum(axis=1).max() <= narrower:
            width = narrower
        kept = each_row, np.argsort(finished, axis=1, kind="stable")[:, :width]
        origin, sequences = jax.tree.map(operator.itemgetter(kept), (origin, loop.sequences))
        loop = loop.replace(sequences=sequences)
    return [
        [
            [tokens[tokens >= 0] for tokens in output[i * rollouts : (i + 1) * rollouts]]
            for i in range(len(prompts))
        ]
        for output, prompts in zip(outputs, prefill.prompts, strict=True)
    ]


def _start(prefill: Prefill, seeds: Sequence[np.ndarray], steps: int, steering: Steering | None) -> Loop:
    """The loop before its first step. Its cache is still the prompts' own, with no room for completions."""
    rollouts = max(row.shape[1] for row in seeds)
    count = prefill.width * rollouts
    width = 1 if count == 1 else bucket(count, least=_FEWEST_SEQUENCES)

    def per_sequence(rows: list[list[int]]) -> np.ndarray:
        return padded([np.repeat(row, rollouts) for row in rows], width)

    branches = [(tree.branches[:, None] * rollouts + np.arange(rollouts)).ravel() for tree in prefill.trees]
    sequences = Sequences(
        branch=padded(branches, width, -1),
        token=per_sequence([[prompt[-1] for prompt in row] for row in prefill.prompts]),
        position=per_sequence([[len(prompt) - 1 for prompt in row] for row in prefill.prompts]),
        seed=padded([row.ravel() for row in seeds], width, dtype=np.uint32),
        output=np.full((len(seeds), width, steps), -1, np.int32),
        steering=None if steering is None else steering.start(width),
    )
    first = padded([tree.first for tree in prefill.trees], prefill.size) * rollouts
    end = padded([tree.end for tree in prefill.trees], prefill.size) * rollouts
    return Loop(sequences, prefill.cache, first, end, np.int32(prefill.size), np.int32(0))


@functools.partial(programs.jit, static_argnames=("branches", "sampling", "stop_ids"), donate_argnames="loop")
def _decode(
    model: Model,
    loop: Loop,
    until: jax.Array,
    branches: int,
    sampling: Sampling,
    stop_ids: tuple[int, ...],
    steering: Steering | None,
) -> Loop:
    """Draws tokens until no row has more than `until` live sequences, or the tokens or slots run out."""
    if model.compute.attention == "cudnn":  # It would pay for the whole prompt again at every token.
        model = model.replace(compute=dataclasses.replace(model.compute, attention="xla"))
    slots = loop.first.shape[1]

    def unfinished(loop: Loop) -> jax.Array:
        live = loop.sequences.branch >= 0
        has_room = (loop.step < sampling.max_new_tokens) & (loop.offset + live.shape[1] <= slots)
        return has_room & (live.sum(axis=1).max() > until)

    def step(loop: Loop) -> Loop:
        now = loop.sequences
        live = now.branch >= 0
        first = jax.lax.dynamic_update_slice_in_dim(
            loop.first, jnp.where(live, now.branch, 0), loop.offset, axis=1
        )
        end = jax.lax.dynamic_update_slice_in_dim(loop.end, now.branch + 1, loop.offset, axis=1)
        mask = TreeMask(now.branch, first, end, loop.offset, branches)
        chunk = Chunk(now.token, now.position, mask, jnp.arange(branches))
        result = forward(
            model, chunk, loop.cache, None if steering is None else steering.influence(now.steering, slots)
        )
        keys = jax.vmap(jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), loop.step)))(now.seed)
        token = jax.vmap(jax.vmap(functools.partial(draw, sampling)))(logits(model, result.hidden), keys)
        after = now.replace(
            branch=jnp.where(jnp.isin(token, np.array(stop_ids, np.int32)), -1, now.branch),
            token=token,
            position=now.position + 1,
            output=now.output.at[:, :, loop.step].set(jnp.where(live, token, -1)),
            steering=None if steering is None else steering.observe(now.steering, token),
        )
        return Loop(after, result.cache, first, end, loop.offset + live.shape[1], loop.step + 1)

    loop = jax.lax.while_loop(unfinished, step, loop)
    on_every_host = jax.tree.map(functools.partial(constrain, model.compute.mesh), loop.replace(cache=[]))
    return on_every_host.replace(cache=loop.cache)


def drawer(sampling: Sampling) -> drafts.Draw:
    """`draw`, as the same function wherever only the limit differs."""
    return _drawer(dataclasses.replace(sampling, max_new_tokens=1))


@functools.lru_cache(maxsize=64)
def _drawer(sampling: Sampling) -> drafts.Draw:
    return functools.partial(draw, sampling)


def draw(sampling: Sampling, scores: jax.Array, key: jax.Array) -> jax.Array:
    """One token from logits [vocabulary]: temperature first, then top-k, then top-p."""
    if sampling.temperature == 0:
        return jnp.argmax(scores)
    scores /= sampling.temperature
    if sampling.top_k or sampling.top_p < 1:
        best, ids = jax.lax.top_k(scores, min(sampling.top_k or scores.size, scores.size))
        mass = jax.nn.softmax(best)
        return ids[
            jax.random.categorical(key, jnp.where(jnp.cumsum(mass) - mass < sampling.top_p, best, NEVER))
        ]
    # Drawing a block and then a token in it is exact, and needs far fewer random numbers than one per token.
    blocks = jnp.pad(scores, (0, -scores.size % _BLOCK), constant_values=NEVER).reshape(-1, _BLOCK)
    block_key, token_key = jax.random.split(key)
    block = jax.random.categorical(block_key, jax.nn.logsumexp(blocks, axis=1))
    return block * _BLOCK + jax.random.categorical(token_key, blocks[block])
