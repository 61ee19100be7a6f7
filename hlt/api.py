"""`hlt.load`: a model, ready to act."""

import os
from typing import Any

from hlt.chat.render import Renderer
from hlt.model.sources import find_source, load_model
from hlt.policy.local import LocalPolicy
from hlt.policy.protocol import Sampling
from hlt.runtime.caches import cache_compilations
from hlt.runtime.compute import choose_compute
from hlt.runtime.hosts import may_detect_cluster
from hlt.runtime.mesh import make_mesh


def load(
    source: str | os.PathLike[str],
    *,
    guard: str | os.PathLike[str] = "",
    checkpoint: str | int = "",
    dtype: str = "auto",
    attention: str = "auto",
    thinking: bool = False,
    sampling: Sampling | None = None,
    batch_size: int = 16,
    max_prompt_tokens: int = 16_384,
    mesh: Any = None,
) -> LocalPolicy:
    """Opens a hub name, a Hugging Face folder or a training workdir.

    `checkpoint` is a step, `last` or `best`, and must be given for a run that has not finished. `mesh` is a
    `jax.sharding.Mesh` with the axes data, fsdp and tensor; by default the weights are spread over all devices.
    The other options are the `model.*` config keys of the same names.
    """
    may_detect_cluster()
    cache_compilations()
    found = find_source(os.fspath(source), str(checkpoint))
    compute = choose_compute(mesh or make_mesh(), dtype, attention)
    _ = found.architecture  # an unsupported model is refused before its tokenizer is read
    renderer = Renderer.load(found.folder, thinking)
    model = load_model(found, compute, len(renderer.tokenizer))
    policy = LocalPolicy(model, renderer, sampling or Sampling(), batch_size, max_prompt_tokens)
    if not guard:
        return policy

    from hlt.escape.guard.policy import guarded

    return guarded(policy, os.fspath(guard))
