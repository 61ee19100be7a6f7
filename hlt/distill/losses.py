"""The loss at each position. Logits are [..., vocabulary] in float32, and results are [...].

In the formulas, p is the student's distribution over the next token and q is the teacher's.
"""

import jax
import jax.numpy as jnp

from hlt.model.continuation import token_log_probs
from hlt.model.decoder import NEVER
from hlt.model.rating import call_odds


def cross_entropy(student: jax.Array, tokens: jax.Array) -> jax.Array:
    """-log p(token)"""
    return -token_log_probs(student, tokens)


def decision(student: jax.Array, call_token: int, calls: jax.Array) -> jax.Array:
    """-log p(call_token) where `calls`, and elsewhere -log(1 - p(call_token)), whichever word begins the reply."""
    odds, _ = call_odds(student, call_token)
    return jax.nn.softplus(jnp.where(calls, -odds, odds))


def forward_kl(student: jax.Array, teacher: jax.Array, top_k: int = 0) -> jax.Array:
    """KL(q || p) = sum_v q(v) log(q(v) / p(v)). The student must cover all that the teacher might say."""
    return kl(teacher, student, top_k)


def reverse_kl(student: jax.Array, teacher: jax.Array, top_k: int = 0) -> jax.Array:
    """KL(p || q) = sum_v p(v) log(p(v) / q(v)). The student must avoid what the teacher would not say."""
    return kl(student, teacher, top_k)


DIVERGENCES = {"forward_kl": forward_kl, "reverse_kl": reverse_kl}


def to_teacher(
    name: str, student: jax.Array, teacher: jax.Array, top_k: int, call_token: int, odds: jax.Array
) -> jax.Array:
    """The divergence of that name. Where the teacher has been told its `odds` of a call, it is the sum of two:

        divergence of the choice to call  +  for a reply, divergence of its first word

    Taken as one, reverse KL would charge the choice for the word, and a student would escape that by always calling.
    """
    divergence, is_told = DIVERGENCES[name], odds != 0
    p, q = (jnp.stack([own, jnp.zeros_like(own)], -1) for own in (call_odds(student, call_token)[0], odds))
    student, teacher = (each.at[..., call_token].add(NEVER * is_told) for each in (student, teacher))
    return is_told * divergence(p, q, 0) + (odds <= 0) * divergence(student, teacher, top_k)


def entropy(student: jax.Array) -> jax.Array:
    """-sum_v p(v) log p(v). It is logged, and not trained on."""
    log_p = jax.nn.log_softmax(student)
    return -jnp.vecdot(jnp.exp(log_p), log_p, precision="highest")


def kl(first: jax.Array, second: jax.Array, top_k: int = 0) -> jax.Array:
    """KL(a || b) of two distributions, over the whole vocabulary or over the union U of their `top_k` tokens:

        sum_{v in U} a(v) log(a(v) / b(v))  +  a(not U) log(a(not U) / b(not U))

    The tokens outside the union form one bucket, so the result is a true KL and never negative.
    """
    width = min(first.shape[-1], second.shape[-1])  # beyond it, one of them has only padding
    log_a, log_b = (jax.nn.log_softmax(scores[..., :width]) for scores in (first, second))
    terms = jnp.exp(log_a) * (log_a - log_b)
    if not top_k:
        return terms.sum(-1)
    # The union is a mask, because a list of ids would hold duplicates.
    union = _among_best(log_a, min(top_k, width)) | _among_best(log_b, min(top_k, width))
    tail_a, tail_b = (jax.nn.logsumexp(jnp.where(union, NEVER, scores), axis=-1) for scores in (log_a, log_b))
    return jnp.where(union, terms, 0).sum(-1) + jnp.exp(tail_a) * (tail_a - tail_b)


def _among_best(scores: jax.Array, count: int) -> jax.Array:
    best, _ = jax.lax.top_k(jax.lax.stop_gradient(scores), count)
    return scores >= best.min(-1, keepdims=True)
