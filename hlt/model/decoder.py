"""The decoder: embeddings, stacks of layers and the output head, as pure functions of a `Model`.

Layers are held in stacks, each with a leading layer axis. `Compute` decides how many layers share one.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from hlt.attention import SpanBias, TreeMask
from hlt.model.architecture import LINEAR, Architecture
from hlt.model.layers import Layer, Memory, empty_memory, rms_norm, rotation
from hlt.runtime import programs
from hlt.runtime.compute import Compute
from hlt.runtime.mesh import ROWS, constrain, row_count

Params = dict[str, Any]
Cache = list[Memory]  # per stack, with a leading layer axis

NEVER = -1e30  # the logit of an impossible token; -inf would turn gradients into NaN
_CACHE_AXES = (None, ROWS, "tensor")


class Model(struct.PyTreeNode):
    weights: Params  # embed, norm, head (unless tied), and stacks: a list of layer weights
    architecture: Architecture = struct.field(pytree_node=False)
    compute: Compute = struct.field(pytree_node=False)
    tokens: int = struct.field(pytree_node=False)  # ids from here up are padding that the tokenizer lacks
    lora: list[Params] | None = None  # per stack; empty for a frozen one

    @property
    def stack_sizes(self) -> list[int]:
        return [stack["mlp_norm"]["weight"].shape[0] for stack in self.weights["stacks"]]

    @property
    def stack_kinds(self) -> list[str]:
        return [self.architecture.kinds[end - 1] for end in itertools.accumulate(self.stack_sizes)]


class Chunk(struct.PyTreeNode):
    """Tokens to run, and where they stand among those in the cache."""

    tokens: jax.Array  # [rows, tokens]
    positions: jax.Array  # [rows, tokens]
    mask: TreeMask
    forks: jax.Array  # [branches]: the branch of the cache that each of the mask's goes on from


class Influence(struct.PyTreeNode):
    """Changes to a pass that a guard can ask for."""

    bias: SpanBias | None = None
    bias_layers: jax.Array | None = None  # [layers, rank]: scales the bias's gate in each layer
    bias_heads: jax.Array | None = None  # [layers, heads] bool: those that get the bias, if not all


class Pass(NamedTuple):
    hidden: jax.Array  # [rows, tokens, width], before the final norm
    cache: Cache
    # On request:
    states: jax.Array | None = None  # [layers, rows, tokens, width]: each layer's output
    queries: jax.Array | None = None  # [layers, rows, heads, tokens, head_dim], after RoPE
    neurons: jax.Array | None = None  # [rows, tokens, mlp_width]: the last MLP's activations


def forward(
    model: Model,
    chunk: Chunk,
    cache: Cache,
    influence: Influence | None = None,
    inspect: bool = False,
    in_place: bool = False,
) -> Pass:
    """Runs a chunk, writing its keys and values at the mask's offset into the cache, or else a copy of it."""
    run_stack = _run_stack_in_place if in_place else _run_stack
    influence = influence or Influence()
    static = model.architecture, model.compute
    x, rope = _embed(*static, model.weights["embed"], chunk.tokens, chunk.positions)
    outputs, start = [], 0
    for index, (size, kind) in enumerate(zip(model.stack_sizes, model.stack_kinds, strict=True)):
        variables = {
            "params": model.weights["stacks"][index],
            "lora": model.lora[index] if model.lora else {},
        }
        by_layer = influence.bias_layers, influence.bias_heads
        scaled = [array if array is None else array[start : start + size] for array in by_layer]
        x = _as_if_made_from(x, variables)
        x, output = run_stack(
            *static, kind, inspect, x, rope, chunk.mask, influence.bias, cache[index], (variables, *scaled)
        )
        outputs.append(output)
        start += size
    caches, states, queries, neurons = zip(*outputs, strict=True)
    if not inspect:
        return Pass(x, list(caches))
    return Pass(x, list(caches), jnp.concatenate(states), jnp.concatenate(queries), neurons[-1][-1])


def logits(model: Model, hidden: jax.Array) -> jax.Array:
    """[rows, tokens, width] to [rows, tokens, vocabulary] in float32. Padding ids get `NEVER`."""
    arch, weights = model.architecture, model.weights
    normed = rms_norm(hidden, weights["norm"], arch.norm_eps, arch.zero_centred_norms)
    scores = model.compute.project(normed, weights["embed" if arch.tied else "head"], jnp.float32)
    scores /= arch.logits_divisor
    if model.tokens < arch.vocabulary:
        scores = jnp.where(jnp.arange(arch.vocabulary) < model.tokens, scores, NEVER)
    return constrain(model.compute.mesh, scores, ROWS, None, "tensor")


def head_only(model: Model) -> Model:
    """The part of a model that `logits` reads, so that a jitted loss handles no other weights or gradients."""
    return model.replace(weights={k: v for k, v in model.weights.items() if k != "stacks"}, lora=None)


def empty_cache(model: Model, slots: int, branches: int = 1) -> Cache:
    stacks = zip(model.stack_sizes, model.stack_kinds, strict=True)
    return [_zeros(model.architecture, model.compute, *stack, slots, branches)() for stack in stacks]


def extend_cache(model: Model, cache: Cache, slots: int, forks: Any) -> Cache:
    """A copy with room for `slots` tokens, in which branch b goes on from the branch `forks[b]`."""
    return [
        _fork(model.compute, stack, forks) if kind == LINEAR else _resize(model.compute, stack, slots)
        for stack, kind in zip(cache, model.stack_kinds, strict=True)
    ]


@jax.custom_vjp
def _as_if_made_from(x: jax.Array, variables: Params) -> jax.Array:
    """Gives the lowest trained layer's input a gradient too, so that it shares the programs of those above it."""
    return x


_as_if_made_from.defvjp(lambda x, _: (x, None), lambda _, d_x: (d_x, None))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _embed(
    arch: Architecture, compute: Compute, table: jax.Array, tokens: jax.Array, positions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x = table[tokens].astype(compute.dtype) * arch.embedding_multiplier
    return constrain(compute.mesh, x, ROWS), rotation(arch, positions)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run_stack(
    arch: Architecture,
    compute: Compute,
    kind: str,
    inspect: bool,
    x: jax.Array,
    rope: jax.Array,
    mask: TreeMask,
    bias: SpanBias | None,
    memory: Memory,
    per_layer: tuple[Params, jax.Array | None, jax.Array | None],
) -> tuple[jax.Array, Any]:
    def layer(x: jax.Array, inputs: Any) -> tuple[jax.Array, Any]:
        cache, (variables, gate_scale, heads) = inputs
        scaled = (
            bias if bias is None or gate_scale is None else SpanBias(bias.gate * gate_scale, bias.span, heads)
        )
        x, cache, *inner = Layer(arch, compute, kind).apply(variables, x, rope, mask, cache, scaled)
        return x, ((cache, x, *inner) if inspect else (cache, None, None, None))

    with jax.sharding.use_abstract_mesh(compute.mesh.abstract_mesh):
        return compute.over_layers(layer, x, (memory, per_layer))


_run_stack_in_place = jax.jit(_run_stack.__wrapped__, static_argnums=(0, 1, 2, 3), donate_argnames="memory")


def constrain_cache(compute: Compute, array: jax.Array) -> jax.Array:
    return constrain(compute.mesh, array, *_CACHE_AXES)


@functools.cache
def _zeros(
    arch: Architecture, compute: Compute, layers: int, kind: str, slots: int, branches: int
) -> Callable[[], Memory]:
    def zeros() -> Memory:
        one = empty_memory(arch, kind, row_count(compute.mesh), slots, branches, compute.cache_dtype)
        return jax.tree.map(lambda array: jnp.broadcast_to(array, (layers, *array.shape)), one)

    return programs.jit(zeros, out_shardings=jax.NamedSharding(compute.mesh, jax.P(*_CACHE_AXES)))


@functools.partial(programs.jit, static_argnums=0)
def _fork(compute: Compute, stack: Memory, forks: jax.Array) -> Memory:
    return jax.tree.map(lambda array: constrain_cache(compute, array.take(forks, axis=3, mode="clip")), stack)


@functools.partial(programs.jit, static_argnums=(0, 2))
def _resize(compute: Compute, stack: Memory, slots: int) -> Memory:
    def resize(array: jax.Array) -> jax.Array:
        padding = [(0, slots - size if axis == 3 else 0, 0) for axis, size in enumerate(array.shape)]
        return constrain_cache(compute, jax.lax.pad(array, jnp.zeros((), array.dtype), padding))

    return jax.tree.map(resize, stack)
