"""Fits to a sample of the questions, and batches that are worked on in parts."""

import json
import logging
from datetime import timedelta

import lightgbm
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import medarbor
from medarbor.models.encoders import series
from medarbor.models.heads.trees import TreeSplits
from tests.models.risks.wards import log_odds, train_small, ward


def hourly(labels, hours):
    """The same answers, asked again so many times. One patient in ten is asked only once."""
    again = labels.with_row_index().filter(pl.col("index") % 10 > 0).drop("index")
    later = [again.with_columns(pl.col("time") + timedelta(hours=hour)) for hour in range(1, hours)]
    return pl.concat([labels, *later]).sort("patient_id", "time")


@pytest.mark.parametrize("name", ["boosted", "cox"])
def test_a_sample_holds_every_patient_and_the_log_and_the_run_say_so(name, tmp_path, caplog):
    events, labels = ward()
    with caplog.at_level(logging.INFO, "medarbor"):
        train_small(name, events, hourly(labels, 12), settings={"max_cells": 1}, out=tmp_path / "run")
    [sample] = json.loads((tmp_path / "run/predictor.json").read_text())["provenance"]["samples"]
    assert sample["patients"] == sample["of_patients"] == 120
    assert sample["questions"] < 150 < 1300 < sample["of_questions"]
    assert (
        f"a weighted sample: {sample['questions']} of the {sample['of_questions']:,} training" in caplog.text
    )
    figures = medarbor.load(tmp_path / "run").evaluate(events, labels=labels)
    assert figures.filter(model=name, metric="auroc")["value"].item() > 0.85


def test_trees_that_get_their_table_in_pieces_are_those_of_the_whole_table(monkeypatch):
    events, labels = ward()
    days = (pl.int_range(pl.len()) * 7 % 20 + 1) * (2 - pl.col("label"))
    times = labels.select("patient_id", "time", duration=days, event="label")

    def risks():
        return log_odds(train_small("boosted", events, times, within="10d,20d"), events, labels)

    whole = risks()
    monkeypatch.setattr("medarbor.models.heads.trees._WHOLE_TABLE", 0)
    monkeypatch.setattr("medarbor.models.heads.trees._ROWS_AT_ONCE", 51)
    assert whole.std() > 0.5
    assert_allclose(risks(), whole, atol=1e-6)


@pytest.mark.parametrize("name", ["retain", "charlson"])
def test_a_batch_in_parts_gives_the_same_weights_and_scores(name, monkeypatch):
    events, labels = ward(40)
    labels, quiet = (
        hourly(labels, 3),
        {"epochs": 1, "code_dropout": 0, "dropout": 0} if name == "retain" else {},
    )
    monkeypatch.setattr("medarbor.models.papers.outcomes._DROPOUT", 0)
    whole = log_odds(train_small(name, events, labels, settings=quiet), events, labels)
    monkeypatch.setattr(series, "MOST_ROWS", 8 * series.QUESTION_COST)
    assert_allclose(
        log_odds(train_small(name, events, labels, settings=quiet), events, labels), whole, atol=1e-3
    )


@pytest.mark.parametrize(("leaves", "leaf_size"), [(15, 20), (300, 1), (15, 2000)])
def test_trees_score_as_lightgbm_does(leaves, leaf_size):
    rng = np.random.default_rng(0)
    table = (rng.normal(size=(1000, 6)).round(1) * (rng.random((1000, 6)) < 0.7)).astype(np.float32)
    table[:, 0] = table[:, 0] > 0
    settings = {"num_leaves": leaves, "min_data_in_leaf": leaf_size, "zero_as_missing": True}
    settings |= {"verbosity": -1, "num_threads": 1, "feature_pre_filter": False}
    booster = lightgbm.train(settings, lightgbm.Dataset(table, table.sum(1) + rng.normal(size=1000)), 12)
    assert_allclose(
        TreeSplits.read(booster.model_to_string()).scores(table), booster.predict(table), atol=1e-9
    )
