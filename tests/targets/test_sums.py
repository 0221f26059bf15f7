import numpy as np
import pytest

import medarbor
from medarbor.options import Scoring
from medarbor.targets.metrics.calibration import sigmoid
from medarbor.targets.metrics.calibrator import Calibrator, RecallCurve, Stratum
from medarbor.targets.metrics.sums import MetricSums
from tests.support import provenance_of
from tests.targets.simulation import examples_from, schema_of

TRUTH = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 1, 1]], bool)
SCORES = np.array([[4, 1, 3, 2], [4, 3, 2, 1], [1, 2, 3, 4]], float)


def test_medication_metrics_by_hand():
    schema = schema_of("medication", [1, 1, 1, 1], [(0, 1), (2, 0)])
    examples = examples_from(TRUTH, [2, 1], unseen=np.array([0, 0, 1]))
    calibrator = Calibrator(
        strata=(Stratum(cutoff=2.5, recall=RecallCurve(patients=9, points=((1.5, 1.0),))),)
    )
    sums = schema.task.target_type.measure(
        schema, calibrator, [(examples, SCORES)], Scoring(recall=0.5)
    ).visits
    assert sums.values() == pytest.approx(
        {
            "jaccard": (1 / 3 + 1 / 3 + 2 / 3) / 3,
            "pr_auc": ((1 + 2 / 4) / 2 + (1 + 2 / 3) / 2 + 1) / 3,
            "f1": (1 / 2 + 1 / 2 + 4 / 5) / 3,
            "precision": 2 / 3,
            "recall": (1 / 2 + 1 / 2 + 2 / 3) / 3,
            "set_size": 2,
            "recall_new": 3 / 5,
            "recall_repeated": 1,
            "recall_0_25": 1,
            "recall_25_50": 0,
            "recall_50_75": 1 / 2,
            "recall_75_100": 1,
            "brier": ((sigmoid(SCORES) - TRUTH) ** 2).mean(),
            "recall_reached": ((1 / 2 + 1) / 2 + 2 / 3) / 2,
            "recall_set_size": 3,
            "interaction_rate": 2 / 3,
            "recorded_interaction_rate": 2 / 3,
        }
    )
    assert sums.within_patients().values()["jaccard"] == pytest.approx((1 / 3 + 2 / 3) / 2)


def test_accuracy_at_k_is_pooled_and_new_codes_are_ranked_without_the_old():
    truth = np.zeros((2, 30), bool)
    truth[0, [0, 1, 25]] = truth[1, [0, 10, 11, 12, 25]] = True
    scores, examples = np.tile(-np.arange(30.0), (2, 1)), examples_from(truth, [2], unseen=1)
    schema = schema_of("procedure", [1] * 30)
    sums = schema.task.target_type.measure(schema, Calibrator(), [(examples, scores)], Scoring()).visits
    expected = {
        "": 3 / 8,
        "_all": 3 / 10,
        "_new": (2 + 2) / (3 + 3),
        "_repeated": 1 / 2,
        "_0_25": 1,
        "_75_100": 0,
    }
    assert {among: sums.values()[f"accuracy_at_10{among}"] for among in expected} == pytest.approx(expected)


def means(values, patients):
    return MetricSums(("x",), values[:, None], np.ones((len(values), 1)), patients)


def test_the_bootstrap_resamples_patients_and_not_visits():
    values = np.random.default_rng(0).normal(size=400)
    once = means(values, np.arange(400)).intervals()["x"]
    margin = 1.96 * values.std() / 20
    assert once == pytest.approx((values.mean() - margin, values.mean() + margin), abs=margin / 7)
    assert means(np.repeat(values, 5), np.repeat(np.arange(400), 5)).intervals()["x"] == pytest.approx(once)


def test_two_models_on_the_same_patients_get_paired_draws():
    values, patients = np.random.default_rng(0).normal(size=50), np.arange(50)
    assert means(values + 1, patients).resampled() - means(values, patients).resampled() == pytest.approx(1)


def test_a_metric_with_nothing_to_count_is_left_out():
    sums = MetricSums(
        ("some", "none"), np.array([[1.0, 0], [0, 0]]), np.array([[2.0, 0], [0, 0]]), np.arange(2)
    )
    assert (sums.values(), sums.intervals()) == ({"some": 0.5}, {"some": (0.5, 0.5)})


def test_class_frequency_on_the_published_cohort_gives_the_known_figures(shared):
    data = medarbor.read(shared / "cohorts" / "medication-published.csv.gz")
    predictor = medarbor.train(data, "medication", "frequency", settings={"threshold": 0.28}, progress=False)
    found = dict(predictor.evaluate(data).filter(model="frequency").select("metric", "value").rows())
    assert provenance_of(predictor).splits["test"].examples == 1220
    assert [found[name] for name in ("jaccard", "pr_auc", "f1")] == pytest.approx(
        [0.3668, 0.6104, 0.5284], abs=5e-5
    )
