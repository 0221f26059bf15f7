"""What release 0.2.0 stored must open in every later one. `format-2` was written from synthetic patients.

Never write its files again.
"""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from tests.release.stopped import resumed

KEPT = Path(__file__).with_name("format-2")
RECORD, STOPPED = KEPT / "record.parquet", KEPT / "stopped.checkpoint"
RUNS = sorted(folder.parent.name for folder in KEPT.glob("*/predictor.json"))


def answers(predictor):
    events = pl.read_parquet(RECORD).filter(pl.col("patient_id") < "P00012")
    asked = {"at": "admission+24h"} if predictor.task == "outcome" else {"top": 1000}
    found = predictor.predict(events, **asked)
    return found.select(pl.col("^(patient_id|time|code|score)$"))


def assert_recorded(predictor, name, tolerance):
    recorded = pl.read_parquet(KEPT / f"{name}.scores.parquet")
    assert recorded["score"].n_unique() > 3
    assert_frame_equal(answers(predictor), recorded, check_row_order=False, abs_tol=tolerance)


@pytest.mark.parametrize("run", RUNS)
def test_a_saved_predictor_gives_its_recorded_scores(run):
    assert_recorded(medarbor.load(KEPT / run), run, 1e-5)


@pytest.mark.parametrize("run", ["arbor-outcome", "arbor-onset", "arbor-medication"])
def test_a_saved_predictor_finds_its_test_patients(run, caplog):
    caplog.set_level("INFO", "medarbor")
    medarbor.load(KEPT / run).evaluate(RECORD)
    assert "test patients" in caplog.text
    assert "trained on" not in caplog.text


def test_an_event_table_of_the_whole_record_reads_as_it_was_written():
    assert_frame_equal(medarbor.read(RECORD, record="whole"), pl.read_parquet(RECORD))


def test_a_checkpoint_resumes_to_its_recorded_scores(tmp_path):
    predictor = resumed(STOPPED, tmp_path, RECORD, "outcome", "rnn", outcome="death", at="admission+24h")
    assert_recorded(predictor, "stopped", 1e-4)
