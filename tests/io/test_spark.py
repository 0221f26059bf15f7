"""Folders of Parquet parts, laid out as Spark writes them."""

from datetime import datetime

import polars as pl
import pyarrow.parquet as pq
import pytest

import medarbor
from tests.readers import test_mimic
from tests.readers.tables import write_tables

JOB = "3f2a9c1e-7b44-4d0e-9a57-20240131c0de"
ROWS = pl.DataFrame(
    [
        (f"p{patient}", f"{patient}-{month}", datetime(2019 + patient % 2, month, 3, 8, 30), *code)
        for patient in range(9)
        for month in (1, 6)
        for code in [("diagnosis", "ICD10CM", "I509"), ("medication", "ATC", "C03C")]
    ],
    ["patient_id", "visit_id", "time", "kind", "system", "code"],
    orient="row",
)


def export(rows, folder, by=None, parts=3):
    """Rows are dealt over the parts in turn, the first part is empty, and times are INT96."""
    groups = rows.partition_by(by, as_dict=True, include_key=False) if by else {(None,): rows}
    for (value,), group in groups.items():
        place = folder / f"{by}={value}" if by else folder
        place.mkdir(parents=True)
        for number, part in enumerate([group.clear(), *(group[start::parts] for start in range(parts))]):
            name = f"part-{number:05}-{JOB}{'.' if by else '-'}c000.snappy.parquet"
            pq.write_table(part.to_arrow(), place / name, flavor="spark", store_schema=False)
            (place / f".{name}.crc").write_bytes(b"crc\0\0\0\2\0")
    (folder / "_SUCCESS").touch()
    (folder / "._SUCCESS.crc").write_bytes(b"crc\0\0\0\2\0")
    return folder


@pytest.mark.parametrize("name", ["events", "events.parquet"])
@pytest.mark.parametrize("by", [None, "kind", "patient_id"])
def test_an_event_table(tmp_path, caplog, name, by):
    assert medarbor.read(export(ROWS, tmp_path / name, by)).equals(medarbor.read(ROWS))
    assert not caplog.records


@pytest.mark.parametrize("ending", ["", ".parquet"])
def test_a_folder_for_each_table(tmp_path, ending):
    (tmp_path / "text").mkdir()
    for table in write_tables(tmp_path / "text", **test_mimic.FOURTH).iterdir():
        rows = pl.read_csv(table, infer_schema=False)
        rows = rows.with_columns(pl.col("^(admit|disch|chart|store)time$").str.to_datetime())
        by = "subject_id" if table.stem == "admissions" else None
        export(rows, tmp_path / "spark" / f"{table.stem}{ending}", by)
    read = [medarbor.read(tmp_path / name, record="whole") for name in ("text", "spark")]
    assert read[0].equals(read[1])


def test_times_beyond_the_range_of_nanoseconds(tmp_path):
    rows = pl.DataFrame(
        {"patient_id": "a", "kind": ["birth", "enrolment", "death"], "code": pl.Series([None] * 3, dtype=str)}
    ).with_columns(
        time=pl.Series([datetime(2200, 1, 5), datetime(2250, 1, 5), datetime(2280, 3, 1, 9)]),
        end=pl.Series([None, datetime(9999, 12, 31), None]),
    )
    read = [medarbor.read(data, record="whole") for data in (rows, export(rows, tmp_path / "events"))]
    assert read[0].equals(read[1])
    assert read[1]["time"].max() == datetime(2280, 3, 1, 9)


@pytest.mark.parametrize(("place", "said"), [("_temporary/0", "did not finish"), ("_delta_log", "deleted")])
def test_sparks_own_folders_are_not_read(tmp_path, caplog, place, said):
    folder = export(ROWS, tmp_path / "events")
    export(ROWS.with_columns(patient_id=pl.lit("other")), folder / place)
    assert medarbor.read(folder).equals(medarbor.read(ROWS))
    assert said in caplog.text


def test_true_nanoseconds_are_read_as_before(tmp_path):
    ROWS.cast({"time": pl.Datetime("ns")}).write_parquet(tmp_path / "polars.parquet")
    pq.write_table(
        ROWS.cast({"time": pl.Datetime("ns")}).to_arrow(), tmp_path / "plain.parquet", store_schema=False
    )
    for file in tmp_path.iterdir():
        assert medarbor.read(file).equals(medarbor.read(ROWS))
