"""A run that release 0.2.0 made from results in text that are read otherwise today, in `format-2-results`.

`write` records how it was made. Never run it again.
"""

from datetime import datetime
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import medarbor
from medarbor.readers import ReadOptions
from medarbor.readers.read import read_events
from medarbor.runs.formats import Format2

KEPT = Path(__file__).with_name("format-2-results")
TEXTS = ["142 H", "None", "3mm", "1,200", "7,4", "1.250", "1.200,5", "<0.5", "Pos", "98 bpm", "1 200"]


def record():
    """Every other lactate and heart rate is one of the texts."""
    rows = pl.read_parquet(KEPT.with_name("format-2") / "record.parquet")
    place = pl.int_range(pl.len()) % (2 * len(TEXTS))
    text = pl.when(pl.col("code").is_in(["lactate", "heart_rate"])).then(
        place.replace_strict(dict(enumerate(TEXTS)), default=None)
    )
    return rows.with_columns(value=pl.coalesce(text, pl.col("value").cast(pl.String)))


def test_a_run_gives_its_recorded_scores():
    found = medarbor.load(KEPT / "run").predict(record(), every_visit=True)
    recorded = pl.read_parquet(KEPT / "scores.parquet")
    assert_frame_equal(found[recorded.columns], recorded, check_row_order=False, abs_tol=1e-5)


def test_a_run_reads_a_billed_item_of_meds_once_in_its_visit(tmp_path):
    def rows_read(*days):
        codes = ["HOSPITAL_ADMISSION", *["HCPCS//Digestive system"] * len(days), "HOSPITAL_DISCHARGE"]
        times = [datetime(2020, 1, day, 9) for day in (1, *days, 9)]
        rows = pl.DataFrame({"subject_id": 1, "hadm_id": 7, "time": times, "code": codes})
        rows.write_parquet(tmp_path / "0.parquet")
        events = Format2().events(read_events(tmp_path, ReadOptions(record="whole")))
        return [row for shard in events.map(pl.DataFrame.clone) for row in shard["code", "time"].rows()]

    assert ("HCPCS//Digestive system", datetime(2020, 1, 1, 9)) in rows_read(2)
    assert rows_read(2, 3) == rows_read(2)


def write():
    question = {"outcome": "death", "at": "admission+24h"}
    run = medarbor.train(record(), task="outcome", model="logistic", out=KEPT / "run", **question)
    run.predict(record(), every_visit=True).write_parquet(KEPT / "scores.parquet")
