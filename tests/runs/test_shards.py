"""A run's answers and messages are the same whatever the shards and the number of jobs."""

import logging
import pickle
from functools import cache

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from medarbor import MedarborError, workers
from medarbor.cli import main
from medarbor.events import shards
from medarbor.experiments.synthetic_record import synthetic_record
from medarbor.features import record
from medarbor.features.row_store import RowStore
from medarbor.runs import measuring, prediction
from tests.report.pages import report
from tests.support import small_events, trained

cloudpickle = pytest.importorskip("cloudpickle")

RECORD = synthetic_record(90).drop("split", strict=False)
STRANGERS = synthetic_record(60, seed=1).drop("split", strict=False).with_columns(pl.col("patient_id") + "x")


@cache
def case(task):
    """A run, and data that holds both its own patients and strangers."""
    if task == "medication":
        return trained("arbor", task), small_events()
    study = {"within": "90d,1y"} if task == "onset" else {"outcome": "death", "at": "admission+24h"}
    run = medarbor.train(RECORD, task, "age_sex" if task == "onset" else "logistic", progress=False, **study)
    return run, RECORD if task == "onset" else pl.concat([RECORD, STRANGERS])


def sent(thing):
    return pickle.loads(cloudpickle.dumps(thing))


class AsOnACluster(workers._Threads):
    """The function, each item and each result travel. A whole cohort's rows must not."""

    def submitter(self, function):
        there = sent(function)
        return super().submitter(lambda item: sent(there(sent(item))))


@pytest.fixture
def both_ways(monkeypatch, caplog):
    """What a function of `jobs` gives and says in one shard, and in several side by side."""

    def run(function, rows):
        caplog.set_level(logging.INFO, "medarbor")
        caplog.clear()
        whole, said = function(1), list(caplog.messages)
        caplog.clear()
        monkeypatch.setattr(shards, "SHARD_ROWS", rows // 3 + 1)
        monkeypatch.setattr(record, "PIECE_ROWS", rows // 3)
        monkeypatch.setattr(measuring, "STEPS_A_PIECE", 25)
        monkeypatch.setattr(prediction, "_ROWS_AT_ONCE", 1200)
        monkeypatch.setattr(prediction, "_FEW_ROWS", 20)
        monkeypatch.setattr(workers, "_Threads", AsOnACluster)
        monkeypatch.setattr(RowStore, "__reduce__", None)
        parts = function(2)
        assert caplog.messages == said
        return whole, parts

    return run


@pytest.mark.parametrize("task", ["medication", "outcome", "onset"])
def test_predictions_and_metrics_do_not_depend_on_the_shards(task, both_ways):
    run, data = case(task)

    def verbs(jobs):
        return [
            run.predict(data, jobs=jobs),
            run.predict(data, every_visit=True, jobs=jobs),
            run.evaluate(data, jobs=jobs),
        ]

    for whole, parts in zip(*both_ways(verbs, len(data)), strict=True):
        assert_frame_equal(whole, parts, abs_tol=1e-5)


def test_the_report_and_the_vectors_do_not_depend_on_the_shards(both_ways, tmp_path):
    run, data = case("medication")
    moments = data.unique(["patient_id", "time"], maintain_order=True).select("patient_id", "time")

    def verbs(jobs):
        page, _ = report(tmp_path, run, data, include_trained=True, jobs=jobs)
        return page.text, medarbor.vectors(run, data, labels=moments, jobs=jobs)

    (page, vectors), (other_page, other_vectors) = both_ways(verbs, len(data))
    assert page == other_page
    assert_frame_equal(vectors, other_vectors, abs_tol=1e-5)


def test_a_table_of_splits_chooses_whom_to_predict_for(both_ways):
    run, data = case("medication")
    listed = data.select("patient_id", "split").unique(maintain_order=True).head(3)
    for found in both_ways(lambda jobs: run.predict(data, split=listed, jobs=jobs), len(data)):
        assert set(found["patient_id"]) == set(listed["patient_id"])


@pytest.mark.parametrize("name", ["risks.csv", "risks.parquet"])
def test_a_refusal_after_the_last_shard_leaves_no_output(name, monkeypatch, tmp_path):
    run, data = case("outcome")
    monkeypatch.setattr(shards, "SHARD_ROWS", len(data) // 3)
    run.save(tmp_path / "run")
    data.write_parquet(tmp_path / "data.parquet")

    def refuse(self):
        raise MedarborError("Refused.")

    monkeypatch.setattr(prediction.Differences, "warn", refuse)
    with pytest.raises(SystemExit):
        main(["predict", f"{tmp_path}/run", f"{tmp_path}/data.parquet", "--out", f"{tmp_path}/{name}"])
    assert {path.name for path in tmp_path.iterdir()} == {"run", "data.parquet"}
