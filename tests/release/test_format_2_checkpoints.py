"""Trainings that release 0.2.0 stopped after two epochs of three, on questions that are others today.

That release wrote `format-2-checkpoints` from synthetic patients, with the options below, and recorded the
scores and last loss of each unbroken training. Never write its files again.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import medarbor
from tests.release.stopped import resumed

KEPT = Path(__file__).with_name("format-2-checkpoints")
READMISSION = {"outcome": "readmission", "at": "discharge", "within": "180d", "gap": "2d"}
STUDIES = {
    "onset": ("onset", {"within": "1y", "rollup": "category"}),
    "readmission": ("outcome", READMISSION | {"min_age": 40, "min_history": "2d", "split_by_time": True}),
    "heart-failure": ("outcome", {"outcome": "ICD9CM:428", "at": "admission+24h", "within": "1y"}),
}


def record():
    """With no split, with some heart rates that are impossible today, and with midnights in a zone."""
    rows = pl.read_parquet(KEPT.with_name("format-2") / "record.parquet").drop("split", "known")
    is_fast = (pl.col("code") == "heart_rate") & (pl.int_range(pl.len()) % 50 == 0)
    last_day = pl.col("end").max().over("patient_id", "visit_id").dt.truncate("1d")
    return rows.with_columns(
        value=pl.when(is_fast).then(390).otherwise("value"),
        time=pl.when(kind="procedure").then(last_day).otherwise("time"),
    ).with_columns(pl.col("time", "end").dt.to_string("%FT%T-05:00"))


def scores(predictor):
    asked = {"at": "discharge"} | ({"top": 1000} if predictor.task == "onset" else {})
    found = predictor.predict(record().filter(pl.col("patient_id") < "P00012"), **asked)
    return found.select(pl.col("^(patient_id|time|code|score)$"))


@pytest.mark.parametrize("name", STUDIES)
def test_it_finishes_as_that_release_would_have(name, tmp_path, caplog):
    task, options = STUDIES[name]
    found = scores(resumed(KEPT / f"{name}.checkpoint", tmp_path, record(), task, "arbor", **options))
    assert "questions and labels of the release that began it" in caplog.text
    recorded = pl.read_parquet(KEPT / f"{name}.scores.parquet")
    both = recorded.join(found, on=recorded.drop("score").columns)
    assert both.height == recorded.height
    # The small networks that an outcome's blend gains after the last epoch draw other random numbers today.
    assert (both["score"] - both["score_right"]).abs().max() < (0.03 if name == "heart-failure" else 1e-3)
    last = json.loads((tmp_path / "run" / "predictor.json").read_text())["provenance"]["epochs"][-1]
    assert last["loss"] == pytest.approx(json.loads((KEPT / "last-losses.json").read_text())[name], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "patient", "other"),
    [("onset", "P00007", {}), ("readmission", "", {"seed": 1}), ("readmission", "", {"first": True})],
)
def test_it_is_refused_for_other_data_or_another_study(name, patient, other, tmp_path):
    task, options = STUDIES[name]
    shutil.copy(KEPT / f"{name}.checkpoint", tmp_path / "run.checkpoint")
    data = record().filter(pl.col("patient_id") != patient)
    with pytest.raises(medarbor.MedarborError, match="comes from other data"):
        medarbor.train(data, task, out=tmp_path / "run", resume=True, progress=False, **options | other)
    assert (tmp_path / "run.checkpoint").read_bytes() == (KEPT / f"{name}.checkpoint").read_bytes()
