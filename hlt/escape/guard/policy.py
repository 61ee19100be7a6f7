"""A local policy with a guard on it."""

import dataclasses
import hashlib
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from hlt.chat import spans
from hlt.errors import UserError
from hlt.escape.guard import file
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.file import Guard, RoutedGuard
from hlt.escape.guard.probes import conflict_score
from hlt.escape.guard.routed import RoutedPolicy
from hlt.escape.guard.steering import RANK, StagedBias, staged_bias
from hlt.model import continuation
from hlt.model.decoder import Model
from hlt.model.prefill import Prefill
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Request
from hlt.runtime.mesh import constrain

_SAMPLED_VALUES = 256  # A fingerprint reads this many values of each weight matrix.


def guarded(policy: LocalPolicy, source: str | epath.Path) -> LocalPolicy:
    """`policy` with the guard in `source`, a guard file or the workdir of a `guard` job."""
    guard = file.load(source)
    if guard.fingerprint != fingerprint(policy.model):
        raise UserError(
            f"The guard {source} was fitted on {guard.model}, and this model's weights differ. "
            "Set model.source to that model, or fit a guard for this one with --config=guard."
        )
    if not guard.fits(policy.model.architecture):
        raise UserError(f"The guard {source} names layers, heads or widths that this model lacks. Refit it.")
    return with_guard(policy, guard)


def with_guard(policy: LocalPolicy, guard: Guard | RoutedGuard) -> LocalPolicy:
    if isinstance(guard, RoutedGuard):
        return RoutedPolicy.of(policy, guard.routing)
    return policy if guard.threshold == file.NEVER else with_bias(policy, guard.bias, guard)


def with_bias(policy: LocalPolicy, bias: Bias, gate: Guard | None = None) -> LocalPolicy:
    """`gate` has the probes and the threshold that open a prompt's gate. Without it, all are open."""
    renderer, turns = policy.renderer, not bias.spans.isdisjoint(spans.TURN_KINDS)

    def find(request: Request) -> list[spans.Span]:
        return spans.find(renderer, request.messages, request.tools, request.keep_reasoning, turns)

    def steer(filled: Prefill, requests: list[list[Request]]) -> StagedBias | None:
        opened = _opened(policy.model, filled, gate) if gate else np.ones((len(requests), filled.width), bool)
        found = [
            [find(request) if opened[row, prompt] else [] for prompt, request in enumerate(asked)]
            for row, asked in enumerate(requests)
        ]
        if not any(map(any, found)):  # With every gate closed, the unguarded program runs.
            return None
        return staged_bias(bias, policy.model.architecture, filled, found, renderer)

    return dataclasses.replace(policy, steer=steer, batch_size=min(policy.batch_size, RANK))


def _opened(model: Model, filled: Prefill, guard: Guard) -> np.ndarray:
    """[rows, prompts] bool. The layers above the highest probe are not run."""
    depth = 1 + max(probe.layer for probe in guard.probes.values())
    stacks = 1 + int(np.searchsorted(np.cumsum(model.stack_sizes), depth))
    weights = model.weights | {"stacks": model.weights["stacks"][:stacks]}
    lower = model.replace(weights=weights, lora=model.lora and model.lora[:stacks])
    states = continuation.last_token_states(lower, dataclasses.replace(filled, cache=filled.cache[:stacks]))
    return conflict_score(guard.probes, states) > guard.threshold


def fingerprint(model: Model) -> str:
    """A digest of a sample of every weight matrix. It is the same on any mesh and in either precision."""
    samples = jax.device_get(_weight_samples(model))
    return hashlib.sha256(b"".join(samples[name].tobytes() for name in sorted(samples))).hexdigest()[:32]


@jax.jit
def _weight_samples(model: Model) -> dict[str, jax.Array]:
    # Platforms cut the layers into stacks differently, so each matrix's samples are joined over the stacks.
    parts = defaultdict(list, embed=[model.weights["embed"][:4, :_SAMPLED_VALUES]])
    for stack in [*model.weights["stacks"], *(model.lora or ())]:
        for path, leaf in jax.tree.leaves_with_path(stack):
            if leaf.ndim == 3:
                parts[jax.tree_util.keystr(path)].append(leaf[:, 0, :_SAMPLED_VALUES])
    joined = {name: jnp.concatenate(arrays).astype(jnp.bfloat16) for name, arrays in parts.items()}
    return {name: constrain(model.compute.mesh, array) for name, array in joined.items()}
