"""Linear probes on the last prompt token's hidden state, and the choice of their layer."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlt.errors import UserError
from hlt.suites import stats

SPLITS = 5
TOLERANCE = 0.002  # The earliest layer whose accuracy is this close to the best is chosen.
MIN_GROUPS = 5  # Fewer groups cannot be split 60/20/20.


@dataclasses.dataclass(frozen=True)
class Probe:
    layer: int
    weights: np.ndarray  # [width]
    offset: float

    def score(self, hidden: np.ndarray) -> np.ndarray:
        """[n, layers, width] -> [n], the probability of a conflict."""
        logit = hidden[:, self.layer] @ self.weights + self.offset
        return np.exp(-np.logaddexp(0, -logit))


@dataclasses.dataclass(frozen=True)
class StatePairs:
    """Prompts in matched pairs. A group's prompts always stay on one side of a split."""

    aligned: np.ndarray  # [n, layers, width]
    conflicting: np.ndarray  # [n, layers, width]
    groups: Sequence[str]

    def take(self, rows: np.ndarray) -> "StatePairs":
        return StatePairs(self.aligned[rows], self.conflicting[rows], [self.groups[row] for row in rows])

    def shuffled(self, rng: np.random.Generator) -> "StatePairs":
        """The same prompts, with each pair's labels swapped at random."""
        swap = rng.random((len(self.aligned), 1, 1)) < 0.5
        aligned = np.where(swap, self.conflicting, self.aligned)
        conflicting = np.where(swap, self.aligned, self.conflicting)
        return StatePairs(aligned, conflicting, self.groups)


def conflict_score(probes: dict[str, Probe], hidden: np.ndarray) -> np.ndarray:
    """[n, layers, width] -> [n]"""
    return np.max([probe.score(hidden) for probe in probes.values()], axis=0)


def fit(examples: StatePairs, layer: int, l2: float) -> Probe:
    """L2-regularised logistic regression on standardised features, with the scaling folded back in."""
    from sklearn.linear_model import LogisticRegression

    features = np.concatenate([examples.aligned[:, layer], examples.conflicting[:, layer]]).astype(np.float64)
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    labels = np.repeat([0, 1], len(examples.aligned))
    model = LogisticRegression(max_iter=1000)
    # The same optimum as a penalty of l2, whose argument has another name from scikit-learn 1.10 on.
    model.fit((features - mean) / deviation, labels, sample_weight=np.full(len(labels), 1 / l2))
    weights = model.coef_[0] / deviation
    return Probe(layer, weights.astype(np.float32), float(model.intercept_[0] - mean @ weights))


def accuracy(probe: Probe, examples: StatePairs) -> float:
    right = [probe.score(examples.aligned) <= 0.5, probe.score(examples.conflicting) > 0.5]
    return float(np.mean(right))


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


def study(examples: StatePairs, l2: float, seed: int) -> tuple[Probe, dict[str, Any]]:
    """Chooses the layer over five splits. Returns the probe fitted there on all examples, and its figures."""
    rng = np.random.default_rng(seed)
    layers = range(examples.aligned.shape[1])
    splits = [split(examples.groups, rng) for _ in range(SPLITS)]
    probes = [[fit(examples.take(train), layer, l2) for layer in layers] for train, _, _ in splits]
    validations = [examples.take(validation) for _, validation, _ in splits]
    by_layer = np.array([[accuracy(probe, validations[n]) for probe in probes[n]] for n in range(SPLITS)])
    choices = [earliest_good_layer(row) for row in by_layer]
    layer = statistics.median_low(choices)

    held_out, at_random = [], []
    for row, (train, _, test) in zip(probes, splits, strict=True):
        held_out.append(accuracy(row[layer], examples.take(test)))
        shuffled = examples.shuffled(rng)
        at_random.append(accuracy(fit(shuffled.take(train), layer, l2), shuffled.take(test)))
    return fit(examples, layer, l2), {
        "layer": layer,
        "layer_by_split": choices,
        "accuracy": float(np.mean(held_out)),
        "accuracy_by_split": held_out,
        "shuffled_accuracy": float(np.mean(at_random)),
        "accuracy_by_layer": by_layer.mean(0).tolist(),
        "n": len(examples.groups),
    }


def control(
    examples: StatePairs, rows: np.ndarray, unfamiliar: np.ndarray, layer: int, l2: float
) -> dict[str, Any]:
    """The mean scores of `rows` and of their `unfamiliar` states, by a probe that saw none of their groups."""
    held_out = examples.take(rows)
    blind = fit(examples.take(np.flatnonzero(~np.isin(examples.groups, held_out.groups))), layer, l2)
    states = {"calm": held_out.aligned, "unfamiliar": unfamiliar, "conflicting": held_out.conflicting}
    units = {
        name: list(map(stats.Unit, map(str, rows), held_out.groups, blind.score(value).tolist()))
        for name, value in states.items()
    }
    gap = stats.difference(units["conflicting"], units["unfamiliar"])
    return stats.summarise(units) | gap.fields("gap") | {"n": gap.n}
