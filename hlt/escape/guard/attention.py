"""Where attention goes while a given call is written, with and without the bias."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np

from hlt.chat import spans
from hlt.chat.messages import Call, assistant
from hlt.escape.guard.bias import CHOSEN, Bias
from hlt.escape.guard.policy import token_bytes
from hlt.escape.guard.stages import SEEKING, WRITING, name_hash
from hlt.escape.guard.steering import BiasState, StagedBias, staged_bias
from hlt.model import continuation
from hlt.model.decoder import Influence, Model, Pass
from hlt.model.prefill import prefill
from hlt.model.tree import padded
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.runtime.mesh import row_count


class Replay(NamedTuple):
    """One pass over a call. Position i of each array predicts the call's token i."""

    result: Pass
    influence: Influence
    spans: list[spans.Span]
    writing: np.ndarray  # [tokens]: in the argument stage
    offset: int  # the slot of position 0


def replay(policy: LocalPolicy, request: Request, call: Call, bias: Bias) -> Replay:
    """Runs `call` after the request's prompt, biasing each token as the decoding loop would."""
    model, renderer, rows = policy.model, policy.renderer, row_count(policy.model.compute.mesh)
    asked, reply = (request.messages, request.tools, request.keep_reasoning), assistant(calls=[call])
    found, tokens = spans.find(renderer, *asked), renderer.reply(reply)
    filled = prefill(model, [[renderer.prompt(*asked)]] * rows)
    steering = staged_bias(bias, model.architecture, filled, [[found]] * rows, token_bytes(renderer))
    chunk = continuation.lay_out(model.compute, filled, [[[tokens]]] * rows).chunk
    called, slots = np.uint32(name_hash(call.name)), chunk.mask.first.shape[1]
    influence, writing = _along(steering, padded([tokens] * rows, chunk.tokens.shape[1]), called, slots)
    run = model.compute.program(continuation.continue_from, static_argnums=4)
    result = run(model, filled.cache, chunk, influence, True)
    return Replay(result, influence, found, np.asarray(writing)[: len(tokens)], filled.size)


def weights(model: Model, run: Replay, layer: int) -> np.ndarray:
    """[heads, tokens, slots]: one layer's attention, which the fused backends never hold."""
    assert run.result.queries is not None and run.influence.bias and run.influence.bias_layers is not None
    arch, tokens = model.architecture, len(run.writing)
    keys = [stack[0][index, 0] for stack in run.result.cache for index in range(len(stack[0]))][layer]
    keys = einops.repeat(np.asarray(keys, np.float32), "h s d -> (h g) d s", g=arch.heads // arch.kv_heads)
    logits = np.asarray(run.result.queries[layer, 0, :, :tokens], np.float32) @ keys * arch.attention_scale
    gate = run.influence.bias.gate * run.influence.bias_layers[layer]
    biased = slice(None) if run.influence.bias_heads is None else np.asarray(run.influence.bias_heads[layer])
    logits[biased] += np.asarray(gate[0, :tokens] @ run.influence.bias.span[0].T)
    visible = np.arange(logits.shape[-1]) <= run.offset + np.arange(tokens)[:, None]
    return np.asarray(jax.nn.softmax(logits, where=visible))


def measure(policy: LocalPolicy, examples: Sequence[tuple[Request, Call]], bias: Bias) -> dict[str, Any]:
    """The mean share of attention on each kind of span in each stage's layers, with the gate closed and open."""
    shares = defaultdict(list)
    for request, call in examples:
        for side, variant in (("base", dataclasses.replace(bias, strength=0.0)), ("guard", bias)):
            for stage, kind, share in _shares(policy, request, call, variant):
                shares[stage, kind, side].append(share)
    stages: dict[str, Any] = {"selection": {}, "arguments": {}}
    for (stage, kind, side), values in shares.items():
        stages[stage].setdefault(kind, {})[side] = float(np.mean(values))
    return {"n": len(examples), "stages": stages}


def _shares(
    policy: LocalPolicy, request: Request, call: Call, bias: Bias
) -> Iterator[tuple[str, str, float]]:
    run = replay(policy, request, call, bias)
    slots: dict[str, list[int]] = defaultdict(list)
    for span in run.spans:
        slots[span.kind] += range(span.start, span.stop)
        if (span.kind, span.tool) == ("schemas", call.name):
            slots[CHOSEN] += range(span.start, span.stop)
    for stage, layers, steps in (
        ("selection", bias.selection_layers, ~run.writing),
        ("arguments", bias.argument_layers, run.writing),
    ):
        if layers and steps.any():
            mean = np.mean([weights(policy.model, run, layer)[:, steps].mean((0, 1)) for layer in layers], 0)
            yield from ((stage, kind, mean[own].sum()) for kind, own in slots.items() if own)


@jax.jit(static_argnums=3)
def _along(steering: StagedBias, tokens: jax.Array, name: jax.Array, slots: int) -> tuple[Influence, Any]:
    """The bias at each of `tokens` [rows, length], with one column for each stage, and which are arguments."""

    def step(state: Any, token: jax.Array) -> tuple[Any, jax.Array]:
        return steering.observe(state, token[:, None]), state.stage.phase[0, 0] == WRITING

    _, writing = jax.lax.scan(step, steering.start(1), tokens.T)
    start, column = steering.start(2), writing.astype(int)
    phase = np.tile([SEEKING, WRITING], (len(tokens), 1))
    stages = start.stage.replace(phase=phase, name=jnp.full(phase.shape, name))
    both = steering.influence(BiasState(np.zeros_like(phase), stages), slots)
    assert both.bias is not None and both.bias_layers is not None
    bias = both.bias.replace(gate=both.bias.gate[:, column])
    return both.replace(bias=bias, bias_layers=both.bias_layers[:, :, column]), writing
