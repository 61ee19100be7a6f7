"""Scores with 95% intervals, by a bootstrap over groups (conversations, tasks or source queries).

A score is a list of units: the mean of their values within each stratum, then the mean of the strata.
A rate has one stratum; BTA has two, call and non-call.

Groups are reweighted rather than redrawn (Rubin's Bayesian bootstrap), so no draw loses a stratum. Half a
success and half a failure join every draw, which keeps an interval open at 0% and 100%. For independent
right-or-wrong units the result is Jeffreys' interval.

With few changed groups, a paired interval can exclude zero by chance. So a change is called significant only if an
exact test agrees: the permutation test that swaps the two sides within groups. For independent right-or-wrong
units that is McNemar's exact test.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_DRAWS, _DRAWS_AT_ONCE = 4000, 500
_MOST_SWAPS = 20_000  # If the sides can be swapped in more ways than this, so many are drawn at random.
_ALPHA = 0.05

Combine = Callable[..., np.ndarray]  # like np.mean: ([draws, strata], axis=-1) -> [draws]


class Unit(NamedTuple):
    """One scored thing. Units pair by `id`, and those of one `group` are resampled together."""

    id: str
    group: str
    value: float | None  # from 0 to 1; None where a conditional score does not apply to this unit
    stratum: str = ""


class Score(list[Unit]):
    """The units of one score."""

    def of(self, ids: Container[str]) -> "Score":
        return Score(unit for unit in self if unit.id in ids)


@dataclasses.dataclass(frozen=True)
class Estimate:
    value: float | None = None  # None, like the interval, where no unit has a value
    interval: tuple[float, float] | None = None
    n: int = 0

    def fields(self, name: str) -> dict[str, Any]:
        """The form that every estimate has in metrics.json."""
        return {name: self.value, f"{name}_interval": self.interval and list(self.interval)}


@dataclasses.dataclass(frozen=True)
class Change(Estimate):
    """A paired difference."""

    groups: "_Groups | None" = dataclasses.field(default=None, compare=False, repr=False)

    @functools.cached_property
    def p(self) -> float | None:
        """Two-sided, against no difference."""
        return self.groups.p_value() if self.groups else None

    @property
    def direction(self) -> int:
        """1 for a significant rise, -1 for a significant fall, and otherwise 0."""
        return direction(self.interval, self.p)

    def fields(self, name: str) -> dict[str, Any]:
        return super().fields(name) | {f"{name}_p": self.p}

    def enlarged(self, factor: float) -> "Change":
        """What `factor` times as many groups would give, with the same results in the same proportions."""
        assert self.groups
        groups = dataclasses.replace(self.groups, repeats=self.groups.repeats * factor)
        return Change(self.value, groups.interval(), round(self.n * factor), groups)


def direction(interval: Sequence[float] | None, p: float | None) -> int:
    """1 or -1 if the interval lies on that side of zero and the exact test agrees, and otherwise 0."""
    if not interval or p is None or p >= _ALPHA:
        return 0
    return 1 if interval[0] > 0 else -1 if interval[1] < 0 else 0


def estimate(units: Iterable[Unit], combine: Combine = np.mean) -> Estimate:
    """The score of `units`. `combine` joins the strata's means; `np.var` gives their variance."""
    groups = _Groups.of([units], combine)
    return Estimate(groups.value, groups.interval(), groups.n) if groups else Estimate()


def difference(units: Iterable[Unit], baseline: Iterable[Unit]) -> Change:
    """The score of `units` less that of `baseline`, on the ids that both have."""
    groups = _Groups.of(paired([list(units), list(baseline)]), np.mean)
    return Change(groups.value, groups.interval(), groups.n, groups) if groups else Change()


def paired(sides: Sequence[Sequence[Unit]]) -> list[list[Unit]]:
    """Each side's units whose id is on every side, in the groups that the first side puts them in."""
    shared = set.intersection(*({unit.id for unit in side} for side in sides))
    groups = {unit.id: unit.group for unit in sides[0]}
    return [[Unit(u.id, groups[u.id], u.value, u.stratum) for u in side if u.id in shared] for side in sides]


def summarise(scores: Mapping[str, Iterable[Unit]]) -> dict[str, Any]:
    """The `fields` of several scores, as one object."""
    return {k: v for name, units in scores.items() for k, v in estimate(units).fields(name).items()}


def counted(name: str, units: Sequence[Unit]) -> dict[str, Any]:
    """The `fields` of one score, with its size as `n`."""
    return estimate(units).fields(name) | {"n": len(units)}


@dataclasses.dataclass(frozen=True)
class _Groups:
    """The groups of one side, or of two to subtract. Equal groups are kept once, which makes large runs cheap."""

    totals: np.ndarray  # [distinct groups, sides, strata, 2]: the sum of the values, and their count
    repeats: np.ndarray  # [distinct groups]
    prior: np.ndarray  # [prior groups, sides, strata, 2]
    combine: Combine
    value: float
    n: int

    @classmethod
    def of(cls, sides: Sequence[Iterable[Unit]], combine: Combine) -> "_Groups | None":
        valued = [[unit for unit in side if unit.value is not None] for side in sides]
        if not all(valued):
            return None
        totals = _group_totals(valued)
        distinct, repeats = np.unique(totals, axis=0, return_counts=True)
        groups = cls(distinct, repeats, _prior_groups(totals), combine, math.nan, min(map(len, valued)))
        return dataclasses.replace(groups, value=float(groups.score(totals.sum(0))))

    def score(self, summed: np.ndarray) -> np.ndarray:
        """[..., sides, strata, 2] -> [...]"""
        values = []
        for side, present in enumerate(self.totals[..., 1].sum(0) > 0):
            strata = summed[..., side, present, :]
            values.append(self.combine(strata[..., 0] / strata[..., 1], axis=-1))
        return values[0] - sum(values[1:])

    def interval(self) -> tuple[float, float]:
        if self.repeats.sum() == 1:  # One group says nothing about the next.
            return (0.0, 1.0) if self.totals.shape[1] == 1 else (-1.0, 1.0)  # a score, or a difference
        # Equal groups can share one weight, because a sum of exponentials is a gamma.
        groups = np.concatenate([self.totals, self.prior])
        shapes = np.concatenate([self.repeats, np.full(len(self.prior), 1 / len(self.prior))])
        random = np.random.default_rng(0)
        draws = [
            self.score(np.tensordot(random.standard_gamma(shapes, (_DRAWS_AT_ONCE, len(shapes))), groups, 1))
            for _ in range(_DRAWS // _DRAWS_AT_ONCE)
        ]
        low, high = np.quantile(draws, [0.025, 0.975])
        return min(float(low), self.value), max(float(high), self.value)

    def p_value(self) -> float:
        """The share of the ways to swap the sides within groups that give at least as large a difference."""
        from scipy.stats import binom

        repeats = np.floor(self.repeats).astype(int)
        shifts = self.totals[:, ::-1] - self.totals
        changed = shifts.any(axis=(1, 2, 3))
        counts = repeats[changed]
        if math.prod((counts + 1).tolist()) <= _MOST_SWAPS:
            swaps = np.array(list(itertools.product(*map(range, counts + 1))), int)  # [ways, changed groups]
            weights = binom.pmf(swaps, counts, 0.5).prod(axis=1)
        else:
            swaps = np.random.default_rng(0).binomial(counts, 0.5, (_MOST_SWAPS, len(counts)))
            swaps[0], weights = 0, np.ones(_MOST_SWAPS)  # The observed way is always among them.
        with np.errstate(invalid="ignore"):
            summed = np.tensordot(repeats, self.totals, 1) + np.tensordot(swaps, shifts[changed], 1)
            sizes = np.abs(self.score(summed))
        # A way that leaves a score undefined counts as extreme, which errs toward no finding.
        return float(np.average(~(sizes < sizes[0] - 1e-9), weights=weights))


def _group_totals(sides: list[list[Unit]]) -> np.ndarray:
    """[groups, sides, strata, 2]: the sum of the values, and their count."""
    units = [unit for side in sides for unit in side]
    values = np.array([(unit.value, 1) for unit in units], float)
    if not np.all((values >= 0) & (values <= 1)):
        raise ValueError("A unit's value must be a fraction from 0 to 1.")
    _, group = np.unique([unit.group for unit in units], return_inverse=True)
    _, stratum = np.unique([unit.stratum for unit in units], return_inverse=True)
    totals = np.zeros((group.max() + 1, len(sides), stratum.max() + 1, 2))
    np.add.at(totals, (group, np.repeat(range(len(sides)), list(map(len, sides))), stratum), values)
    return totals


def _prior_groups(totals: np.ndarray) -> np.ndarray:
    """Per stratum, a group that the first side gets right and any second side wrong, and its opposite."""
    _, sides, strata, _ = totals.shape
    prior = np.zeros((strata, 2, sides, strata, 2))
    for stratum in range(strata):
        sizes = totals[:, :, stratum, 1]
        # A real group of m mixed units moves a mean about as much as sqrt(m) equal ones, so that is the size.
        size = np.sqrt(sizes[sizes > 0].mean())
        prior[stratum, :, :, stratum, 0] = size * np.eye(2)[:, :sides]
        prior[stratum, :, :, stratum, 1] = size
    return prior.reshape(-1, sides, strata, 2)
