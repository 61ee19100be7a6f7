"""Where attention goes while a given reply is written, with and without the bias."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import einops
import jax
import numpy as np

from hlt.chat import spans
from hlt.chat.messages import Message
from hlt.escape.guard.file import Bias
from hlt.escape.guard.policy import token_bytes
from hlt.escape.guard.stages import WRITING
from hlt.escape.guard.steering import BITS, BiasState, StagedBias, staged_bias
from hlt.model import continuation
from hlt.model.decoder import Influence, Model, Pass
from hlt.model.prefill import Prefill, prefill
from hlt.model.tree import Tokens, bucket, padded
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.runtime.mesh import row_count
from hlt.suites import stats

_DEFINITIONS = BITS["names"] | BITS["descriptions"] | BITS["schemas"]
_TOOL_HEADS = 0.1  # the share of all heads that count as readers of the tool definitions


@dataclasses.dataclass(frozen=True)
class Replay:
    """One pass over a reply. Position i of each array predicts the reply's token i."""

    result: Pass
    influence: Influence
    labels: np.ndarray  # [tokens, slots]: the BITS of each key
    writing: np.ndarray  # [tokens]: in the argument stage
    offset: int  # the slot of position 0


def read_prompt(policy: LocalPolicy, request: Request) -> Prefill:
    prompt = policy.renderer.prompt(request.messages, request.tools, request.keep_reasoning)
    return prefill(policy.model, [[prompt], *[[]] * (row_count(policy.model.compute.mesh) - 1)])


def replay(policy: LocalPolicy, request: Request, filled: Prefill, reply: Tokens, bias: Bias) -> Replay:
    """Runs `reply` after the request's prompt, biasing each token as the decoding loop would."""
    model = policy.model
    found = spans.find(policy.renderer, request.messages, request.tools, request.keep_reasoning)
    by_row = [[found for _ in row] for row in filled.prompts]
    steering = staged_bias(bias, model.architecture, filled, by_row, token_bytes(policy.renderer))
    chunk = continuation.lay_out(
        model.compute, filled, [[[reply] for _ in row] for row in filled.prompts]
    ).chunk
    state = _states_along(steering, padded([reply] * len(by_row), chunk.tokens.shape[1]))
    distinct, column = _distinct(jax.device_get(state))
    influence, labels = _influence(steering, distinct, column, chunk.mask.first.shape[1])
    run = model.compute.program(continuation.continue_from, static_argnums=4)
    result = run(model, filled.cache, chunk, influence, True)
    writing = np.asarray(state.stage.phase)[0, : len(reply)] == WRITING
    return Replay(result, influence, np.asarray(labels)[0, : len(reply)], writing, filled.size)


def weights(model: Model, run: Replay, layer: int) -> np.ndarray:
    """[heads, tokens, slots]: one layer's attention, which the fused backends never hold."""
    assert run.result.queries is not None and run.influence.bias and run.influence.bias_layers is not None
    arch, (tokens, slots) = model.architecture, run.labels.shape
    keys = [stack[0][index, 0] for stack in run.result.cache for index in range(len(stack[0]))][layer]
    keys = einops.repeat(np.asarray(keys, np.float32), "h s d -> (h g) d s", g=arch.heads // arch.kv_heads)
    logits = np.asarray(run.result.queries[layer, 0, :, :tokens], np.float32) @ keys * arch.attention_scale
    gate = run.influence.bias.gate * run.influence.bias_layers[layer]
    biased = slice(None) if run.influence.bias_heads is None else np.asarray(run.influence.bias_heads[layer])
    logits[biased] += np.asarray(gate[0, :tokens] @ run.influence.bias.span[0].T)
    visible = np.arange(slots) <= run.offset + np.arange(tokens)[:, None]
    return np.asarray(jax.nn.softmax(logits, where=visible))


def measure(policy: LocalPolicy, examples: Sequence[tuple[Request, Message]], bias: Bias) -> dict[str, Any]:
    """The share of attention that spans get, with the gate closed ("base") and open ("guard").

    `stages` has it by stage and span, over the stage's layers. `by_head` has that of the tool definitions, as
    [layers][heads].
    """
    stages = {"selection": bias.selection_layers, "arguments": bias.argument_layers}
    units: dict[str, Any] = {stage: defaultdict(lambda: defaultdict(list)) for stage in stages}
    by_head = defaultdict(list)
    for number, (request, reply) in enumerate(examples):
        filled = read_prompt(policy, request)
        for name, variant in (("base", dataclasses.replace(bias, strength=0.0)), ("guard", bias)):
            run = replay(policy, request, filled, policy.renderer.reply(reply), variant)
            by_head[name].append(_on_definitions(policy.model, run))
            for writing, (stage, layers) in enumerate(stages.items()):
                if not (layers and (steps := run.writing == writing).any()):
                    continue
                mean = np.mean([weights(policy.model, run, layer).mean(0) for layer in layers], axis=0)[steps]
                for kind, bit in BITS.items():
                    if (inside := run.labels[steps] & bit > 0).any():
                        share = float((mean * inside).sum(1).mean())
                        units[stage][kind][name].append(stats.Unit(str(number), str(number), share))
    shares = {
        stage: {kind: stats.summarise(sides, stats.measurement) for kind, sides in units[stage].items()}
        for stage in stages
    }
    means = {name: np.mean(each, axis=0, dtype=float).round(4).tolist() for name, each in by_head.items()}
    return {"n": len(examples), "stages": shares, "by_head": means}


def tool_heads(
    policy: LocalPolicy, examples: Sequence[tuple[Request, Message]]
) -> tuple[tuple[int, int], ...]:
    """The layer and number of the heads that attend most to the tool definitions while the replies are written."""
    arch, unbiased = policy.model.architecture, Bias(0.0, (), (), (), ())
    runs = (
        replay(policy, request, read_prompt(policy, request), policy.renderer.reply(reply), unbiased)
        for request, reply in examples
    )
    shares = sum(_on_definitions(policy.model, run) for run in runs)
    count = math.ceil(_TOOL_HEADS * len(arch.attention_layers) * arch.heads)
    return tuple(divmod(int(place), arch.heads) for place in sorted(np.argsort(shares, axis=None)[-count:]))


def _on_definitions(model: Model, run: Replay) -> np.ndarray:
    """[layers, heads]: the mean share of attention on the tools. It is 0 for linear attention, which has none."""
    arch, inside = model.architecture, run.labels & _DEFINITIONS > 0
    shares = np.zeros((arch.layers, arch.heads), np.float32)
    for layer in arch.attention_layers:
        shares[layer] = (weights(model, run, layer) * inside).sum(2).mean(1)
    return shares


def _distinct(state: BiasState) -> tuple[BiasState, np.ndarray]:
    """The few states that differ in their bias, and which of them each position has. All rows hold one reply."""
    writing = state.stage.phase[0] == WRITING
    tool = np.where(writing, state.stage.name[0].astype(np.int64), -1)
    _, first, column = np.unique(tool, return_index=True, return_inverse=True)
    kept = np.resize(first, bucket(len(first), least=4))
    return jax.tree.map(lambda array: array[:, kept], state), column


@jax.jit
def _states_along(steering: StagedBias, tokens: jax.Array) -> BiasState:
    """The state before each of `tokens` [rows, length], with the positions standing in for sequences."""

    def step(state: BiasState, token: jax.Array) -> tuple[BiasState, BiasState]:
        return steering.observe(state, token[:, None]), state

    return jax.tree.map(lambda array: array[..., 0].T, jax.lax.scan(step, steering.start(1), tokens.T)[1])


@jax.jit(static_argnums=3)
def _influence(
    steering: StagedBias, states: BiasState, column: jax.Array, slots: int
) -> tuple[Influence, jax.Array]:
    """Positions in the same state share a column of the bias, so its rank does not grow with the reply."""
    each = steering.influence(states, slots)
    assert each.bias is not None and each.bias_layers is not None
    bias = each.bias.replace(gate=each.bias.gate[:, column])
    return each.replace(bias=bias, bias_layers=each.bias_layers[:, :, column]), steering.labels(
        states, slots
    )[:, column]
