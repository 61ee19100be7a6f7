"""Decodes several tokens in a pass, by checking a guess at what comes next. The guess never changes the result.

A call is mostly its syntax, its tool's names and values from the conversation, so a guess is looked up there. On a
CPU, a pass over a few tokens costs little more than a pass over one. The host runs the loop, and only one layer is
compiled for each shape.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hlt.attention import TreeMask
from hlt.model.architecture import LINEAR
from hlt.model.continuation import join_positions, split_positions
from hlt.model.decoder import Chunk, Model, constrain_cache, forward, head_only, logits
from hlt.model.layers import Memory
from hlt.model.prefill import Prefill, length_bucket
from hlt.model.rating import call_odds
from hlt.model.tree import Tokens, bucket, forks, padded, shared_length
from hlt.runtime.compute import Compute
from hlt.runtime.mesh import constrain

Draw = Callable[[jax.Array, jax.Array], jax.Array]  # a token, from logits and a key; a new one compiles again

# The tokens in a pass. From 8 up, attention reads all of the cache, which only many sequences repay.
_PASS_FOR_FEW, _PASS_FOR_MANY, _FEW_SEQUENCES = 7, 32, 4
_FEWEST_SLOTS, _SPARE_SLOTS = 2048, 256
_LONGEST_MATCH = 8


@dataclasses.dataclass(eq=False)
class Completion:
    """One sequence, as far as it has come."""

    prompt: Tokens
    seed: int
    hints: Sequence[Tokens] = ()  # replies that may come, to look drafts up in
    gold: Tokens | None = None  # the first draft, which is rated as `rating.rate` does
    watch: Callable[[Tokens], None] = lambda tokens: None  # is shown the tokens so far, after each pass
    tokens: Tokens = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))
    branch: int = -1  # -1 once it has stopped
    call_odds: float | None = None
    follows_gold: bool | None = None

    @functools.cached_property
    def context(self) -> Tokens:
        """Each hint follows the prompt's end, so that it also gives the very first draft."""
        opened = [np.append(self.prompt[-_LONGEST_MATCH:], hint) for hint in self.hints]
        return np.concatenate([*opened, self.prompt])

    @property
    def text(self) -> Tokens:
        return np.append(self.context, self.tokens)


def suits(model: Model) -> bool:
    """Where layers are scanned, the loop stays on the device. Linear attention cannot take a token back."""
    return not model.compute.scan and LINEAR not in model.architecture.pattern


def look_up(text: Tokens, most: int) -> tuple[Tokens, int]:
    """What followed the latest of the longest earlier matches of the text's end, and that match's length."""
    ends, matched = np.arange(len(text) - 1), 0
    while matched < min(_LONGEST_MATCH, len(text)):
        longer = ends[(ends >= matched) & (text[ends - matched] == text[-1 - matched])]
        if not longer.size:
            break
        ends, matched = longer, matched + 1
    return (text[ends[-1] + 1 :][:most] if matched else text[:0]), matched


def decode(
    model: Model,
    prefill: Prefill,
    groups: Sequence[Sequence[Sequence[Completion]]],
    draw: Draw,
    limit: int,
    stop_ids: tuple[int, ...],
    call_token: int | None = None,
) -> None:
    """Writes the completions of each row and prompt. With a `call_token`, each has a gold, which is rated."""
    stride = max(len(group) for row in groups for group in row)
    for tree, own in zip(prefill.trees, groups, strict=True):
        for branch, group in zip(tree.branches, own, strict=True):
            for index, each in enumerate(group):
                each.branch = branch * stride + index
    room = _Room(model, prefill, stride)
    while any(live := [[each for group in row for each in group if each.branch >= 0] for row in groups]):
        if call_token is None:
            most = max(map(len, live))
            size = _PASS_FOR_FEW if most <= _FEW_SEQUENCES else bucket(most, least=_PASS_FOR_MANY)
            drafts = [_share_out(row, size - len(row)) for row in live]
        else:
            drafts = [[each.gold[:-1] for each in row if each.gold is not None] for row in live]
            size = length_bucket(model.compute, max(sum(len(draft) + 1 for draft in row) for row in drafts))
        tokens, positions, branches, seeds, steps = _lay_out(live, drafts, size)
        hidden = room.run(tokens, positions, branches)
        drawn, *ratings = jax.device_get(
            _read_off(head_only(model), hidden, seeds.view(np.uint32), steps, draw, call_token)
        )
        for row in range(len(live)):
            start = 0
            for each, draft in zip(live[row], drafts[row], strict=True):
                end = start + len(draft) + 1
                if ratings and each.gold is not None:
                    best, odds = (figure[row, start:end] for figure in ratings)
                    each.call_odds, each.follows_gold = float(odds[0]), bool((best == each.gold)[1:].all())
                # The token after the last right guess is the model's own, so every pass gains one at least.
                new = drawn[row, start : start + shared_length(draft, drawn[row, start:end]) + 1]
                stops = np.flatnonzero(np.isin(new, stop_ids))
                each.tokens = np.append(each.tokens, new[: stops[0] + 1] if stops.size else new)[:limit]
                if stops.size or len(each.tokens) == limit:
                    each.branch = -1
                each.watch(each.tokens)
                room.take_back(row, start + len(new), end)
                start = end
        call_token = None


def _share_out(row: Sequence[Completion], spare: int) -> list[Tokens]:
    """A draft for each, of `spare` tokens in all. The longer its match, the more of them a draft gets."""
    found = [look_up(each.text, spare) for each in row]
    doubts = sorted(
        ((place + 1) / matched, index)
        for index, (draft, matched) in enumerate(found)
        for place in range(len(draft))
    )
    chosen = [index for _, index in doubts[:spare]]
    return [draft[: chosen.count(index)] for index, (draft, _) in enumerate(found)]


def _lay_out(rows: list[list[Completion]], drafts: list[list[Tokens]], size: int) -> np.ndarray:
    """[5, rows, size]: each input's token, position, branch, seed and step. A sequence's last token leads."""
    inputs = np.zeros((5, len(rows), size), np.int64)
    inputs[2] = -1
    for row in range(len(rows)):
        start = 0
        for each, draft in zip(rows[row], drafts[row], strict=True):
            steps = len(each.tokens) + np.arange(len(draft) + 1)
            own = np.append(each.text[-1], draft), len(each.prompt) - 1 + steps, each.branch, each.seed, steps
            inputs[:, row, start : start + len(steps)] = np.broadcast_arrays(*own)
            start += len(steps)
    return inputs.astype(np.int32)


class _Room:
    """A copy of the prompts' cache that is written in place. It sheds what no live sequence sees."""

    def __init__(self, model: Model, prefill: Prefill, stride: int) -> None:
        self._model, self._cache, self._is_own = model, prefill.cache, False
        self._first = padded([tree.first for tree in prefill.trees], prefill.size) * stride
        self._end = padded([tree.end for tree in prefill.trees], prefill.size) * stride
        self._branches, self._offset = bucket(prefill.width * stride, least=_PASS_FOR_MANY), 0

    def run(self, tokens: np.ndarray, positions: np.ndarray, branches: np.ndarray) -> jax.Array:
        """[rows, tokens, width] for inputs [rows, tokens]. A branch that has none here has ended."""
        self._make_room(branches)
        new = np.s_[:, self._offset : self._offset + tokens.shape[1]]
        self._first[new], self._end[new] = np.maximum(branches, 0), branches + 1
        # JAX may read a NumPy array late, and `take_back` changes this one.
        mask = TreeMask(
            branches, self._first.copy(), self._end.copy(), np.int32(self._offset), self._branches
        )
        chunk = Chunk(tokens, positions, mask, forks(self._branches))
        result = forward(self._model, chunk, self._cache, in_place=True)
        self._cache = result.cache
        return result.hidden

    def take_back(self, row: int, start: int, end: int) -> None:
        """Hides the last pass's tokens from `start` to `end`."""
        self._end[row, self._offset + start : self._offset + end] = 0

    def _make_room(self, branches: np.ndarray) -> None:
        kept = []
        for first, end, live in zip(self._first, self._end, np.sort(branches), strict=True):
            kept.append(np.flatnonzero(np.searchsorted(live, first) < np.searchsorted(live, end)))
        most, size, slots = max(map(len, kept)), branches.shape[1], self._first.shape[1]
        wanted = bucket(most + max(size, _SPARE_SLOTS), least=_FEWEST_SLOTS)
        self._offset = max(row.max(initial=-1) for row in kept) + 1
        if self._is_own and self._offset + size <= slots <= wanted:
            return
        taken = padded(kept, wanted)
        self._cache = [_take(self._model.compute, stack, taken) for stack in self._cache]
        self._first = padded([row[own] for row, own in zip(self._first, kept, strict=True)], wanted)
        self._end = padded([row[own] for row, own in zip(self._end, kept, strict=True)], wanted)
        self._offset, self._is_own = most, True


@functools.partial(jax.jit, static_argnums=0)
def _take(compute: Compute, stack: Memory, slots: jax.Array) -> Memory:
    """The stack's `slots` [rows, slots]."""
    take = jax.vmap(lambda row, slots: row[:, :, slots], (1, 0), 1)
    return jax.tree.map(lambda array: constrain_cache(compute, take(array, slots)), stack)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _read_off(
    head: Model, hidden: jax.Array, seeds: jax.Array, steps: jax.Array, draw: Draw, call_token: int | None
) -> list[jax.Array]:
    """[rows, tokens] each: the token drawn, and with a `call_token` the best token and the odds of a call."""

    def one(scores: jax.Array, seed: jax.Array, step: jax.Array) -> list[jax.Array]:
        token = draw(scores, jax.random.fold_in(jax.random.key(seed), step))
        return (
            [token] if call_token is None else [token, jnp.argmax(scores), call_odds(scores, call_token)[0]]
        )

    def chunk(inputs: list[jax.Array]) -> list[jax.Array]:
        return jax.vmap(jax.vmap(one))(logits(head, inputs[0]), *inputs[1:])

    chunks = jax.lax.map(chunk, [split_positions(array) for array in (hidden, seeds, steps)])
    return [constrain(head.compute.mesh, join_positions(each, hidden.shape[1])) for each in chunks]
