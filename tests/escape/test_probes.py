import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hlt.errors import UserError
from hlt.escape.guard import probes


def examples(signal, n=200):
    """Hidden states in which layer i separates the two conditions by `signal[i]` deviations."""
    rng = np.random.default_rng(0)
    aligned, conflicting = rng.normal(size=(2, n, len(signal), 8))
    conflicting[..., 0] += signal
    scale = rng.uniform(0.1, 100, 8)
    return np.stack([aligned, conflicting], axis=1) * scale + 50


def test_the_earliest_layer_that_holds_the_signal_is_chosen_and_shuffled_labels_are_at_chance():
    probe, figures = probes.study(
        examples([0, 1, 12, 14]), [f"q{i // 2}" for i in range(200)], l2=1.0, seed=0
    )
    assert probe.layer == figures["layer"] == 2
    assert figures["accuracy"] > 0.99
    assert figures["accuracy_by_layer"][0] == pytest.approx(0.5, abs=0.08)
    assert figures["shuffled_accuracy"] == pytest.approx(0.5, abs=0.08)


def test_a_layer_within_a_fifth_of_a_point_of_the_best_wins_if_it_is_earlier():
    assert probes.earliest_good_layer(np.array([0.80, 0.8675, 0.8685, 0.87])) == 2


def test_a_probe_scores_raw_states_as_a_scaler_and_classifier_do():
    data = examples([2])
    hidden = np.concatenate([data[:, 0], data[:, 1]])
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.1))
    reference.fit(hidden[:, 0], np.repeat([0, 1], 200))
    scores = probes.fit(data, 0, l2=10).score(hidden)
    np.testing.assert_allclose(scores, reference.predict_proba(hidden[:, 0])[:, 1], atol=1e-3)


def test_a_split_is_60_20_20_and_keeps_groups_whole():
    groups = np.repeat([f"q{i}" for i in range(20)], 3)
    parts = [set(groups[rows]) for rows in probes.split(groups.tolist(), np.random.default_rng(0))]
    assert [len(part) for part in parts] == [12, 4, 4]
    assert len(set.union(*parts)) == 20


def test_too_few_examples_are_refused():
    with pytest.raises(UserError, match="at least 5"):
        probes.require_groups(["a", "a", "b", "c", "d"])
