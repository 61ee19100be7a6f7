import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import f1_score

from hlt.suites import stats
from hlt.suites.stats import Unit


def units(values, stratum=""):
    """One group per row."""
    rows = np.asarray(values, float).reshape(len(values), -1)
    return [Unit(f"{stratum}{g}/{i}", f"{stratum}{g}", v, stratum) for (g, i), v in np.ndenumerate(rows)]


@pytest.mark.parametrize(("right", "n"), [(0, 20), (1, 30), (12, 40), (20, 20), (700, 1000)])
def test_independent_units_get_jeffreys_interval(right, n):
    low, high = scipy.stats.beta.ppf([0.025, 0.975], right + 0.5, n - right + 0.5)
    estimate = stats.estimate(units([1] * right + [0] * (n - right)))
    assert (estimate.value, estimate.n) == (right / n, n)
    assert estimate.interval == pytest.approx((min(low, right / n), max(high, right / n)), abs=0.01)


def test_groups_agree_with_scipys_bootstrap():
    random = np.random.default_rng(0)
    values = random.random((200, 5)) < random.beta(0.5, 0.5, (200, 1))
    reference = scipy.stats.bootstrap((values.mean(1),), np.mean, random_state=0).confidence_interval
    assert stats.estimate(units(values)).interval == pytest.approx(tuple(reference), abs=0.005)


@pytest.mark.parametrize(("groups", "size", "rates"), [(30, 1, (0.6, 0.4)), (100, 3, (0.5, 0.35))])
def test_paired_intervals_cover_the_true_difference(groups, size, rates, monkeypatch):
    monkeypatch.setattr(stats, "_DRAWS", 1000)
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        difficulty = random.uniform(-0.35, 0.35, (groups, 1))
        first, second = (units(random.random((groups, size)) < rate + difficulty) for rate in rates)
        low, high = stats.difference(first, second).interval
        covered.append(low <= rates[0] - rates[1] <= high)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_pairing_finds_a_small_steady_gain_and_ignores_unshared_units():
    before, after = units([0] * 100 + [1] * 100), units([0] * 90 + [1] * 110 + [0] * 50)
    change = stats.difference(after, before)
    assert (change.value, change.n) == (pytest.approx(0.05), 200)
    assert 0 < change.interval[0] < 0.05 < change.interval[1] < 0.1


def test_no_observed_difference_is_not_certainty():
    low, high = stats.difference(units([1] * 10), units([1] * 10)).interval
    assert low < -0.1 and high > 0.1


def test_strata_weigh_equally_and_can_be_combined_otherwise():
    mixed = units([1] * 90, "call") + units([0, 0, 0, 1], "non-call")
    assert stats.estimate(mixed).value == 0.625
    assert stats.estimate(mixed, np.var).value == np.var([1, 0.25])


def test_macro_f1_is_a_mean_of_strata():
    truth, guess = np.random.default_rng(0).choice(list("abc"), (2, 50))
    both = [Unit(str(i), str(i), truth[i] == guess[i], side[i]) for side in (truth, guess) for i in range(50)]
    assert stats.estimate(both).value == pytest.approx(f1_score(truth, guess, average="macro"))


def test_order_does_not_change_an_interval():
    scored = units(np.random.default_rng(0).random((20, 3)) < 0.5)
    assert stats.estimate(scored) == stats.estimate(scored[::-1])


def test_too_little_data():
    assert stats.estimate([Unit("a", "g", None)]).fields("x") == {"x": None, "x_interval": None}
    assert stats.difference(units([1], "a"), units([1], "b")).value is None
    assert stats.estimate(units([[1, 1, 0, 1]])).fields("x") == {"x": 0.75, "x_interval": [0, 1]}
    with pytest.raises(ValueError, match="fraction"):
        stats.estimate(units([50, 100]))


@pytest.mark.parametrize(("gained", "lost"), [(0, 4), (0, 6), (3, 3), (12, 30), (140, 100), (0, 0)])
def test_independent_units_get_mcnemars_exact_test(gained, lost):
    before, after = units([0] * gained + [1] * (lost + 70)), units([1] * gained + [0] * lost + [1] * 70)
    expected = scipy.stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1
    assert stats.difference(after, before).p == pytest.approx(expected)


@pytest.mark.parametrize(("groups", "tolerance"), [(10, 1e-9), (40, 0.02)])
def test_the_exact_test_swaps_whole_groups_as_scipy_does(groups, tolerance):
    before, after = np.random.default_rng(1).random((2, groups, 3))
    reference = scipy.stats.permutation_test(
        ((after - before).sum(1),), np.sum, permutation_type="samples", random_state=0
    )
    assert stats.difference(units(after), units(before)).p == pytest.approx(reference.pvalue, abs=tolerance)


def test_four_changes_exclude_zero_but_are_not_significant():
    four, six = (stats.difference(units([0] * n + [1] * (80 - n)), units([1] * 80)) for n in (4, 6))
    assert four.interval[1] < 0 and (four.p, four.direction) == (pytest.approx(0.125), 0)
    assert six.direction == -1


def test_runs_that_group_their_units_differently_still_pair():
    values = np.random.default_rng(0).random((30, 2)) < 0.5
    alone = [unit._replace(group=unit.id) for unit in units(values)]
    assert stats.difference(units(values), alone) == stats.difference(units(values), units(values))
