"""What every model in `MODELS` owes, on every task that it fits. A new model needs no line here."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import medarbor
from medarbor.experiments.synthetic import synthetic_events
from medarbor.targets.metrics.label_sets import average_precision
from tests.support import (
    CODE_MODELS,
    FITTING,
    NETWORKS,
    RULES,
    code_tasks,
    examples_of,
    mark,
    model_of,
    same_run,
    scores,
    small_events,
    table,
    tiny,
    train_tiny,
    trained,
    without_noise,
)

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
VISIT = pl.col("time").rank("dense").over("patient_id") - 1
# `medication` shifts its inputs in one way and the other two tasks in another, so most tests take two.
BOTH_SHIFTS = [(name, task) for name, task in FITTING if task != "procedure"]
every = pytest.mark.parametrize(("name", "task"), [*BOTH_SHIFTS, ("arbor", "procedure")])


def scrambled(events, rows):
    """The chosen rows, with their codes dealt out anew within each kind."""
    edited = events.filter(rows).with_columns(pl.col("code").shuffle(1).over("kind"))
    keys = ["patient_id", "time", "kind", "code"]
    return pl.concat([events.filter(~rows), edited.unique(keys, keep="first", maintain_order=True)])


def with_other_ids(events):
    """The same records in another order of rows, under ids that sort the other way round."""
    return events.sample(fraction=1, shuffle=True, seed=0).with_columns(
        (pl.col("patient_id", "visit_id").rank("dense", descending=True) + 1000).cast(pl.String)
    )


@every
def test_editing_the_answer_or_a_later_visit_changes_no_score(name, task):
    predictor, events = trained(name, task), small_events()
    before = examples_of(predictor, events).batch
    for visit in (0, 1):
        answer = (visit == VISIT) & (pl.col("kind") == "medication") & (task == "medication")
        edited = scrambled(events, (visit < VISIT) | answer).with_columns(
            time=pl.when(visit < VISIT).then(pl.col("time") + timedelta(days=400)).otherwise("time")
        )
        after = examples_of(predictor, edited).batch
        assert_array_equal(after.visits.asked, before.visits.asked)
        old, new = model_of(predictor).score(before), model_of(predictor).score(after)
        settled = before.visits.step_numbers[before.visits.asked] <= visit
        assert_allclose(new[settled], old[settled], **CLOSE)
        assert name == "frequency" or not np.array_equal(new[~settled], old[~settled])


@every
def test_a_patient_scores_the_same_alone_as_in_any_batch(name, task):
    model, examples = model_of(trained(name, task)), examples_of(trained(name, task), small_events())
    together = np.split(model.score(examples.batch), np.cumsum(examples.sizes)[:-1])
    shuffled = np.random.default_rng(0).permutation(len(examples))
    for patients in (*shuffled[:4, None], shuffled[:7], shuffled):
        expected = np.concatenate([together[patient] for patient in patients])
        assert_allclose(model.score(examples.take(patients).batch), expected, **CLOSE)


@every
def test_a_prediction_is_the_score_of_that_visit_in_evaluation(name, task):
    predictor = trained(name, task)
    events = table(
        a=["4019 25000 | 3995 | C09A A10A", "4280 4019 | 9390 | C03C C09A", "486 4280 | 8872 | J01D"]
    )
    known = events if task == "medication" else events.filter(VISIT < 2)
    assert_allclose(scores(predictor, known, "latest")[0], scores(predictor, events)[-1], **CLOSE)


@every
def test_test_patients_row_order_and_ids_change_nothing_that_is_learnt(name, task):
    strangers = synthetic_events(15, seed=9).with_columns(
        pl.col("patient_id") + "x", split=pl.lit("test"), code=pl.col("code").str.replace("^4019$", "7806")
    )
    events = pl.concat([small_events().filter(pl.col("split") != "test"), strangers])
    first, again = trained(name, task), train_tiny(name, task, with_other_ids(events))
    assert same_run(first, again)
    assert_array_equal(scores(first, small_events()), scores(again, small_events()))


@pytest.mark.parametrize("name", NETWORKS)
def test_another_seed_gives_another_network(name):
    """That the same seed repeats is part of the test above."""
    task = code_tasks(name)[-1]
    assert not same_run(trained(name, task), train_tiny(name, task, seed=1))


@every
def test_row_order_and_ids_change_no_score(name, task):
    predictor, events = trained(name, task), small_events()
    renamed = scores(predictor, with_other_ids(events), "latest")
    assert_allclose(renamed[::-1], scores(predictor, events, "latest"), **CLOSE)


@pytest.mark.parametrize(("name", "task"), FITTING)
def test_saving_and_loading_change_nothing(name, task, tmp_path):
    predictor, events = trained(name, task), synthetic_events(8, seed=5)
    predictor.save(tmp_path / "run")
    loaded = medarbor.load(tmp_path / "run")
    assert (loaded.model, loaded.task, loaded.settings) == (name, task, predictor.settings)
    assert same_run(loaded, predictor)
    assert_array_equal(scores(loaded, events), scores(predictor, events))


ODD = {
    "single_visit": ["4019 4280 | 8872 | C09A"],
    "only_diagnoses": ["4019", "4280"],
    "only_procedures": ["| 8872", "| 3995"],
    "only_medications": ["| | C09A", "| | C03C"],
    "one_medication": ["| | C09A"],
    "unseen_relatives": ["4010 42840 | 8879 | C09X", "40291 | 3990 | C03X"],
    "unseen_strangers": ["LOCAL:a ICD10CM:Z99 | LOCAL:b | P03B", "LOCAL:c"],
}


@every
def test_unseen_codes_empty_kinds_and_single_visits_are_answered(name, task):
    predictor = trained(name, task)
    alone = [scores(predictor, table(a=ODD[patient]), "latest")[0] for patient in sorted(ODD)]
    assert np.isfinite(alone).all()
    assert_allclose(scores(predictor, table(**ODD), "latest"), alone, **CLOSE)
    answer = predictor.predict(table(**ODD))
    assert set(answer["patient_id"]) == set(ODD)
    assert answer["score"].is_between(0, 1).all()


@pytest.mark.parametrize("name", CODE_MODELS)
def test_a_cohort_with_no_other_kind_of_code_trains(name):
    task = code_tasks(name)[-1]
    predictor = train_tiny(name, task, small_events(8).filter(kind=task))
    assert np.isfinite(scores(predictor, small_events(15))).all()


@pytest.mark.parametrize(("name", "task"), BOTH_SHIFTS)
def test_a_patient_with_2000_visits_and_a_visit_with_500_codes_are_scored(name, task):
    predictor = trained(name, task)
    known = small_events().filter(kind="diagnosis")["code"].unique().sort().to_list()
    crowded = " ".join(dict.fromkeys([*known, *(f"{code}1" for code in range(140, 640))][:500]))
    events = table(long=["4019 | 3995 | C09A", "4280 486 | | C03C"] * 1000, wide=[f"{crowded} | | C09A"] * 2)
    result = scores(predictor, events, "later")
    assert len(result) == 2000
    assert np.isfinite(result).all()


@pytest.mark.parametrize(("name", "task"), [pair for pair in BOTH_SHIFTS if pair[0] not in RULES])
def test_a_tiny_set_can_be_overfitted(name, task):
    """Six patterns, in which the answer is neither commoner than another nor a repeat."""
    diagnoses = ["4019", "25000", "486", "5990", "311", "5715", "496", "2449", "2749", "3320", "1629", "5770"]
    drugs = ["A02B", "B01A", "C09A", "H03A", "J01D", "L01X", "M04A", "N02B", "R03A", "S01E", "V03A", "G04C"]
    patients = {
        f"p{i}": [f"{diagnoses[j]} | 3995 | {drugs[j]}" for j in (i % 6, i % 6 + 6)] for i in range(6 * 5)
    }
    events = mark(table(**patients), train=24, validation=6)
    settings = tiny(name, width=16) | without_noise(name)
    if name in NETWORKS:
        settings |= {"epochs": 20, "batch_size": 12, "learning_rate": 0.03, "weight_decay": 0}
    predictor = train_tiny(name, task, events, settings=settings)
    examples = examples_of(predictor, events, "later")
    found = model_of(predictor).score(examples.batch)
    assert average_precision(found, examples.answers.dense(found.shape[1])).mean() > 0.9


def test_tiny_settings_narrow_every_width():
    assert tiny("gbert").items() >= {"dim": 8, "feed_forward": 8, "heads": 4, "pretrain_epochs": 1}.items()
    assert set(without_noise("gbert")) == {"dropout", "code_dropout", "mask"}
    for name in NETWORKS:
        assert model_of(trained(name, code_tasks(name)[-1])).size() < 100_000
