"""What release 0.3.0 stored must open in every later one. `format-3` was written from synthetic patients.

Never write its files again. `options.json` has the arguments of `medarbor.train` that each run was made with.
"""

import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from tests.release.stopped import resumed

KEPT = Path(__file__).with_name("format-3")
RECORD, CODES, STORE = KEPT / "record.parquet", KEPT / "codes.csv.gz", KEPT / "store"
RUNS = sorted(file.parent.name for file in KEPT.glob("*/predictor.json"))
CHECKPOINTS = sorted(file.stem for file in KEPT.glob("*.checkpoint"))


def answers(predictor):
    """For a few patients: their scores, or the vectors of an encoder."""
    events = pl.read_parquet(RECORD).filter(pl.col("patient_id") < "P00008")
    if predictor.task not in ("medication", "diagnosis", "procedure", "outcome", "onset"):
        return medarbor.vectors(predictor, events)
    found = predictor.predict(events, **{} if predictor.task == "outcome" else {"top": 1000})
    return found.select(pl.col("^(patient_id|time|within|code|score)$"))


def scored_patients(predictor):
    """Those whom it scores in its own data."""
    return predictor.predict(RECORD, every_visit=True)["patient_id"].unique().sort().to_list()


def assert_recorded(predictor, name, tolerance):
    found, recorded = answers(predictor), pl.read_parquet(KEPT / f"{name}.scores.parquet")
    assert recorded.height > 5
    keys = recorded.drop("score", "vector", strict=False).columns
    assert_frame_equal(found.sort(keys), recorded.sort(keys), abs_tol=tolerance)


def test_the_files_are_there():
    assert len(RUNS) > 15 and len(CHECKPOINTS) > 1


@pytest.mark.parametrize("run", RUNS)
def test_a_run_gives_its_recorded_scores(run):
    assert_recorded(medarbor.load(KEPT / run), run, 1e-4)


@pytest.mark.parametrize("run", ["arbor-outcome", "logistic-by-time", "arbor-medication"])
def test_a_run_finds_its_test_patients(run):
    recorded = json.loads((KEPT / "test-patients.json").read_text())[run]
    assert scored_patients(medarbor.load(KEPT / run)) == recorded


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_resumes_to_its_recorded_scores(name, tmp_path):
    options = json.loads((KEPT / "options.json").read_text())[name]
    del options["settings"]  # the checkpoint has them
    assert_recorded(resumed(KEPT / f"{name}.checkpoint", tmp_path, RECORD, **options), name, 1e-3)


def test_the_event_tables_and_the_store_read_as_they_were_written():
    record = pl.read_parquet(RECORD)
    assert_frame_equal(medarbor.read(RECORD, record="whole"), record)
    assert_frame_equal(medarbor.read(STORE, record="whole"), record)
    codes = medarbor.read(CODES)
    written = pl.read_csv(CODES, schema_overrides=dict(codes.drop("split").schema))
    assert_frame_equal(codes.drop("split"), written)
    assert_frame_equal(medarbor.read(STORE), codes)
