from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from medarbor.errors import MedarborError
from medarbor.options import PredictOptions
from medarbor.targets.base import ModelOutput
from medarbor.targets.metrics.calibration import sigmoid
from medarbor.targets.metrics.calibrator import Calibrator, RecallCurve, Stratum, _Gains, avoid_interactions
from medarbor.targets.metrics.label_sets import set_metrics
from tests.targets.simulation import examples_from, schema_of, simulate

PAIRS = [(a, b) for a in range(30) for b in range(a) if (a + b) % 5 == 0]
DRUGS, DIAGNOSES = schema_of("medication", [1] * 30, PAIRS), schema_of("diagnosis", [1] * 30)
FRESH, LOGITS = simulate(3000, seed=1)
TRUTH = FRESH.answers.dense(30)


def fit(schema, scored, threshold):
    return schema.task.target_type.fit_calibrator(schema, scored, None, threshold)


def select(calibrator, schema, examples, scores, wanted):
    return schema.task.target_type.select(ModelOutput(schema, calibrator, examples, scores), wanted)


@cache
def fitted(threshold=None):
    return fit(DRUGS, [simulate(1000, seed=0)], threshold)


def jaccard(selected):
    return set_metrics(selected, TRUTH, FRESH.unseen)["jaccard"].mean()


def patient_recall(selected, wanted):
    some, owners = wanted.any(1), FRESH.batch.visits.owners
    recalls = (selected & wanted).sum(1)[some] / wanted.sum(1)[some]
    visits = np.bincount(owners[some])
    return (np.bincount(owners[some], recalls)[visits > 0] / visits[visits > 0]).mean()


def test_the_chosen_threshold_is_as_good_as_the_best_one_in_hindsight():
    best = max(jaccard(sigmoid(LOGITS) >= threshold) for threshold in np.arange(0.1, 0.9, 0.02))
    assert jaccard(select(fitted(), DRUGS, FRESH, LOGITS, PredictOptions())) > best - 0.003


def test_a_given_threshold_applies_to_the_uncalibrated_score():
    assert (select(fitted(0.7), DRUGS, FRESH, LOGITS, PredictOptions()) == (sigmoid(LOGITS) >= 0.7)).all()


def test_a_set_of_medications_is_never_empty_and_others_have_a_fixed_size():
    low = LOGITS[:, ::-1] - 50
    assert (np.nonzero(select(fitted(), DRUGS, FRESH, low, PredictOptions()))[1] == low.argmax(1)).all()
    assert set(select(Calibrator(), DIAGNOSES, FRESH, low, PredictOptions()).sum(1)) == {20}


def test_first_visits_get_a_rule_of_their_own_only_with_enough_patients():
    examples, logits = simulate(1000, seed=0)
    calibrator = fit(
        DRUGS, [(examples, logits + 2 * (examples.batch.visits.step_numbers == 0)[:, None])], None
    )
    repaired = calibrator.probabilities(
        FRESH.batch, LOGITS + 2 * (FRESH.batch.visits.step_numbers == 0)[:, None]
    )
    assert np.abs(repaired - sigmoid(LOGITS)).mean() < 0.01
    assert len(fit(DRUGS, [simulate(20, seed=0)], None).strata) == 1
    assert len(fit(DIAGNOSES, [(examples, logits)], None).strata) == 1


def test_fitting_in_chunks_changes_nothing():
    examples, logits = simulate(100, seed=0)
    chunks = [
        (chunk, logits[np.isin(examples.batch.visits.owners, chunk.patients)])
        for chunk in examples.chunks(40)
    ]
    assert fit(DRUGS, chunks, None) == fit(DRUGS, [(examples, logits)], None)


def test_without_validation_patients_the_defaults_stand():
    assert fit(DRUGS, [], None) == Calibrator()
    assert Stratum().threshold == pytest.approx(0.3)


@pytest.mark.parametrize("new_only", [False, True])
@pytest.mark.parametrize("recall", [0.5, 0.9])
def test_the_wanted_recall_is_reached_on_fresh_patients(recall, new_only):
    out = FRESH.batch.visits.had(30) & new_only
    selected = select(
        fitted(), DRUGS, FRESH, np.where(out, -np.inf, LOGITS), PredictOptions(recall, new_only=new_only)
    )
    assert not (selected & out).any()
    first = (FRESH.batch.visits.step_numbers == 0)[:, None]
    for visits in (first, ~first):  # each has its own cut-off, and its own promise
        assert patient_recall(selected, TRUTH & ~out & visits) == pytest.approx(recall, abs=0.025)


def test_the_promise_holds_in_expectation_with_few_validation_patients():
    """With n patients, the expected recall lies between the wanted one and 2 / (n + 1) above it."""
    reached = []
    for seed in range(60):
        examples, logits = simulate(15, seed=100 + seed)
        counts = _Gains(False)
        counts.add(examples, logits, np.ones(len(logits), bool))
        counts.positives[:] = 0  # spares fitting a calibration
        reached.append(patient_recall(counts.stratum(None).recall.cutoff(0.8) <= LOGITS, TRUTH))
    assert 0.8 + 0.5 / 16 < np.mean(reached) < 0.8 + 2 / 16


def test_a_recall_that_validation_cannot_vouch_for_is_refused():
    curve = RecallCurve(patients=9, points=((1.0, 0.5), (-2.0, 1.0)))
    assert (curve.cutoff(0.45), curve.cutoff(0.46), curve.cutoff(0.9)) == (1, -2, -2)
    with pytest.raises(MedarborError, match=r"9 validation patients can vouch for: at most 0\.9\."):
        curve.cutoff(0.91)


def test_codes_that_no_label_covers_cap_the_recall():
    examples = examples_from(np.eye(30), [1] * 30, unseen=1)
    [rule] = fit(DIAGNOSES, [(examples, np.eye(30))], None).strata
    with pytest.raises(MedarborError, match=r"at most 0\.483"):
        rule.recall.cutoff(0.6)


def test_a_rising_penalty_lowers_interactions_down_to_none():
    plain, counts = select(fitted(), DRUGS, FRESH, LOGITS, PredictOptions()), []
    for penalty in (0, 0.05, 0.3, 1, np.inf):
        selected = select(fitted(), DRUGS, FRESH, LOGITS, PredictOptions(interaction_penalty=penalty))
        assert selected.any(1).all()
        assert not (selected & ~plain).any()
        counts.append(sum((selected[:, a] & selected[:, b]).sum() for a, b in PAIRS))
    assert counts[0] > counts[1] > counts[2] > counts[3] == counts[4] == 0


def test_a_penalty_of_one_allows_no_interaction_even_between_certain_classes():
    calibrator, batch = Calibrator(strata=(Stratum(cutoff=-60),)), examples_from(np.ones((1, 30)), [1])
    [selected] = select(
        calibrator, DRUGS, batch, np.full((1, 30), 50.0), PredictOptions(interaction_penalty=1)
    )
    assert not DRUGS.interacts[selected][:, selected].any()


def test_a_class_pays_for_each_interaction_with_those_already_chosen():
    interacts = schema_of("medication", [1] * 5, [(0, 1), (0, 2), (1, 2), (2, 3)]).interacts
    selected = avoid_interactions(np.array([[0.6, 0.25, 0.24, 0.01, -1]]), interacts, 0.2)
    assert selected.tolist() == [[True, True, False, True, False]]


@pytest.mark.parametrize(
    ("choice", "pairs", "message"),
    [
        ({"recall": 90}, True, "--recall must lie between 0 and 1"),
        ({"recall": np.nan}, True, "--recall must lie between 0 and 1"),
        ({"interaction_penalty": -1}, True, "0 or more"),
        ({"interaction_penalty": 0.1}, False, "Add --interactions FILE"),
        ({"recall": 0.9, "interaction_penalty": 0.1}, True, "Use one of the two"),
    ],
)
def test_impossible_choices_are_refused(choice, pairs, message):
    with pytest.raises(MedarborError, match=message):
        schema = DRUGS if pairs else replace(DRUGS, interactions=frozenset())
        select(fitted(), schema, FRESH, LOGITS, PredictOptions(**choice))
