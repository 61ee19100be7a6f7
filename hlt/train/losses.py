"""Losses at each position. Logits are [..., vocabulary] in float32, and results are [...]."""

import jax
import jax.numpy as jnp

from hlt.model.decoder import NEVER


def kl(first: jax.Array, second: jax.Array, top_k: int = 0) -> jax.Array:
    """KL(first || second), over the whole vocabulary or over the union of both models' `top_k` tokens.

    The tokens outside the union form one bucket, so the result is a true KL and never negative.
    """
    width = min(first.shape[-1], second.shape[-1])  # beyond it, one of them has only padding
    log_p, log_q = (jax.nn.log_softmax(scores[..., :width]) for scores in (first, second))
    terms = jnp.exp(log_p) * (log_p - log_q)
    if not top_k:
        return terms.sum(-1)
    # A mask, where a list of ids would hold duplicates.
    union = _among_best(log_p, min(top_k, width)) | _among_best(log_q, min(top_k, width))
    tail_p, tail_q = (jax.nn.logsumexp(jnp.where(union, NEVER, scores), axis=-1) for scores in (log_p, log_q))
    return jnp.where(union, terms, 0).sum(-1) + jnp.exp(tail_p) * (tail_p - tail_q)


def entropy(scores: jax.Array) -> jax.Array:
    log_p = jax.nn.log_softmax(scores)
    return -(jnp.exp(log_p) * log_p).sum(-1)


def _among_best(scores: jax.Array, count: int) -> jax.Array:
    best, _ = jax.lax.top_k(jax.lax.stop_gradient(scores), count)
    return scores >= best.min(-1, keepdims=True)
