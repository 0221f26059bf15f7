import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from medarbor.targets.metrics.calibration import GRID, Calibration, Reliability, cells, sigmoid


def fit(scores, truth):
    cell = cells(np.asarray(scores, float))
    return Calibration.fit(*(np.bincount(cell, w, len(GRID)) for w in (truth, np.ones(len(truth)))))


def sample(seed, size=100_000):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-2, 2, size)
    return logits, rng.logistic(size=size) < logits


def error(probabilities, truth):
    return Reliability.of(probabilities, truth).error


@pytest.mark.parametrize(
    "distort",
    [lambda z: 3 * z + 2, lambda z: z / 4 - 8, lambda z: np.where(z > 0, 3 * z, z / 2)],
    ids=["too sure", "too timid", "bent"],
)
def test_calibration_repairs_a_distorted_score_on_fresh_data(distort):
    (seen, seen_truth), (fresh, truth) = sample(0), sample(1)
    repaired = fit(distort(seen), seen_truth)(distort(fresh))
    assert error(repaired, truth) < 0.01 < 0.05 < error(sigmoid(distort(fresh)), truth)
    assert np.abs(repaired - sigmoid(fresh)).mean() < 0.01


def test_calibration_leaves_a_good_score_alone():
    logits, truth = sample(0)
    assert np.abs(fit(logits, truth)(logits) - sigmoid(logits)).max() < 0.02


@pytest.mark.parametrize(
    ("scores", "truth"),
    [
        ([], []),
        ([1], [1]),
        ([-1, 2], [0, 0]),
        ([0, 0, 0], [1, 0, 0]),
        ([-3, 3], [0, 1]),
        ([-3, 3], [1, 0]),
        ([-1e9, 0, 1e9], [0, 1, 0]),
        (-sample(0, 5000)[0], sample(0, 5000)[1]),
    ],
)
def test_calibration_rises_even_on_tiny_or_perverse_data(scores, truth):
    probabilities = fit(scores, np.array(truth, float))(np.linspace(-5, 5, 101))
    assert (np.diff(probabilities) > 0).all()
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_one_score_for_everything_is_mapped_to_the_base_rate():
    assert fit([2] * 100, np.arange(100) < 20)(np.array([2.0])) == pytest.approx(0.2, abs=0.01)


def test_reliability_has_scikit_learns_bins():
    logits, truth = sample(0, 5000)
    probabilities = np.append(sigmoid(2 * logits[:-2]), [0, 1])
    reliability = Reliability.of(probabilities.reshape(-1, 10), truth.reshape(-1, 10))
    observed, predicted = calibration_curve(truth, probabilities, n_bins=15)
    assert reliability.observed / reliability.cells == pytest.approx(observed)
    assert reliability.error == pytest.approx(np.abs(observed - predicted) @ reliability.cells / 5000)


@pytest.mark.parametrize("order", "CF")
def test_a_wide_table_gets_the_probabilities_of_its_cells(order):
    logits, truth = sample(0, 20_000)
    calibration = fit(logits * 2 + 1, truth)
    table = np.append(logits[2:] * 3, [-np.inf, 200]).reshape(10, 2000).astype(np.float32, order=order)
    np.testing.assert_allclose(calibration(table).ravel(), calibration(table.ravel()), rtol=1e-4)
    table[1:, 100:] = table[0, 100:]  # as a rule's scores are
    np.testing.assert_allclose(calibration(table).ravel(), calibration(table.ravel()), rtol=1e-4)
