"""The guard's hooks into the decoding loop: the staged span bias, and the added vectors it is compared with."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hlt.attention import SpanBias
from hlt.chat.spans import KINDS, Span
from hlt.escape.guard.file import CHOSEN, Bias
from hlt.escape.guard.stages import WRITING, Stage, TokenBytes, name_hash
from hlt.model.architecture import Architecture
from hlt.model.decoder import Influence
from hlt.model.prefill import Prefill
from hlt.model.tree import bucket
from hlt.policy.sampler import Steering

BITS = {kind: 1 << place for place, kind in enumerate((*KINDS, CHOSEN))}
RANK = 16  # The most columns that a bias has, and so the most sequences that a row decodes under a guard.


class BiasState(NamedTuple):
    prompt: Any  # [rows, sequences]: which of its row's prompts a sequence continues
    stage: Stage


class StagedBias(Steering):
    """Strengthens attention to one set of spans while a tool is chosen, and to another while it is used.

    Prompts share cache slots, and one slot can be the request of one prompt and the history of another. So
    each sequence has its own column of the bias.
    """

    kinds: jax.Array  # [rows, prompts, slots] uint8: the BITS of a slot's spans; 0 if the gate is closed
    tools: jax.Array  # [rows, prompts, slots] uint32: the `name_hash` of the tool whose schema holds a slot
    boosted: jax.Array  # [stages] uint8: the BITS that each stage strengthens
    damped: jax.Array  # [] uint8: the BITS that both stages weaken
    strength: jax.Array  # [layers, stages]: 0 outside a stage's layers
    heads: jax.Array | None  # [layers, heads] bool
    table: TokenBytes

    def start(self, sequences: int) -> BiasState:
        rows, prompts, _ = self.kinds.shape
        return BiasState(
            np.tile(np.arange(sequences, dtype=np.int32) % prompts, (rows, 1)),
            Stage.initial((rows, sequences)),
        )

    def observe(self, state: BiasState, tokens: jax.Array) -> BiasState:
        return BiasState(state.prompt, state.stage.advance(tokens, self.table))

    def labels(self, state: BiasState, slots: int) -> jax.Array:
        """[rows, sequences, slots]: the BITS of each slot, with the schema of the tool being called as CHOSEN."""
        own = jax.vmap(lambda row, prompt: row[prompt, :slots])
        kinds, tools = own(self.kinds, state.prompt), own(self.tools, state.prompt)
        writing = (state.stage.phase == WRITING)[..., None]
        name = state.stage.name[..., None]  # Arguments that come before the name may be of any tool.
        chosen = writing & (kinds & BITS["schemas"] > 0) & ((tools == name) | (name == 0))
        labels = jnp.where(chosen, kinds | BITS[CHOSEN], kinds)
        return jnp.pad(labels, ((0, 0), (0, 0), (0, slots - labels.shape[-1])))

    def influence(self, state: BiasState, slots: int) -> Influence:
        labels, stage = self.labels(state, slots), (state.stage.phase == WRITING).astype(int)
        rows, sequences = stage.shape
        span = (labels & self.boosted[stage][..., None] > 0).astype(jnp.float32) - (labels & self.damped > 0)
        bias = SpanBias(jnp.tile(jnp.eye(sequences), (rows, 1, 1)), span.mT)
        return Influence(bias, self.strength[:, stage, None], self.heads)


class AddedVectors(Steering):
    """Adds a vector of each prompt's own to the residual stream, from the last prompt token on."""

    at_layer: jax.Array  # [layers]: 1 at the layer whose output is changed
    vectors: jax.Array  # [rows, prompts, width]

    def start(self, sequences: int) -> np.ndarray:
        return np.take(self.vectors, np.arange(sequences), axis=1, mode="wrap")

    def observe(self, state: jax.Array, tokens: jax.Array) -> jax.Array:
        return state

    def influence(self, state: jax.Array, slots: int) -> Influence:
        return Influence(shift=self.at_layer[:, None, None, None] * state)


def staged_bias(
    bias: Bias,
    arch: Architecture,
    filled: Prefill,
    spans: Sequence[Sequence[Sequence[Span]]],
    table: TokenBytes,
) -> StagedBias:
    """The steering of a batch. `spans` is by row and prompt, and empty for a prompt whose gate is closed."""
    # Coarse sizes, because each new shape compiles the decoding loop again.
    shape = len(filled.trees), bucket(filled.width, least=RANK), bucket(filled.size, least=8192)
    kinds, tools = np.zeros(shape, np.uint8), np.zeros(shape, np.uint32)
    for row, tree in enumerate(filled.trees):
        for prompt, path in enumerate(tree.paths):
            for span in spans[row][prompt]:
                slots = path[span.start : span.stop]
                kinds[row, prompt, slots] |= BITS[span.kind]
                if span.kind == "schemas":
                    tools[row, prompt, slots] = name_hash(span.tool)
    strength = np.zeros((arch.layers, 2), np.float32)
    strength[list(bias.selection_layers), 0] = strength[list(bias.argument_layers), 1] = bias.strength
    boosted = np.array([_bits(bias.selection_spans), _bits(bias.argument_spans)], np.uint8)
    heads = np.zeros((arch.layers, arch.heads), bool)
    for layer, head in bias.heads:
        heads[layer, head] = True
    damped = np.uint8(_bits(bias.damped_spans))
    return StagedBias(kinds, tools, boosted, damped, strength, heads if bias.heads else None, table)


def added_vectors(arch: Architecture, layer: int, vectors: Sequence[Sequence[np.ndarray]]) -> AddedVectors:
    """`vectors` is by row and prompt."""
    table = np.zeros((len(vectors), bucket(max(map(len, vectors)), least=RANK), arch.width), np.float32)
    for row, own in enumerate(vectors):
        table[row, : len(own)] = np.reshape(own, (-1, arch.width))
    return AddedVectors(np.eye(arch.layers, dtype=np.float32)[layer], table)


def _bits(kinds: Iterable[str]) -> int:
    return sum({BITS[kind] for kind in kinds})
