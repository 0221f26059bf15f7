"""What every task owes, with every model that it takes. A new model needs no line here."""

from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from medarbor.options import QuestionOptions
from medarbor.readers import ReadOptions, read_events
from medarbor.tasks import TASKS
from tests.support import build_cohort, model_of, same_run
from tests.tasks.cases import ANYTIME, QUESTIONS, small_record, train, trained

EVERY = ANYTIME + [("arbor", task) for task in TASKS if task not in QUESTIONS]
TIME, KNOWN, KIND, END = pl.col("time"), pl.col("known"), pl.col("kind"), pl.col("end")


def futures(events, moment, seed):
    """The record with everything known after the moment deleted, changed, and added to."""
    later, day = moment < KNOWN, timedelta(days=1)
    past, rest = events.filter(~later), events.filter(later, KIND != "death")
    still_open = moment < END
    deleted = past.with_columns(end=pl.when(~still_open).then(END))
    longer = past.with_columns(end=pl.when(still_open).then(END + day).otherwise(END))
    changed = rest.with_columns(
        pl.col("value") * 3, pl.col("code").shuffle(seed).over("kind", "system", "unit")
    )
    old = past.filter(KIND.is_in(["diagnosis", "medication", "observation"]), pl.col("system") != "PATIENT")
    learnt_late = old.sample(fraction=0.5, seed=seed).with_columns(
        pl.col("value") * 2,
        pl.col("code").shuffle(seed).over("kind", "unit"),
        known=pl.lit(moment + timedelta(microseconds=1)),
    )
    dying = past.filter(KIND == "birth").with_columns(
        kind=pl.lit("death"), time=moment + day, known=moment + day
    )
    return deleted, pl.concat([longer, changed]), pl.concat([past, rest, learnt_late, dying])


@cache
def worlds():
    """One moment, 24 hours into a stay of each patient's, and records that agree only on what it knows."""
    moment, events = datetime(2015, 6, 1, 10), small_record(40, seed=1)
    stays = (
        events.filter(KIND == "visit")
        .sample(fraction=1, shuffle=True, seed=0)
        .unique("patient_id", keep="first")
    )
    events = events.join(
        stays.select("patient_id", shift=moment - timedelta(hours=24) - TIME), on="patient_id"
    )
    events = events.with_columns(pl.col("time", "end", "known") + pl.col("shift")).drop("shift")
    events = events.filter(~((KIND == "death") & (moment >= TIME)).any().over("patient_id"))
    earlier = events.with_columns(pl.col("code").shuffle(0).over("kind", "system", "unit"))
    frames = events, *futures(events, moment, seed=0), earlier
    return moment, [read_events(frame, ReadOptions(record="whole")) for frame in frames]


@cache
def posed(task):
    moment, datasets = worlds()
    return [
        build_cohort(task, dataset, QuestionOptions(at=moment.isoformat()), "predict") for dataset in datasets
    ]


@pytest.mark.parametrize(("name", "task"), EVERY)
def test_nothing_known_after_a_question_changes_its_score(name, task):
    model = model_of(trained(name, task))
    schema = model.schema
    cohorts = (cohort.recode(schema.task.canonical) for cohort in posed(schema.task))
    scores, *other_futures, other_past = (model.score(schema.examples(it, "latest").batch) for it in cohorts)
    assert len(scores) > 30
    for other in other_futures:
        np.testing.assert_allclose(other, scores, rtol=1e-5, atol=1e-5)
    assert name == "prevalence" or not np.allclose(other_past, scores, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("name", "task"), ANYTIME)
def test_a_question_scores_the_same_alone_as_with_its_patients_later_ones(name, task):
    model = model_of(trained(name, task))
    schema = model.schema
    cohort = build_cohort(schema.task, worlds()[1][0], QuestionOptions(at="discharge"), "predict")
    cohort = cohort.recode(schema.task.canonical)
    together = schema.examples(cohort, "latest")
    patient = int(together.sizes.argmax())
    first = together.offsets[patient]
    alone = cohort.take(together.patients[[patient]]).before(together.times[first + 1] + 1)
    expected = model.score(together.batch)[first : first + 2]
    np.testing.assert_allclose(
        model.score(schema.examples(alone, "latest").batch), expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("task", QUESTIONS)
def test_test_patients_row_order_and_ids_change_nothing_that_is_learnt(task):
    events = small_record().with_columns(
        pl.col("patient_id").str.reverse(),
        value=pl.when(pl.col("split") == "test").then(pl.col("value") * 2).otherwise("value"),
    )
    first, again = trained("age_sex", task), train("age_sex", task, events.reverse())
    assert same_run(first, again)


@pytest.mark.parametrize(("name", "task"), ANYTIME)
def test_saving_and_loading_change_nothing(name, task, tmp_path):
    predictor = trained(name, task)
    predictor.save(tmp_path / "run")
    before, after = (each.predict(small_record()) for each in (predictor, medarbor.load(tmp_path / "run")))
    assert_frame_equal(before, after)
