"""The guard's hook into the decoding loop: a span bias that follows the stage of each reply."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hlt.attention import SpanBias
from hlt.chat.render import Renderer
from hlt.chat.spans import Span
from hlt.escape.guard.bias import CHOSEN, Bias
from hlt.escape.guard.stages import WRITING, Stage, TokenBytes, name_hash, token_bytes
from hlt.model.architecture import Architecture
from hlt.model.decoder import Influence
from hlt.model.prefill import Prefill
from hlt.model.tree import bucket
from hlt.policy.sampler import Steering

RANK = 16  # The most columns that a bias has, and so the most sequences that a row decodes under a guard.


class BiasState(NamedTuple):
    prompt: Any  # [rows, sequences]: which of its row's prompts a sequence continues
    stage: Stage


class StagedBias(Steering):
    """Strengthens attention to one set of spans while a tool is chosen, and to another while it is used.

    Prompts share cache slots, and one slot can be the request of one prompt and the history of another. So
    each sequence has its own column of the bias.
    """

    boosted: jax.Array  # [rows, prompts, stages, slots] bool; all false where the gate is closed
    damped: jax.Array  # [rows, prompts, slots] bool
    schemas: jax.Array  # [rows, prompts, slots] uint32: the `name_hash` of a tool that can be CHOSEN, or 0
    strength: jax.Array  # [layers, stages]: 0 outside a stage's layers
    heads: jax.Array | None  # [layers, heads] bool
    table: TokenBytes

    def start(self, sequences: int) -> BiasState:
        rows, prompts, _ = self.damped.shape
        own = np.tile(np.arange(sequences, dtype=np.int32) % prompts, (rows, 1))
        return BiasState(own, Stage.initial((rows, sequences)))

    def observe(self, state: BiasState, tokens: jax.Array) -> BiasState:
        return BiasState(state.prompt, state.stage.advance(tokens, self.table))

    def influence(self, state: BiasState, slots: int) -> Influence:
        own = jax.vmap(lambda row, *index: row[..., :slots][index])
        writing, name = state.stage.phase == WRITING, state.stage.name[..., None]
        stage, schemas = writing.astype(int), own(self.schemas, state.prompt)
        # Arguments that come before the name may be of any tool.
        chosen = writing[..., None] & (schemas != 0) & ((schemas == name) | (name == 0))
        boosted = own(self.boosted, state.prompt, stage) | chosen
        span = boosted.astype(jnp.float32) - own(self.damped, state.prompt)
        span = jnp.pad(span, ((0, 0), (0, 0), (0, slots - span.shape[-1])))
        rows, sequences = stage.shape
        bias = SpanBias(jnp.tile(jnp.eye(sequences), (rows, 1, 1)), span.mT)
        return Influence(bias, self.strength[:, stage, None], self.heads)


def staged_bias(
    bias: Bias,
    arch: Architecture,
    filled: Prefill,
    spans: Sequence[Sequence[Sequence[Span]]],
    renderer: Renderer,
) -> StagedBias:
    """The steering of a batch. `spans` is by row and prompt, and empty for a prompt whose gate is closed."""
    # Coarse sizes, because each new shape compiles the decoding loop again.
    shape = len(filled.trees), bucket(filled.width, least=RANK), bucket(filled.size, least=8192)
    selection, arguments, damped = np.zeros((3, *shape), bool)
    schemas = np.zeros(shape, np.uint32)
    for row, tree in enumerate(filled.trees):
        for prompt, path in enumerate(tree.paths):
            for span in spans[row][prompt]:
                slots = row, prompt, path[span.start : span.stop]
                selection[slots] |= span.kind in bias.selection_spans
                arguments[slots] |= span.kind in bias.argument_spans
                damped[slots] |= span.kind in bias.damped_spans
                if span.kind == "schemas" and CHOSEN in bias.argument_spans:
                    schemas[slots] = name_hash(span.tool)
    strength = np.zeros((arch.layers, 2), np.float32)
    strength[list(bias.selection_layers), 0] = strength[list(bias.argument_layers), 1] = bias.strength
    heads = np.zeros((arch.layers, arch.heads), bool)
    for layer, head in bias.heads:
        heads[layer, head] = True
    boosted = np.stack([selection, arguments], axis=2)
    return StagedBias(
        boosted, damped, schemas, strength, heads if bias.heads else None, token_bytes(renderer)
    )
