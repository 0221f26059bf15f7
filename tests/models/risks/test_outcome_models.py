"""What every model of an outcome owes. A new one needs no line here."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import medarbor
from medarbor.errors import MedarborError
from medarbor.models import MODELS, tasks_of
from medarbor.models.arbor_risks import ArborRisk
from tests.models.risks.wards import ASKED, log_odds, train_small, trained, ward
from tests.support import auroc, same_run

LEFT_OUT = ("prevalence", "age_sex", "charlson", "elixhauser", "gram", "rollup")
"""The first four read no values, and the last two differ from hap only in their code table."""
every = pytest.mark.parametrize("name", [n for n in MODELS if "outcome" in tasks_of(n) and n not in LEFT_OUT])
timeline_models = pytest.mark.parametrize("name", ["arbor", "boosted", "logistic", "cox"])
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
CODE, VALUE = pl.col("code"), pl.col("value")


@every
def test_it_learns_from_both_a_value_and_codes(name):
    """The lab alone reaches .77 on these patients, and the codes alone .84."""
    events, labels = ward(200, seed=1)
    assert auroc(log_odds(trained(name), events, labels), labels["label"].to_numpy() == 1) > 0.88


@every
def test_later_rows_change_no_score(name):
    events, labels = ward(12, seed=2)
    later = events.with_columns(
        VALUE * 3, CODE.replace("4019", "4280"), pl.col("visit_id") + "2", time=ASKED + timedelta(seconds=1)
    )
    before = log_odds(trained(name), events, labels)
    assert_array_equal(log_odds(trained(name), pl.concat([events, later]), labels), before)


@every
def test_how_and_when_age_and_sex_were_recorded_changes_no_score(name):
    events, labels = ward(12, seed=2)
    born = pl.col("time") - pl.duration(hours=(VALUE * 365.25 * 24).cast(pl.Int64))
    births = events.filter(CODE == "age").with_columns(
        time=born, kind=pl.lit("birth"), system=None, code=None, value=None
    )
    sexes = events.filter(CODE.str.starts_with("sex")).with_columns(pl.col("time") - timedelta(days=3650))
    other = pl.concat([events.filter(pl.col("system") != "PATIENT"), births, sexes], how="vertical_relaxed")
    assert_allclose(log_odds(trained(name), other, labels), log_odds(trained(name), events, labels), **CLOSE)


@every
def test_a_question_scores_the_same_alone_as_in_any_batch(name):
    events, labels = ward(12, seed=2)
    events = events.filter(np.random.default_rng(0).random(len(events)) < 0.6)
    alone = [log_odds(trained(name), events, labels[[i]])[0] for i in (0, 5, 11)]
    assert_allclose(log_odds(trained(name), events, labels)[[0, 5, 11]], alone, **CLOSE)


@every
def test_saving_and_loading_change_nothing(name, tmp_path):
    trained(name).save(tmp_path / "run")
    loaded, (events, labels) = medarbor.load(tmp_path / "run"), ward(12, seed=2)
    assert_array_equal(log_odds(loaded, events, labels), log_odds(trained(name), events, labels))


@every
def test_an_impossible_value_counts_as_the_highest_usual_one(name):
    events, labels = ward(12, seed=2)
    high, absurd = (
        log_odds(
            trained(name),
            events.with_columns(value=pl.when(CODE == "marker").then(v).otherwise(VALUE)),
            labels,
        )
        for v in (20.0, 1e30)
    )
    assert_allclose(absurd, high, **CLOSE)


@timeline_models
def test_a_code_that_training_never_saw_counts_as_its_family(name):
    events, labels = ward(12, seed=2)
    relative, stranger = (
        log_odds(
            trained(name),
            events.with_columns(CODE.replace("4019", "x").str.replace(r"^(\d+|x)$", code)),
            labels,
        )
        for code in ("42843", "1629")
    )
    assert (relative - stranger).mean() > 0.3


@timeline_models
def test_test_patients_and_row_order_change_nothing_that_is_learnt(name):
    events = ward()[0].with_columns(value=pl.when(pl.col("split") == "test").then(VALUE + 1).otherwise(VALUE))
    again = train_small(name, events.sample(fraction=1, shuffle=True, seed=0))
    assert same_run(trained(name), again)


@timeline_models
@pytest.mark.parametrize(
    "kept", [pl.col("kind") == "observation", pl.col("kind") != "observation", CODE == "A10A"]
)
def test_a_tiny_cohort_with_little_recorded_trains(name, kept):
    events, labels = ward(24, seed=3)
    events = events.filter(kept)
    assert np.isfinite(log_odds(train_small(name, events, labels), events, labels)).all()


def test_a_model_of_codes_refuses_data_without_any():
    with pytest.raises(MedarborError, match=r"training patients have none\. Use --model arbor"):
        train_small("hap", ward()[0].filter(kind="observation"))


def test_a_papers_model_can_leave_out_the_observations():
    predictor, (events, labels) = (
        train_small("rnn", settings={"observations": False, "epochs": 1}),
        ward(12, 2),
    )
    without = log_odds(predictor, events.filter(CODE != "marker"), labels)
    assert_array_equal(log_odds(predictor, events, labels), without)


@pytest.mark.parametrize("name", ["boosted", "logistic"])
def test_fitting_a_sample_keeps_the_outcomes_rate(name):
    events, labels = ward(600, seed=4)
    labels = labels.with_columns(label=(pl.int_range(pl.len()) % 7 == 0).cast(pl.Int64))
    predictor = train_small(name, events, labels, settings={"max_cells": 1})
    assert np.mean(1 / (1 + np.exp(-log_odds(predictor, events, labels)))) == pytest.approx(1 / 7, abs=0.04)


LEARNS_NOTHING = {"epochs": 1, "learning_rate": 1e-9, "pretrain": False}


@pytest.mark.parametrize(("tree_share", "learns"), [(None, True), (0.5, True), (0, False)])
def test_the_trees_make_up_for_a_network_that_learnt_nothing_unless_they_are_left_out(tree_share, learns):
    predictor = train_small("arbor", settings=LEARNS_NOTHING | {"tree_share": tree_share})
    events, labels = ward(200, seed=1)
    assert (auroc(log_odds(predictor, events, labels), labels["label"].to_numpy() == 1) > 0.85) == learns


@timeline_models
def test_a_time_limit_that_has_passed_cuts_every_part_short_and_still_gives_risks(name, caplog):
    predictor, (events, labels) = train_small(name, time_limit=1e-3), ward(12, seed=2)
    assert (
        "penalty's strength at 3e+03" if name in ("logistic", "cox") else "growing of trees at 1."
    ) in caplog.text
    assert predictor.predict(events, labels=labels)["score"].is_between(0, 1).all()


def test_compare_sets_models_of_an_outcome_side_by_side():
    events, labels = ward()
    table = medarbor.compare(events, "outcome", ["boosted", "logistic"], labels=labels, seeds=1, jobs=1)
    aurocs = dict(table["model", "auroc"].rows())
    assert min(aurocs["boosted"], aurocs["logistic"]) > 0.8 > aurocs["age_sex"]


def test_a_run_that_stopped_before_its_trees_resumes_to_the_same_model(tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    unbroken = trained("arbor")
    with monkeypatch.context() as patch:
        patch.setattr(ArborRisk, "finish", stop)
        with pytest.raises(KeyboardInterrupt):
            train_small("arbor", out=tmp_path / "run")
    monkeypatch.setattr(ArborRisk, "prepare", stop)
    resumed = train_small("arbor", out=tmp_path / "run", resume=True)
    assert same_run(resumed, unbroken)
