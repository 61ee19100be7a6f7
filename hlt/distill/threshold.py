"""Sets how readily a trained model calls. Training ranks calls above replies, but leaves the cut to chance.

The cut is moved by a shift of the call token's logit. The shift goes into the weights as a rank-one update of the
last MLP, so that any server, and an adapter, behave as `hlt` does.
"""

import functools
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.linear_model import Ridge

from hlt.bench.items import Item
from hlt.model.decoder import Model, head_only, logits
from hlt.model.rating import Rating, call_odds
from hlt.model.tuning import Threshold
from hlt.runtime.mesh import constrain

_SHIFTS = np.linspace(-8, 8, 161)  # in logits
_BLUR = 1.0  # logits. On few items the scores are a staircase, whose highest step is mostly luck.
_FEWEST = 10  # calls, and replies, that a shift is chosen on
# Of the clean calls. Where validation is hard, the base model gets so few right that keeping those protects nothing.
_LEAST_OPENED = 0.97
# Of the base model's errors, in calls and in replies alike. A model that only equals it in one would not pass the gate.
_LEAST_MENDED = 1 / 3
_PRICE = 2.0  # of falling a point short. A ban could give up every reply to win back one call.
_LATER_TOKENS = 8  # of each gold, at which the update is fitted to do nothing
_PENALTY = 0.05  # on the fit, as a share of the activations' mean squared length


def choose_shift(
    items: Sequence[Item], ratings: Mapping[str, Sequence[Rating]], base: Mapping[str, tuple[float, float]]
) -> float:
    """The shift that decides most items rightly, and beats the `base` model's right calls and replies in each view.

    A call counts once it is opened, whatever its arguments. BTA itself would reward a model for not trying hard calls,
    and a cut that was set so on hard items loses most calls on easier ones.
    """
    is_call = np.array([bool(item.gold.calls) for item in items])
    if min(is_call.sum(), (~is_call).sum()) < _FEWEST:
        return 0.0

    # [shifts, items] for each view
    leads = {view: _SHIFTS[:, None] + [each.call_lead for each in ratings[view]] for view in ratings}
    decided = np.mean([expit(np.where(is_call, lead, -lead) / _BLUR) for lead in leads.values()], axis=(0, 2))

    def short_of(view: str, mended: float) -> list[np.ndarray]:
        opens, follows = leads[view] > 0, np.array([each.follows for each in ratings[view]])
        after = (opens & follows)[:, is_call].mean(1), (~opens)[:, ~is_call].mean(1)
        return [old + mended * (1 - old) - new for old, new in zip(base[view], after, strict=True)]

    shortfalls = [short for view in base for short in short_of(view, _LEAST_MENDED)]
    # A weak model would chase that aim by giving up calls, so it has only to keep the clean scores.
    if np.max(shortfalls, 0).min() > 0:
        shortfalls = short_of("original", 0)
    shortfalls.append(_LEAST_OPENED - (leads["original"] > 0)[:, is_call].mean(1))
    worth = decided - _PRICE * np.maximum(shortfalls, 0).sum(0)
    return float(_SHIFTS[worth.argmax()].round(1))


def as_weights(model: Model, ratings: Sequence[Rating], call_token: int, shift: float) -> Threshold:
    """The update that adds `shift` to the call token's log-odds at the start of a turn, and nothing later on."""
    starts = np.stack([rating.neurons[0] for rating in ratings])
    # Counted back from the end, where a second call could follow.
    later = [each.neurons[: 0 : -1 - len(each.neurons) // _LATER_TOKENS] for each in ratings]
    neurons = np.concatenate([starts, *later]).astype(np.float32)
    is_start = np.arange(len(neurons)) < len(starts)
    detector = Ridge(_PENALTY * (neurons**2).sum(1).mean(), fit_intercept=False).fit(neurons, is_start).coef_
    detector /= (neurons[is_start] @ detector).mean()

    head, hidden = head_only(model), np.stack([rating.hidden for rating in ratings]).astype(np.float32)
    strengths = neurons[is_start] @ detector
    odds = functools.partial(_mean_odds, head, hidden, strengths, call_token)
    before, slope = jax.device_get(odds(np.zeros_like(hidden[0])))
    push = shift * slope / (slope @ slope)
    # The slope holds only nearby. Where a model is sure of itself, it overshoots a large shift twofold.
    length = minimize_scalar(
        lambda length: (float(odds((length * push).astype(np.float32))[0] - before) - shift) ** 2,
        bounds=(0, 2),
        options={"xatol": 0.02},
    ).x
    return Threshold(detector.tolist(), (length * push / model.architecture.residual_multiplier).tolist())


@jax.jit
def _mean_odds(
    head: Model, hidden: jax.Array, strengths: jax.Array, call_token: int, push: jax.Array
) -> list[jax.Array]:
    """The mean log-odds of a call once each of `hidden` [items, width] has got its share of `push`, and its slope."""

    def mean_odds(push: jax.Array) -> jax.Array:
        return call_odds(logits(head, (hidden + strengths[:, None] * push)[None]), call_token)[0].mean()

    return [constrain(head.compute.mesh, each) for each in jax.value_and_grad(mean_odds)(push)]
