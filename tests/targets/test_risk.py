import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from medarbor.targets.metrics.calibration import sigmoid
from medarbor.targets.metrics.risk import METRICS, Risks, log_odds, recalibration
from medarbor.targets.metrics.risk_by_disease import DiseaseRisks, ScoredChunk


def sample(size, seed=0, slope=1.0, shift=0.0):
    rng = np.random.default_rng(seed)
    odds = rng.normal(-2, 1.2, size).round(2)
    labels = rng.random(size) < sigmoid(slope * odds + shift)
    return Risks(sigmoid(odds), labels, rng.integers(size // 2, size=size) * 3)


def by_scikit_learn(risks, weights=None):
    given = {"sample_weight": weights}
    fitted = LogisticRegression(C=np.inf, tol=1e-9).fit(
        log_odds(risks.scores)[:, None], risks.labels, **given
    )
    measures = (roc_auc_score, average_precision_score, brier_score_loss)
    return [*(measure(risks.labels, risks.scores, **given) for measure in measures), fitted.coef_.item()]


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.2, 2), (4, 5), (-1, -3)])
def test_the_metrics_are_scikit_learns(slope, shift):
    risks = sample(800, slope=slope, shift=shift)
    *values, intercept, _ = risks.values().values()
    assert values == pytest.approx(by_scikit_learn(risks), abs=1e-5)
    assert sigmoid(log_odds(risks.scores) + intercept).mean() == pytest.approx(risks.labels.mean())


def test_a_resample_weighs_whole_patients():
    risks = sample(600)
    patients, owners = np.unique(risks.patients, return_inverse=True)
    weights = np.random.default_rng(0).poisson(1, (1, len(patients)))
    assert risks.weighted(weights)[0, :4] == pytest.approx(
        by_scikit_learn(risks, weights[0, owners]), abs=3e-3
    )
    assert all(low < risks.values()[name] < high for name, (low, high) in risks.intervals().items())


@pytest.mark.parametrize(
    ("scores", "labels", "undefined"),
    [
        ([0.3, 0.3, 0.3], [0, 1, 0], {"calibration_slope"}),
        ([0.0, 0.2, 1.0], [0, 0, 1], {"calibration_slope"}),
        ([0.1, 0.2, 0.3], [0, 0, 0], set(METRICS) - {"brier", "observed_over_expected"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_metric_that_is_undefined_is_left_out(scores, labels, undefined):
    risks = Risks(np.array(scores), np.array(labels, bool), np.arange(3))
    assert set(risks.values()) == set(risks.intervals()) == set(METRICS) - undefined - {"concordance"}


def recalibrated(odds, labels):
    return recalibration(odds[:, None], labels[:, None], np.ones((len(odds), 1)))[0]


def test_recalibration_corrects_a_large_sample_and_trusts_a_small_one_little():
    odds = np.linspace(-5, 1, 7)
    large = sample(20_000, slope=0.5, shift=1)
    fitted = recalibrated(log_odds(large.scores), large.labels)
    assert fitted(odds) == pytest.approx(sigmoid(0.5 * odds + 1), abs=0.015)
    for small in (sample(20, seed) for seed in range(10)):
        slopes = np.diff(log_odds(recalibrated(log_odds(small.scores), small.labels)(odds)))
        assert slopes == pytest.approx(1, abs=0.4)
    assert 0 < recalibrated(odds, np.zeros(7, bool))(odds).mean() < sigmoid(odds).mean()


def test_a_disease_is_scored_among_those_who_have_not_had_it():
    rng = np.random.default_rng(0)
    scores, at_risk = rng.random((300, 3)).round(2), rng.random((300, 3)) < 0.8
    labels = rng.random((300, 3)) < scores * [0.5, 0.3, 0]
    labels, patients, diseases = labels & at_risk, np.arange(300) // 2, np.arange(3)
    parts = [
        ScoredChunk.of(scores[i], labels[i], at_risk[i], at_risk[i] * 1.0, diseases, patients[i])
        for i in np.split(np.arange(300), 3)
    ]
    risks = DiseaseRisks.join(diseases, parts)
    expected = [roc_auc_score(labels[at_risk[:, d], d], scores[at_risk[:, d], d]) for d in (0, 1)]
    assert risks.aurocs == pytest.approx([*expected, np.nan], nan_ok=True)
    pooled = Risks(scores[at_risk], labels[at_risk], np.zeros(at_risk.sum(), int)).values()
    del pooled["auroc"], pooled["auprc"], pooled["observed_over_expected"]
    # Over many diseases, calibration is measured on log-odds that are rounded to an eighth.
    assert risks.values() == pytest.approx({"mean_auroc": np.mean(expected)} | pooled, abs=0.02)
    low, high = risks.intervals()["mean_auroc"]
    assert low < np.mean(expected) < high
