"""Linear probes on the last prompt token's hidden state, and the choice of their layer."""

import dataclasses
from collections.abc import Sequence
from statistics import fmean, median_low
from typing import Any

import numpy as np

from hlt.errors import UserError

SPLITS = 5
TOLERANCE = 0.002  # The earliest layer whose accuracy is this close to the best is chosen.
MIN_GROUPS = 5  # Fewer groups cannot be split 60/20/20.

Pairs = np.ndarray  # [pairs, 2, layers, width]: the states of a prompt without a conflict, and with one


@dataclasses.dataclass(frozen=True)
class Probe:
    layer: int
    weights: tuple[float, ...]
    offset: float

    def score(self, hidden: np.ndarray) -> np.ndarray:
        """[..., layers, width] -> [...], the probability of a conflict."""
        logit = hidden[..., self.layer, :] @ np.array(self.weights, np.float32) + self.offset
        return np.exp(-np.logaddexp(0, -logit))


def conflict_score(probes: dict[str, Probe], hidden: np.ndarray) -> np.ndarray:
    return np.max([probe.score(hidden) for probe in probes.values()], axis=0)


def fit(pairs: Pairs, layer: int, l2: float) -> Probe:
    """L2-regularised logistic regression on standardised features, with the scaling folded back in."""
    from sklearn.linear_model import LogisticRegression

    features = np.concatenate([pairs[:, 0, layer], pairs[:, 1, layer]]).astype(np.float64)
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    labels = np.repeat([0, 1], len(pairs))
    model = LogisticRegression(max_iter=1000)
    # The same optimum as a penalty of l2, whose argument has another name from scikit-learn 1.10 on.
    model.fit((features - mean) / deviation, labels, sample_weight=np.full(len(labels), 1 / l2))
    weights = model.coef_[0] / deviation
    return Probe(layer, tuple(weights.tolist()), float(model.intercept_[0] - mean @ weights))


def require_groups(groups: Sequence[str]) -> None:
    if len(set(groups)) < MIN_GROUPS:
        raise UserError(
            f"A probe needs at least {MIN_GROUPS} unrelated examples, and there are {len(set(groups))}. "
            "Raise probe.examples or use a larger data.source."
        )


def split(groups: Sequence[str], rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of a 60/20/20 split by group."""
    names = rng.permutation(sorted(set(groups)))
    parts = np.split(names, [round(0.6 * len(names)), round(0.8 * len(names))])
    return [np.flatnonzero(np.isin(groups, part)) for part in parts]


def earliest_good_layer(accuracies: np.ndarray) -> int:
    return int(np.argmax(accuracies >= accuracies.max() - TOLERANCE))


def study(pairs: Pairs, groups: Sequence[str], l2: float, seed: int) -> tuple[Probe, dict[str, Any]]:
    """Chooses the layer over five splits. Returns the probe fitted there on all pairs, and its figures."""
    rng, layers = np.random.default_rng(seed), range(pairs.shape[2])
    splits = [split(groups, rng) for _ in range(SPLITS)]

    def accuracy(states: Pairs, layer: int, train: np.ndarray, held_out: np.ndarray) -> float:
        scores = fit(states[train], layer, l2).score(states[held_out])
        return float(np.mean((scores > 0.5) == [False, True]))

    def shuffled() -> Pairs:
        return np.where(rng.random((len(pairs), 1, 1, 1)) < 0.5, pairs[:, ::-1], pairs)

    by_layer = np.array([[accuracy(pairs, at, train, valid) for at in layers] for train, valid, _ in splits])
    layer = median_low(map(earliest_good_layer, by_layer))
    return fit(pairs, layer, l2), {
        "layer": layer,
        "accuracy": fmean(accuracy(pairs, layer, train, test) for train, _, test in splits),
        "shuffled_accuracy": fmean(accuracy(shuffled(), layer, train, test) for train, _, test in splits),
        "accuracy_by_layer": by_layer.mean(0).tolist(),
        "n": len(pairs),
    }
