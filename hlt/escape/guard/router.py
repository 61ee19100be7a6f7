"""Chooses a tool by a weighted sum of the model's own signals, and learns those weights."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy

from hlt.chat.normalise import normalise_messages, normalise_tools
from hlt.escape.guard.bias import Bias
from hlt.escape.guard.signals import Signals
from hlt.model.architecture import Architecture
from hlt.policy.protocol import Request

_LEAST_ODDS, _LEAST_SHARE = -10.0, 0.02  # So that no one signal can rule a tool out.
# On squared weights. With less, a router leans on the descriptions' odds, and does worse on unfamiliar tools.
_PENALTY = 100.0


@dataclasses.dataclass(frozen=True)
class Router:
    odds: tuple[float, float]  # the weights of the name's odds and of the description's
    heads: tuple[tuple[float, ...], ...]  # [layers, heads]: the weight of each head's attention
    later_turns: bool = False  # It was fitted on them. One that was not does worse there than the model.

    def covers(self, request: Request) -> bool:
        """A tool with no description is known by its name alone, and then the model is the better judge."""
        described = [tool["function"]["description"] for tool in normalise_tools(request.tools)]
        return len(described) > 1 and all(described) and (self.later_turns or not is_later_turn(request))

    def fits(self, arch: Architecture) -> bool:
        return [len(layer) for layer in self.heads] == [arch.heads] * arch.layers

    def scores(self, signals: Signals) -> np.ndarray:
        """[tools]: log-probabilities, but for a constant."""
        return np.append(self.odds, self.heads) @ _features(signals)


@dataclasses.dataclass(frozen=True)
class Routing:
    """What the routed guard does. With no router, it only keeps calls to their schemas."""

    router: Router | None = None
    bias: Bias | None = None  # put on the router's tool; without one, its name is written for the model


def is_later_turn(request: Request) -> bool:
    return any(message["role"] == "assistant" for message in normalise_messages(list(request.messages)))


def fit(examples: Sequence[tuple[Signals, int]], later_turns: bool = False) -> Router:
    """A softmax regression over the tools, from each prompt's signals and its right tool."""
    layers, heads, _ = examples[0][0].attention.shape
    prompts = [(_features(signals), gold) for signals, gold in examples]

    def loss_and_slope(weights: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slope = _PENALTY * weights @ weights / 2, _PENALTY * weights
        for features, gold in prompts:
            log_probs = scipy.special.log_softmax(weights @ features)
            loss -= log_probs[gold]
            slope += features @ np.exp(log_probs) - features[:, gold]
        return loss, slope

    # Weights below zero fit the quirks of these conflicts, and do worse on other tools.
    best = scipy.optimize.minimize(
        loss_and_slope, np.zeros(2 + layers * heads), jac=True, bounds=scipy.optimize.Bounds(lb=0)
    )
    name, description, *rest = best.x.round(5).tolist()
    return Router(
        (name, description), tuple(map(tuple, np.reshape(rest, (layers, heads)).tolist())), later_turns
    )


def _features(signals: Signals) -> np.ndarray:
    """[weights, tools]"""
    attention = np.log(signals.attention.reshape(-1, signals.odds.shape[1]) + _LEAST_SHARE)
    return np.concatenate([np.maximum(signals.odds, _LEAST_ODDS), attention])
