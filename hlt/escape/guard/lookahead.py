"""One pass over some ways in which each reply might begin, on the prompts' cache."""

import dataclasses
import functools

import jax
import numpy as np
import scipy
from jax.experimental.multihost_utils import process_allgather

from hlt.model import continuation
from hlt.model.decoder import Model, head_only, logits
from hlt.model.prefill import Prefill
from hlt.model.tree import bucket, padded
from hlt.runtime.mesh import constrain

_FEWEST_TOKENS = 32  # A pass over fewer costs as much, as it must read all the weights.


class Lookahead:
    """`places[row][prompt][completion][i]` is the place in the pass that predicts the completion's token i."""

    def __init__(self, model: Model, filled: Prefill, completions: continuation.Completions) -> None:
        laid_out = continuation.lay_out(model.compute, filled, completions)
        chunk = laid_out.chunk
        used = slice(bucket(int((chunk.mask.branch >= 0).sum(axis=1).max()), least=_FEWEST_TOKENS))
        mask = chunk.mask.replace(branch=chunk.mask.branch[:, used])
        chunk = chunk.replace(tokens=chunk.tokens[:, used], positions=chunk.positions[:, used], mask=mask)
        run = model.compute.program(continuation.continue_from, static_argnums=4)
        result = run(model, filled.cache, chunk, None, True)
        self.places, self._model, self._filled, self._tokens = laid_out.places, model, filled, chunk.tokens
        self._hidden, self._queries = process_allgather((result.hidden, result.queries), tiled=True)
        self._cache = result.cache

    def scores(self, row: int, prompt: int, only: np.ndarray | None = None) -> dict[int, np.ndarray]:
        """The logits [vocabulary] at each of a prompt's places, or at `only` some."""
        wanted = np.unique(np.concatenate(self.places[row][prompt]) if only is None else only).tolist()
        hidden = self._hidden[row, padded([wanted], bucket(len(wanted), least=_FEWEST_TOKENS // 2))]
        return dict(zip(wanted, np.asarray(_logits(head_only(self._model), hidden))[0], strict=False))

    def attention(self, row: int, prompt: int, place: int, among: np.ndarray) -> np.ndarray:
        """[layers, heads, among]: the softmax over only the prompt's tokens `among`. No backend holds it."""
        arch, slots = self._model.architecture, self._filled.trees[row].paths[prompt][among]
        shares = np.zeros((arch.layers, arch.heads, len(among)), np.float32)
        for layer in arch.attention_layers:
            keys = self._keys[layer][row][:, slots].astype(np.float32)
            queries = (
                self._queries[layer, row, :, place]
                .astype(np.float32)
                .reshape(arch.kv_heads, -1, arch.head_dim)
            )
            scores = (queries @ keys.mT).reshape(arch.heads, -1) * arch.attention_scale
            shares[layer] = scipy.special.softmax(scores, axis=-1)
        return shares

    def as_prefill(self) -> Prefill:
        """For `prefill` to reuse, so that no token of the pass is read again."""
        size, trees = self._filled.size, []
        for tree, tokens, groups in zip(self._filled.trees, self._tokens, self.places, strict=True):
            paths = [
                np.append(path, size + own)
                for path, group in zip(tree.paths, groups, strict=True)
                for own in group
            ]
            trees.append(
                dataclasses.replace(tree, tokens=np.append(padded([tree.tokens], size), tokens), paths=paths)
            )
        return Prefill(self._filled.prompts, trees, self._cache)

    @functools.cached_property
    def _keys(self) -> list[np.ndarray]:
        """Per layer, [rows, kv_heads, slots, head_dim]."""
        return [layer for keys, _ in self._cache for layer in process_allgather(keys, tiled=True)]


@jax.jit
def _logits(head: Model, hidden: jax.Array) -> jax.Array:
    return constrain(head.compute.mesh, logits(head, hidden))
