"""What a release stored must open in every later one. `format-1` was written from synthetic patients.

Never write its files again.
"""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import medarbor
from tests.release.stopped import resumed

KEPT = Path(__file__).with_name("format-1")
EVENTS, STOPPED = KEPT / "events.csv.gz", KEPT / "stopped.checkpoint"
RUNS = sorted(folder.name for folder in KEPT.iterdir() if folder.is_dir())
SMALL = {"top_codes": 25}


def answers(predictor):
    """The best labels of a few patients. The data has drug names, and codes that training never saw."""
    events = pl.read_csv(EVENTS, infer_schema=False).filter(pl.col("patient_id") < "P00005")
    named = pl.col("code") == "B01A"
    events = events.with_columns(
        pl.col("code").replace({"B01A": "Own drug", "4019": "4010"}),
        system=pl.when(named).then(pl.lit("DRUG")).otherwise("system"),
    )
    return predictor.predict(events, top=1000).select("patient_id", "code", "score", "selected")


def assert_recorded(predictor, name, tolerance):
    recorded = pl.read_parquet(KEPT / f"{name}.scores.parquet")
    assert recorded["score"].n_unique() > 5
    assert_frame_equal(answers(predictor), recorded, check_row_order=False, abs_tol=tolerance)


@pytest.mark.parametrize("run", RUNS)
def test_a_saved_predictor_gives_its_recorded_scores(run):
    assert_recorded(medarbor.load(KEPT / run), run, 1e-5)


def test_a_checkpoint_resumes_to_its_recorded_scores(tmp_path):
    assert_recorded(resumed(STOPPED, tmp_path, EVENTS, "medication", "arbor", **SMALL), "stopped", 1e-4)
